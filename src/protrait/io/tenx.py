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
    counts = as_float(counts)
    kinds = features["feature_types"].to_numpy()
    modalities = {}
    for kind in pd.unique(kinds):
        wanted = kinds == kind
        name = MODALITIES.get(kind) or re.sub(r"\W+", "_", kind.lower())
        part = counts if wanted.all() else counts[:, wanted]
        modalities[name] = AnnData(
            part, pd.DataFrame(index=barcodes), _named_uniquely(features[wanted], kind)
        )
    if not modalities:
        raise ValueError("The file lists no features.")
    return MuData(modalities) if len(modalities) > 1 else modalities[name]


def as_float(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return the values as float32, as scanpy expects, unless that would round a count."""
    dtype = np.float64 if (np.abs(counts.data) > 2**24).any() else np.float32
    return sparse.csr_matrix(
        (counts.data.astype(dtype, copy=False), counts.indices, counts.indptr), counts.shape
    )


def _named_uniquely(features: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Add a number to repeated gene symbols, which every 10x reference has. Peaks are never renamed."""
    if kind == PEAKS or features.index.is_unique:
        return features.copy()
    repeated = features.index[features.index.duplicated()]
    logger.info(
        "Numbered %d repeated names, such as %r; var['gene_ids'] tells them apart.",
        len(repeated),
        repeated[0],
    )
    return features.set_axis(make_index_unique(features.index))
