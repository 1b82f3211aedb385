"""The contract between a model and its data: its modalities, and the design that their cells share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from protrait._access import Data, layer_matrix, modality, obs_column, positions, require_unique, stored
from protrait.data.counts import CountMatrix
from protrait.data.design import Design

# Far above any atlas, so that a matrix of raw barcodes or single bases is refused before it is read.
_MOST_CELLS, _MOST_FEATURES = 200_000_000, 10_000_000
# Each category costs a number for every feature, and a column with more names single cells.
_MOST_CATEGORIES = 2000


@dataclass(frozen=True)
class Modality:
    """Where one matrix of counts is, and the features that the model knows."""

    var_names: list[str]
    mod: str | None = None
    layer: str | None = None
    mask_layer: str | None = None
    allow_fractional: bool = False
    use_sequence: bool | None = None

    @classmethod
    def of(cls, data: Data, mod: str | None = None, **options: Any) -> Self:
        """Describe an AnnData, or one modality of a MuData."""
        adata = modality(data, mod)
        if adata.n_obs > _MOST_CELLS or adata.n_vars > _MOST_FEATURES:
            raise ValueError(
                f"The data has {adata.n_obs:,} cells and {adata.n_vars:,} features, and the limits are "
                f"{_MOST_CELLS:,} and {_MOST_FEATURES:,}. Filter the cells and features first."
            )
        return cls(list(map(str, adata.var_names)), mod, **options)

    @cached_property
    def features(self) -> pd.Index:
        """The features, in the model's order."""
        return pd.Index(self.var_names)

    def anndata(self, data: Data) -> AnnData:
        """Return the AnnData that holds these counts."""
        if isinstance(data, MuData) and self.mod is None:
            raise TypeError("This model was set up on an AnnData; pass the modality, as in `mdata['atac']`.")
        return modality(data, self.mod)


@dataclass(frozen=True)
class Covariate:
    """A column of `obs` and its categories, in the order of their codes. With no key, all cells are alike."""

    key: str | None
    categories: list[str] = field(default_factory=list)

    @property
    def n_categories(self) -> int:
        """How many codes there are."""
        return max(len(self.categories), 1)

    def labels(self, data: Data, mod: str | None) -> pd.Categorical:
        """Return the label of each cell of a modality or, without `mod`, of all `data`."""
        if self.key is None:
            return pd.Categorical.from_codes(
                np.zeros((data if mod is None else modality(data, mod)).n_obs, int), [""]
            )
        column = stored(data, "obs", self.key) if mod is None else obs_column(data, self.key, mod)
        if (is_missing := column.isna() | column.isin([""])).any():
            raise ValueError(
                f"The column {self.key!r} has no value for {is_missing.sum():,} cells, such as "
                f"{is_missing.idxmax()!r}. Fill it in, or drop those cells."
            )
        return pd.Categorical(column).remove_unused_categories()

    def grown(self, labels: pd.Categorical) -> Self:
        """Return the covariate with any new categories appended, so that the old codes stay."""
        new = sorted({name for name, code in self._codes_by_name(labels) if code is None})
        if (n_categories := len(self.categories) + len(new)) > _MOST_CATEGORIES:
            raise ValueError(
                f"{self.key!r} has {n_categories:,} categories, and the limit is {_MOST_CATEGORIES:,}. "
                "Pass a column of samples or plates."
            )
        return replace(self, categories=self.categories + new)

    def codes(self, labels: Any) -> np.ndarray:
        """Return each label's code."""
        labels = pd.Categorical(labels)
        found = self._codes_by_name(labels)
        if unseen := [name for name, code in found if code is None]:
            raise ValueError(
                f"{self.key} {unseen[0]!r} was not seen in training; the model knows {self.categories}."
            )
        return np.array([code for _, code in found], np.int64)[labels.codes]

    def _codes_by_name(self, labels: pd.Categorical) -> list[tuple[str, int | None]]:
        names = [""] if self.key is None else self.categories
        # A MuData's shared `obs` turns batch 1 into 1.0 beside an unpaired cell.
        known = {name.removesuffix(".0"): code for code, name in enumerate(names)}
        known |= {name: code for code, name in enumerate(names)}
        return [
            (name, known.get(name, known.get(name.removesuffix(".0"))))
            for name in map(str, labels.categories)
        ]


@dataclass(frozen=True)
class Schema:
    """Modalities and covariates, by their keys in scvi-tools' registry. One covariate is `"batch"`.

    It holds only built-in types, so it is saved with the model, and replayed on any new data.
    """

    modalities: dict[str, Modality]
    covariates: dict[str, Covariate]

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        return cls(
            {key: Modality(**fields) for key, fields in saved["modalities"].items()},
            {key: Covariate(**fields) for key, fields in saved["covariates"].items()},
        )

    @property
    def batch(self) -> Covariate:
        """The covariate that names each cell's batch."""
        return self.covariates["batch"]

    def cells_mod(self, data: Data) -> str | None:
        """Return the modality whose cells are the model's; with several, those are all of the MuData's."""
        first, *others = self.modalities.values()
        return first.mod if isinstance(data, MuData) and not others else None

    def grown(self, data: Data) -> Self:
        """Return the schema with the categories that `data` adds."""
        mod = self.cells_mod(data)
        return replace(
            self,
            covariates={key: each.grown(each.labels(data, mod)) for key, each in self.covariates.items()},
        )

    def counts(self, data: Data, key: str = "X") -> CountMatrix:
        """Return a modality's cells, in the order of `data`, with the features in the model's order."""
        wanted = self.modalities[key]
        adata = wanted.anndata(data)
        if 0 in adata.shape:
            raise ValueError(
                f"The data has {adata.n_obs} cells and {adata.n_vars} features; nothing to model."
            )
        require_unique(adata.var_names, "var")
        return CountMatrix(
            layer_matrix(adata, wanted.layer),
            cell_names=adata.obs_names,
            feature_names=wanted.features,
            columns=positions(
                adata.var_names, wanted.features, what="of the model's features", where="the data"
            ),
            design=self._design(data, wanted.mod),
            missing=None if wanted.mask_layer is None else stored(adata, "layers", wanted.mask_layer),
            allow_fractional=wanted.allow_fractional,
        )

    def _design(self, data: Data, mod: str | None) -> Design:
        designs = {
            key: Design.of_batches(each.codes(each.labels(data, mod)), each.n_categories)
            for key, each in self.covariates.items()
        }
        design = designs.pop("batch")
        return replace(
            design, covariates=np.hstack([design.covariates, *map(Design.matrix, designs.values())])
        )
