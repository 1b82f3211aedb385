"""What 10x Genomics' h5 and mtx layouts share: features of several kinds in one matrix."""

import logging
import re

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from mudata import MuData
from scipy import sparse

logger = logging.getLogger(__name__)

GENES, PEAKS = "Gene Expression", "Peaks"
MODALITIES = {GENES: "rna", PEAKS: "atac", "Antibody Capture": "prot"}


def by_modality(counts: sparse.csr_matrix, barcodes: list[str], features: pd.DataFrame) -> AnnData | MuData:
    """Return an AnnData, or a MuData if `features["feature_types"]` holds several kinds."""
    if features.empty:
        raise ValueError("The file lists no features.")
    counts, kinds, modalities = as_float(counts), features["feature_types"].to_numpy(), {}
    for kind in pd.unique(kinds):
        var = features[kinds == kind].copy()
        # Every 10x reference repeats a few symbols.
        if kind != PEAKS and len(repeated := var.index[var.index.duplicated()]):
            logger.info("Numbered repeated names, such as %r; var['gene_ids'] tells them apart.", repeated[0])
            var.index = make_index_unique(var.index)
        name = MODALITIES.get(kind) or re.sub(r"\W+", "_", kind.lower())
        part = counts if len(var) == len(features) else counts[:, kinds == kind]
        modalities[name] = AnnData(part, pd.DataFrame(index=barcodes), var)
    return MuData(modalities) if len(modalities) > 1 else modalities[name]


def as_float(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return the values as float32, as scanpy expects, unless that would round a count."""
    dtype = np.float64 if (np.abs(counts.data) > 2**24).any() else np.float32
    return sparse.csr_matrix(counts, dtype=dtype)
