"""The checks that counts pass before a model is trained on them."""

import logging

import numpy as np
from anndata import AnnData

from protrait._access import require_unique
from protrait.data.counts import CountMatrix, NotCountsError
from protrait.io.orientation import cell_axis

logger = logging.getLogger(__name__)


def require_raw_counts(adata: AnnData, counts: CountMatrix) -> None:
    """Read every value of `adata`'s `counts`, and raise unless they are cells x raw counts."""
    coordinates_in_rows = {"start", "end"} <= set(adata.obs) - set(adata.var)
    if coordinates_in_rows or cell_axis(adata.obs_names, adata.var_names) == "columns":
        raise ValueError(
            f"Cells must be rows, but a row is named {adata.obs_names[0]!r} and a column "
            f"{adata.var_names[0]!r}. Transpose the data: `adata = adata.T`."
        )
    require_unique(adata.obs_names, "obs")
    empty_cells, has_counts = 0, np.zeros(counts.shape[1], bool)
    try:
        for chunk in counts.chunks():
            empty_cells += int((np.diff(chunk.counts.indptr) == 0).sum())
            has_counts[chunk.counts.indices] = True
    except NotCountsError as error:
        raise NotCountsError(f"{error} {_where_counts_are(adata)}") from None
    if not has_counts.any():
        raise ValueError("The matrix holds only zeros; pass the raw counts.")
    if empty_cells or not has_counts.all():
        logger.info(
            "%d cells and %d features have no counts; they are kept.", empty_cells, (~has_counts).sum()
        )


def _where_counts_are(adata: AnnData) -> str:
    def holds_counts(matrix: object) -> bool:
        try:
            return matrix is not None and next(CountMatrix(matrix).chunks()).counts.nnz > 0
        except ValueError:
            return False

    places = [
        f"`layer={name!r}`" for name in adata.layers if name is not None and holds_counts(adata.layers[name])
    ]
    if holds_counts(adata.X):
        places.append("`X` (`layer=None`)")
    if adata.raw is not None and holds_counts(adata.raw.X):
        places.append("`adata.raw.to_adata()`")
    return f"Counts are in: {', '.join(places)}." if places else "No layer holds counts."
