"""Differential expression on counts summed per sample and group."""

import warnings
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from protrait._access import Data, modality, obs_groups, positions
from protrait._extras import import_extra
from protrait.data.counts import NotCountsError
from protrait.tl._counts import checked_counts, summed_counts
from protrait.tl._deseq import COLUMNS, deseq2, formula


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
    """Test genes with DESeq2, on raw counts summed per sample and group.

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
        Admit estimated counts, and round their sums. Not for denoised values; see :doc:`/limits`.
    n_jobs
        Worker processes. By default one for each core.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    One row per tested group and gene, indexed by gene and sorted by p-value within each group: `group`,
    `reference`, and DESeq2's `baseMean`, `log2FoldChange` (positive if higher in the group), `lfcSE`, `stat`,
    `pvalue` and `padj`.

    See Also
    --------
    protrait.pl.differential_expression : Draw the table.

    References
    ----------
    Love, Huber and Anders (2014), Genome Biology 15(12), doi:10.1186/s13059-014-0550-8.

    Examples
    --------
    >>> table = pt.tl.differential_expression(rna, "cell_type", sample_key="donor", group="B")
    >>> table.query("padj < 0.05")
    """
    import_extra("pydeseq2", extra="deseq")
    groups, cells = obs_groups(adata, groupby, mod), modality(adata, mod)
    samples = np.arange(len(groups)) if sample_key is None else obs_groups(adata, sample_key, mod).codes
    if n_missing := (groups.notna() & (samples < 0)).sum():
        raise ValueError(
            f"obs[{sample_key!r}] is missing for {n_missing:,} cells; fill it in or remove them."
        )
    comparisons = [
        (name, against, *_replicates(tested, others, samples.astype(int), f"{name!r} against {against!r}"))
        for name, against, tested, others in _sides(groups, groupby, group, reference)
    ]
    counts = checked_counts(cells, layer, allow_fractional=allow_fractional)
    tables: list[pd.DataFrame] = []
    for name, against, membership, replicates in comparisons:
        if tables and len(groups.categories) == 2:
            table = tables[0].copy()
            table[["log2FoldChange", "stat"]] *= -1
        else:
            try:
                sums = summed_counts(counts, membership)
            except NotCountsError as error:
                error.add_note(f"If a layer holds raw counts, pass `layer=`; there are {list(cells.layers)}.")
                raise
            values = deseq2(sums, replicates, min_counts, n_jobs, f"{name!r} against {against!r}")
            table = pd.DataFrame(values, cells.var_names.rename("gene"), COLUMNS)
        tables.append(
            table.assign(group=str(name), reference=str(against)).sort_values("pvalue", kind="stable")
        )
    result = pd.concat(tables)[["group", "reference", *COLUMNS]]
    result.attrs = {
        "groupby": groupby,
        "design": {str(name): formula(each) for name, *_, each in comparisons},
    }
    return result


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
) -> tuple[sparse.csc_matrix, pd.DataFrame]:
    """Return replicates x cells, which marks each one's cells, and their `group` and, if paired, `sample`."""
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
    keys, rows = np.unique(2 * samples[used] + tested[used], return_inverse=True)
    membership = sparse.csc_matrix((np.ones(len(rows)), (rows, np.flatnonzero(used))), (len(keys), len(used)))
    replicates = pd.DataFrame(
        {"sample": (keys // 2).astype(str), "group": np.where(keys % 2, "tested", "other")}
    )
    return membership, replicates if is_paired else replicates[["group"]]
