"""Differential expression on counts summed per sample and group."""

import logging
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from protrait._access import Data, modality, obs_groups, positions
from protrait._extras import import_extra
from protrait.data.counts import CountMatrix, NotCountsError
from protrait.data.memory import require_memory
from protrait.tl._counts import checked_counts, summed_counts
from protrait.tl._deseq import COLUMNS, deseq2

logger = logging.getLogger(__name__)

# pydeseq2 keeps about ten float64 copies of its matrix.
_BYTES_PER_COUNT = 80


def differential_expression(
    adata: Data,
    groupby: str,
    *,
    sample_key: str | None,
    group: Hashable | None = None,
    reference: Hashable | None = None,
    layer: str | None = None,
    min_counts: int = 10,
    allow_fractional: bool = False,
    n_jobs: int | None = None,
    mod: str | None = None,
) -> pd.DataFrame:
    """Test genes with DESeq2 (Love et al. 2014), on raw counts summed per sample and group.

    The design is `~ sample + group` when two or more samples hold cells of both sides, and otherwise
    `~ group`. Each side needs two replicates. Needs pydeseq2.

    Parameters
    ----------
    adata
        Raw counts. It is not changed.
    groupby
        Column of `obs` with the groups. Unlabelled cells are left out.
    sample_key
        Column of `obs` with the biological replicates, such as donors. None treats each cell as a replicate,
        as the DGAN paper does; its p-values speak of these cells only, not of new donors.
    group
        The group to test. By default each in turn.
    reference
        The group to test against. By default (or `"rest"`) all other cells.
    layer
        Where the counts are; None is `X`.
    min_counts
        Genes with fewer counts in a comparison are not tested, and get NaN.
    allow_fractional
        Admit estimated counts, and round their sums. Tests on denoised values are overconfident.
    n_jobs
        Worker processes. By default all cores, if there are many genes.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    One row per tested group and gene, indexed by gene and sorted by p-value within each group: `group`,
    `reference`, and DESeq2's `baseMean`, `log2FoldChange` (positive if higher in the group), `lfcSE`, `stat`,
    `pvalue` and `padj`.

    Examples
    --------
    >>> table = pt.tl.differential_expression(rna, "cell_type", sample_key="donor", group="B")
    >>> table.query("padj < 0.05")
    """
    import_extra("pydeseq2", extra="deseq")
    groups = obs_groups(adata, groupby, mod)
    names = groups.categories
    samples = _sample_codes(adata, sample_key, groups.codes >= 0, mod)
    adata = modality(adata, mod)
    comparisons = [
        _Comparison(name, against, *_replicates(tested, others, samples, f"{name!r} against {against!r}"))
        for name, against, tested, others in _sides(groups, groupby, group, reference)
    ]
    counts = checked_counts(adata, layer, allow_fractional=allow_fractional)
    tables: list[pd.DataFrame] = []
    for comparison in comparisons:
        if tables and len(names) == 2:
            table = tables[0][COLUMNS].copy()
            table[["log2FoldChange", "stat"]] *= -1
        else:
            values = _test(_sums(counts, comparison, list(adata.layers)), comparison, min_counts, n_jobs)
            table = pd.DataFrame(values, adata.var_names.rename("gene"), COLUMNS).sort_values(
                "pvalue", kind="stable"
            )
        table.insert(0, "reference", str(comparison.reference))
        table.insert(0, "group", str(comparison.group))
        tables.append(table)
    result = pd.concat(tables)
    result.attrs = {"groupby": groupby, "design": {str(c.group): c.design for c in comparisons}}
    return result


@dataclass(frozen=True)
class _Comparison:
    """`replicates` has each cell's replicate, or -1; `in_group` and `samples` describe the replicates."""

    group: Hashable
    reference: Hashable
    replicates: np.ndarray
    in_group: np.ndarray
    samples: np.ndarray | None

    @property
    def design(self) -> str:
        return "~ group" if self.samples is None else "~ sample + group"


def _sample_codes(data: Data, sample_key: str | None, labelled: np.ndarray, mod: str | None) -> np.ndarray:
    if sample_key is None:
        return np.arange(len(labelled))
    codes = obs_groups(data, sample_key, mod).codes.astype(np.int64)
    if n_missing := (labelled & (codes < 0)).sum():
        raise ValueError(
            f"obs[{sample_key!r}] is missing for {n_missing:,} cells; fill it in or remove them."
        )
    return codes


def _sides(
    groups: pd.Categorical, groupby: str, group: Hashable | None, reference: Hashable | None
) -> Iterator[tuple[Hashable, Hashable, np.ndarray, np.ndarray]]:
    """Yield each tested group, its reference, and the cells of both."""
    names, codes = groups.categories, groups.codes

    def code_of(name: Hashable) -> int:
        where = f"obs[{groupby!r}], which has {list(names[:20])}"
        return int(positions(names.astype(str), str(name), what="groups", where=where)[0])

    if len(names) < 2:
        raise ValueError(f"obs[{groupby!r}] holds only {names[0]!r}; a test needs two groups.")
    is_rest = reference is None or (reference == "rest" and "rest" not in names)
    against = None if is_rest else code_of(reference)
    tested = [code for code in range(len(names)) if code != against] if group is None else [code_of(group)]
    if tested == [against]:
        raise ValueError(f"`group` and `reference` are both {group!r}.")
    for code in tested:
        others = (codes >= 0) & (codes != code) if against is None else codes == against
        yield names[code], "rest" if against is None else names[against], codes == code, others


def _replicates(
    tested: np.ndarray, others: np.ndarray, samples: np.ndarray, title: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    sides = [np.unique(samples[cells]) for cells in (tested, others)]
    spanning = np.intersect1d(sides[0], sides[1])
    is_paired = len(spanning) >= 2
    if is_paired:
        # Beside its own sample term, a sample on one side says nothing about the groups.
        kept = [spanning, spanning]
    else:
        # One sample on both sides would count twice; it stays where replicates are scarcer.
        larger = int(len(sides[1]) >= len(sides[0]))
        kept = [np.setdiff1d(side, spanning) if index == larger else side for index, side in enumerate(sides)]
    if min(map(len, kept)) < 2:
        raise ValueError(
            f"Testing {title} needs two replicates on each side, but there are "
            f"{len(kept[0])} and {len(kept[1])}. Pass another `group=`, "
            "or `sample_key=None` to treat cells as replicates."
        )
    used = (tested & np.isin(samples, kept[0])) | (others & np.isin(samples, kept[1]))
    if n_unused := ((tested | others) & ~used).sum():
        why = "their samples lack the other side" if is_paired else "their sample alone is on both sides"
        warnings.warn(f"Testing {title} leaves out {n_unused:,} cells, as {why}.", stacklevel=4)
    replicates = np.full(len(samples), -1)
    keys, replicates[used] = np.unique(2 * samples[used] + tested[used], return_inverse=True)
    return replicates, keys % 2 == 1, keys // 2 if is_paired else None


def _sums(counts: CountMatrix, comparison: _Comparison, layers: list[str]) -> sparse.csr_matrix:
    cells = np.flatnonzero(comparison.replicates >= 0)
    shape = (len(comparison.in_group), counts.shape[0])
    membership = sparse.csc_matrix((np.ones(len(cells)), (comparison.replicates[cells], cells)), shape)
    try:
        return summed_counts(counts, membership)
    except NotCountsError as error:
        advice = f" Or pass `layer=`; there are {layers}." if layers else ""
        raise NotCountsError(str(error).replace("set up with", "pass") + advice) from None


def _test(
    sums: sparse.csr_matrix, comparison: _Comparison, min_counts: int, n_jobs: int | None
) -> np.ndarray:
    sums, n_genes = sums.rint(), sums.shape[1]
    genes = np.flatnonzero(np.ravel(sums.sum(axis=0)) >= max(min_counts, 1))
    sums = sums[:, genes]
    # A replicate without counts has no size factor.
    filled = np.ravel(sums.sum(axis=1)) > 0
    in_group = comparison.in_group[filled]
    if min(in_group.sum(), (~in_group).sum()) < 2:
        raise ValueError(
            f"Fewer than two replicates of {comparison.group!r} or its reference hold any counts."
        )
    ways_out = "Pass `sample_key=`, or fewer cells or genes."
    require_memory(
        _BYTES_PER_COUNT * len(in_group) * len(genes), f"DESeq2 on {len(in_group):,} replicates", ways_out
    )
    logger.info(
        "Testing %r: %d replicates, %d genes, %s.",
        comparison.group,
        len(in_group),
        len(genes),
        comparison.design,
    )
    samples = None if comparison.samples is None else comparison.samples[filled]
    values = np.full((n_genes, len(COLUMNS)), np.nan)
    values[genes] = deseq2(sums[filled].toarray().astype(np.int64), in_group, samples, n_jobs)
    return values
