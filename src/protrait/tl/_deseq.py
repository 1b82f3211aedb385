"""One DESeq2 test between two sets of replicates, through pydeseq2."""

import logging
import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from protrait.data.memory import require_memory

logger = logging.getLogger(__name__)

COLUMNS = ["baseMean", "log2FoldChange", "lfcSE", "stat", "pvalue", "padj"]
# pydeseq2 keeps about ten float64 copies of its matrix.
_BYTES_PER_COUNT = 80


def formula(replicates: pd.DataFrame) -> str:
    """Return the design that has a term for each column."""
    return f"~ {' + '.join(replicates)}"


def deseq2(
    sums: sparse.csr_matrix, replicates: pd.DataFrame, min_counts: int, n_jobs: int | None, title: str
) -> np.ndarray:
    """Return genes x `COLUMNS`, for the replicates whose `group` is "tested" against the "other" ones."""
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    sums, values = sums.rint(), np.full((sums.shape[1], len(COLUMNS)), np.nan)
    genes = np.flatnonzero(np.ravel(sums.sum(axis=0)) >= max(min_counts, 1))
    # A replicate without counts has no size factor.
    filled = np.ravel(sums[:, genes].sum(axis=1)) > 0
    replicates = replicates[filled].rename(index=str)
    in_group = (replicates["group"] == "tested").to_numpy()
    if min(in_group.sum(), (~in_group).sum()) < 2:
        raise ValueError(f"Testing {title} needs two replicates that hold counts on each side.")
    what = f"DESeq2 on {len(in_group):,} replicates and {len(genes):,} genes"
    n_bytes = _BYTES_PER_COUNT * len(in_group) * len(genes)
    require_memory(n_bytes, what, "Pass `sample_key=`, or fewer cells or genes.")
    logger.info("Testing %s: %s, %s.", title, what, formula(replicates))
    counts, options = sums[filled][:, genes].toarray().astype(np.int64), {}
    if is_sparse := counts.all(axis=0).mean() < 0.2:
        # The median of ratios needs genes with no zero, so an added control gene carries the size factors.
        counts = np.column_stack([counts, _depths(counts, in_group)])
        # In single cells, means lie below the usual floor, and outliers are the cells that express a gene.
        options = {"control_genes": [len(genes)], "min_mu": 1e-6, "refit_cooks": False}
    table, design = pd.DataFrame(counts, replicates.index).rename(columns=str), formula(replicates)
    shared = {"n_cpus": n_jobs, "quiet": True}
    # NumPy warns of the overflows that pydeseq2's optimiser steps through.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        data = DeseqDataSet(counts=table, metadata=replicates, design=design, **shared, **options)
        data.deseq2()
        stats = DeseqStats(data, ["group", "tested", "other"], cooks_filter=not is_sparse, **shared)
        stats.summary()
    values[genes] = stats.results_df[COLUMNS].to_numpy()[: len(genes)]
    return values


def _depths(counts: np.ndarray, in_group: np.ndarray) -> np.ndarray:
    """Return library sizes, corrected so that the typical gene does not change between the two sides."""
    tested, reference = (side.sum(axis=0) / side.sum() for side in (counts[in_group], counts[~in_group]))
    overlap = np.minimum(tested, reference)
    usable = (overlap > 0) & (tested + reference >= np.median(tested + reference))
    shift = np.median(tested[usable] / reference[usable]) if usable.any() else 1.0
    return np.ceil(counts.sum(axis=1) * np.where(in_group, shift, 1)).astype(np.int64)
