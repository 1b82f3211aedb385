"""What a model expects of its data, and the checks that any data passes on the way in."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from protrait._access import Data, layer_matrix, modality, obs_column, positions, require_unique, stored
from protrait.data.counts import CountMatrix, NotCountsError
from protrait.data.design import Design
from protrait.io.orientation import cell_axis

logger = logging.getLogger(__name__)

_MOST_CELLS, _MOST_FEATURES, _MOST_BATCHES = 200_000_000, 10_000_000, 2000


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
        adata = modality(data, mod)
        if adata.n_obs > _MOST_CELLS or adata.n_vars > _MOST_FEATURES:
            raise ValueError(
                f"The data has {adata.n_obs:,} cells and {adata.n_vars:,} features, and the limits are "
                f"{_MOST_CELLS:,} and {_MOST_FEATURES:,}. Filter the cells and features first."
            )
        labels = [] if batch_key is None else _batch_labels(data, batch_key, mod).categories
        batches = sorted(set(map(str, labels)))
        if len(batches) > _MOST_BATCHES:
            raise ValueError(
                f"{batch_key!r} names {len(batches):,} batches, and the limit is {_MOST_BATCHES:,}. "
                "Pass a column of samples or plates as `batch_key`."
            )
        return cls(list(map(str, adata.var_names)), batches, mod, batch_key=batch_key, **options)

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
        require_unique(adata.var_names, "var")
        return CountMatrix(
            layer_matrix(adata, self.layer),
            cell_names=adata.obs_names,
            feature_names=self.features,
            columns=positions(
                adata.var_names, self.features, what="of the model's features", where="the data"
            ),
            design=None
            if self.batch_key is None
            else Design.of_batches(
                self.batch_codes(_batch_labels(data, self.batch_key, self.mod)), self.n_batches
            ),
            missing=None if self.mask_layer is None else stored(adata, "layers", self.mask_layer),
            allow_fractional=self.allow_fractional,
        )

    def batch_codes(self, labels: Any) -> np.ndarray:
        """Return each label's place among the batches."""
        labels = pd.Categorical(labels).remove_unused_categories()
        # A MuData's shared `obs` turns batch 1 into 1.0 beside an unpaired cell.
        known = {name.removesuffix(".0"): code for code, name in enumerate(self.batch_names)}
        known |= {name: code for code, name in enumerate(self.batch_names)}
        names = [name if name in known else name.removesuffix(".0") for name in map(str, labels.categories)]
        if unseen := [name for name in names if name not in known]:
            raise ValueError(
                f"Batch {unseen[0]!r} was not seen in training; the model knows {self.batch_names}."
            )
        return np.array([known[name] for name in names], np.int64)[labels.codes]

    def check(self, data: Data) -> None:
        """Read every value, and raise if the data is not a matrix of cells x raw counts."""
        adata = self.anndata(data)
        _require_cells_as_rows(adata)
        require_unique(adata.obs_names, "obs")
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
    if (is_missing := column.isna() | column.isin([""])).any():
        raise ValueError(
            f"The batch column {key!r} has no value for {is_missing.sum():,} cells, such as "
            f"{is_missing.idxmax()!r}. Fill it in, or drop those cells."
        )
    return pd.Categorical(column).remove_unused_categories()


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
