"""Checked counts for the tools that read them."""

from anndata import AnnData

from protrait._access import layer_matrix
from protrait.io.counts import CountMatrix


def checked_counts(adata: AnnData, layer: str | None, *, allow_fractional: bool) -> CountMatrix:
    """Return `X` or a layer for reading in chunks, with errors that name the cell and the feature."""
    return CountMatrix(
        layer_matrix(adata, layer),
        cell_names=adata.obs_names,
        feature_names=adata.var_names,
        allow_fractional=allow_fractional,
    )
