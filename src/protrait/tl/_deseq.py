"""One DESeq2 test between two sets of replicates, through pydeseq2."""

import warnings

import numpy as np
import pandas as pd

from protrait._extras import import_extra

COLUMNS = ["baseMean", "log2FoldChange", "lfcSE", "stat", "pvalue", "padj"]

# Below this many genes, starting worker processes costs more than it saves.
_FEWEST_PARALLEL_GENES = 2_000


def deseq2(
    counts: np.ndarray, in_group: np.ndarray, samples: np.ndarray | None, n_jobs: int | None
) -> np.ndarray:
    """Return genes x `COLUMNS` for the group against the other replicates, paired by `samples` if given."""
    dds, ds, inference = (
        import_extra(f"pydeseq2.{name}", extra="deseq") for name in ("dds", "ds", "default_inference")
    )
    n_genes = counts.shape[1]
    metadata = pd.DataFrame({"group": np.where(in_group, "tested", "reference")}).rename(index=str)
    if samples is not None:
        metadata["sample"] = [f"s{sample}" for sample in samples]
    options = {}
    is_sparse = counts.all(axis=0).mean() < 0.2
    if is_sparse:
        # The median of ratios needs genes with no zero, so an added control gene carries the size factors.
        counts = np.column_stack([counts, _depths(counts, in_group)])
        # In single cells, means lie below the usual floor, and outliers are the cells that express a gene.
        options = {"control_genes": [n_genes], "min_mu": 1e-6, "refit_cooks": False}
    workers = inference.DefaultInference(n_cpus=n_jobs or (1 if n_genes < _FEWEST_PARALLEL_GENES else None))
    with warnings.catch_warnings():
        # NumPy warns of the overflows that pydeseq2's optimiser steps through.
        warnings.simplefilter("ignore", RuntimeWarning)
        data = dds.DeseqDataSet(
            counts=pd.DataFrame(counts, metadata.index).rename(columns=str),
            metadata=metadata,
            design="~ group" if samples is None else "~ sample + group",
            inference=workers,
            quiet=True,
            **options,
        )
        data.deseq2()
        stats = ds.DeseqStats(
            data, ["group", "tested", "reference"], cooks_filter=not is_sparse, inference=workers, quiet=True
        )
        stats.summary()
    return stats.results_df[COLUMNS].to_numpy()[:n_genes]


def _depths(counts: np.ndarray, in_group: np.ndarray) -> np.ndarray:
    """Return library sizes, corrected so that the typical gene does not change between the two sides."""
    tested, reference = (side.sum(axis=0) / side.sum() for side in (counts[in_group], counts[~in_group]))
    overlap = np.minimum(tested, reference)
    usable = (overlap > 0) & (tested + reference >= np.median(tested + reference))
    shift = np.median(tested[usable] / reference[usable]) if usable.any() else 1.0
    return np.ceil(counts.sum(axis=1) * np.where(in_group, shift, 1)).astype(np.int64)
