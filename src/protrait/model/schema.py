"""What a model expects of its data, and the checks that any data passes on the way in."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from protrait._access import Data, layer_matrix, modality, obs_column, positions, stored
from protrait.io.counts import CountMatrix, NotCountsError
from protrait.io.orientation import cell_axis

logger = logging.getLogger(__name__)

_MOST_BATCHES = 2000


@dataclass(frozen=True)
class Schema:
    """Where the counts are, and the features and batches that the model knows. Built-in types only."""

    var_names: list[str]
    batch_names: list[str]
    mod: str | None = None
    layer: str | None = None
    batch_key: str | None = None
    mask_layer: str | None = None
    allow_fractional: bool = False
    use_sequence: bool | None = None

    @classmethod
    def of(
        cls, data: Data, *, mod: str | None = None, batch_key: str | None = None, **options: Any
    ) -> "Schema":
        """Describe `data`."""
        batches = (
            [] if batch_key is None else sorted(map(str, _batch_labels(data, batch_key, mod).categories))
        )
        return cls(
            list(map(str, modality(data, mod).var_names)), batches, mod, batch_key=batch_key, **options
        )

    @cached_property
    def features(self) -> pd.Index:
        """The features, in the model's order."""
        return pd.Index(self.var_names)

    @property
    def n_batches(self) -> int:
        """The number of batches; without a batch key there is one."""
        return max(len(self.batch_names), 1)

    def anndata(self, data: Data) -> AnnData:
        """Return the modality that the model reads."""
        if isinstance(data, MuData) and self.mod is None:
            raise TypeError("This model was set up on an AnnData; pass the modality, as in `mdata['atac']`.")
        return modality(data, self.mod)

    def counts(self, data: Data) -> CountMatrix:
        """Return the cells of `data`, in its order, with the features in the model's order."""
        adata = self.anndata(data)
        if 0 in adata.shape:
            raise ValueError(
                f"The data has {adata.n_obs} cells and {adata.n_vars} features; nothing to model."
            )
        _require_unique(adata.var_names, "var")
        return CountMatrix(
            layer_matrix(adata, self.layer),
            cell_names=adata.obs_names,
            feature_names=self.features,
            columns=positions(
                adata.var_names, self.features, what="of the model's features", where="the data"
            ),
            batches=None
            if self.batch_key is None
            else self.batch_codes(_batch_labels(data, self.batch_key, self.mod)),
            missing=None if self.mask_layer is None else stored(adata, "layers", self.mask_layer),
            allow_fractional=self.allow_fractional,
        )

    def batch_codes(self, labels: Any) -> np.ndarray:
        """Return each label's place among the batches."""
        labels = pd.Categorical(labels).remove_unused_categories()
        names = list(map(str, labels.categories))
        if unseen := [name for name in names if name not in self.batch_names]:
            raise ValueError(
                f"Batch {unseen[0]!r} was not seen in training; the model knows {self.batch_names}."
            )
        return pd.Index(self.batch_names).get_indexer(names)[labels.codes].astype(np.int64)

    def check(self, data: Data) -> None:
        """Read every value, and raise if the data is not a matrix of cells x raw counts."""
        adata = self.anndata(data)
        if self.n_batches > _MOST_BATCHES:
            raise ValueError(
                f"{self.batch_key!r} names {self.n_batches:,} batches, and the limit is {_MOST_BATCHES:,}. "
                "Pass a column of samples or plates as `batch_key`."
            )
        _require_cells_as_rows(adata)
        _require_unique(adata.obs_names, "obs")
        empty_cells, has_counts = 0, np.zeros(len(self.var_names), bool)
        try:
            for chunk in self.counts(data).chunks():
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


def _batch_labels(data: Data, key: str, mod: str | None) -> pd.Categorical:
    column = obs_column(data, key, mod)
    if (is_missing := column.isna()).any():
        raise ValueError(
            f"The batch column {key!r} has no value for {is_missing.sum():,} cells, such as "
            f"{is_missing.idxmax()!r}. Fill it in, or drop those cells."
        )
    return pd.Categorical(column).remove_unused_categories()


def _require_unique(names: pd.Index, axis: str) -> None:
    if not names.is_unique:
        twice = names[names.duplicated()][0]
        raise ValueError(
            f"{twice!r} stands twice in `{axis}_names`. Call `adata.{axis}_names_make_unique()`."
        )


def _require_cells_as_rows(adata: AnnData) -> None:
    coordinates_in_rows = {"start", "end"} <= set(adata.obs) - set(adata.var)
    if coordinates_in_rows or cell_axis(adata.obs_names, adata.var_names) == "columns":
        raise ValueError(
            f"Cells must be rows, but a row is named {adata.obs_names[0]!r} and a column "
            f"{adata.var_names[0]!r}. Transpose the data: `adata = adata.T`."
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
