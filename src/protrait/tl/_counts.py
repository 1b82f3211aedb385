"""Checked counts for the tools that read them."""

from anndata import AnnData
from scipy import sparse

from protrait._access import layer_matrix
from protrait.data.counts import CountMatrix


def checked_counts(adata: AnnData, layer: str | None, *, allow_fractional: bool) -> CountMatrix:
    """Return `X` or a layer for reading in chunks, with errors that name the cell and the feature."""
    return CountMatrix(
        layer_matrix(adata, layer),
        cell_names=adata.obs_names,
        feature_names=adata.var_names,
        allow_fractional=allow_fractional,
    )


def summed_counts(counts: CountMatrix, membership: sparse.csc_matrix) -> sparse.csr_matrix:
    """Return sets x features, from a sets x cells matrix of ones."""
    return sum(membership[:, chunk.rows].tocsr() @ chunk.counts for chunk in counts.chunks())
