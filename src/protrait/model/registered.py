"""How a model is tied to its data, in the terms of scvi-tools' `BaseModelClass`."""

import inspect
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from mudata import MuData
from scvi.model.base import BaseModelClass

from protrait._access import Data
from protrait.model.checks import require_raw_counts
from protrait.model.fields import CovariateField, SchemaManager
from protrait.model.schema import Covariate, Modality, Schema


class RegisteredModel(BaseModelClass):
    """Sets data up through a `Schema`. What it inherits either works, or says why not."""

    schema: Schema

    @classmethod
    def _setup(cls, data: Data, *, batch_key: str | None, **counts: Any) -> None:
        """Check and register data of one modality, which `counts` describes."""
        if isinstance(data, MuData) != ("mod" in counts):
            raise TypeError(
                "Use `setup_anndata` for an AnnData, and `setup_mudata(mdata, mod=...)` for a MuData."
            )
        schema = Schema({"X": Modality.of(data, **counts)}, {"batch": Covariate(batch_key)}).grown(data)
        cls._check(data, schema)
        cls.register_manager(SchemaManager(data, schema, cls._setup_arguments(schema)))

    @classmethod
    def _check(cls, data: Data, schema: Schema) -> None:
        """Raise if the model cannot be trained on `data`."""
        for key, each in schema.modalities.items():
            require_raw_counts(each.anndata(data), schema.counts(data, key))

    @classmethod
    def _setup_arguments(cls, schema: Schema) -> dict[str, Any]:
        known = vars(schema.modalities["X"]) | {"batch_key": schema.batch.key}
        method = "setup_anndata" if known["mod"] is None else "setup_mudata"
        options = {
            name: known[name] for name in inspect.signature(getattr(cls, method)).parameters if name in known
        }
        return {"model_name": cls.__name__, "setup_method_name": method, "setup_args": options}

    @classmethod
    def _registry_without_data(cls, schema: Schema) -> dict[str, Any]:
        fields: dict[str, Any] = {
            key: ({"column_names": np.array(each.var_names, dtype=object)}, {"n_vars": len(each.var_names)})
            for key, each in schema.modalities.items()
        }
        for key, each in schema.covariates.items():
            fields[key] = CovariateField(key, each).state, {f"n_{key}": each.n_categories}
        fields = {
            key: {"state_registry": state, "summary_stats": sizes} for key, (state, sizes) in fields.items()
        }
        return {**cls._setup_arguments(schema), "field_registries": fields}

    @property
    def adata(self) -> Data | None:
        """The data that getters use by default. It may be set to any cells with the model's features."""
        return self._adata

    @adata.setter
    def adata(self, data: Data) -> None:
        schema = self.schema
        schema.counts(data)
        if not isinstance(data, MuData):
            schema = replace(schema, modalities={"X": replace(schema.modalities["X"], mod=None)})
        manager = SchemaManager(data, schema, self._setup_arguments(schema))
        self._register_manager_for_instance(manager)
        self._adata, self._adata_manager = data, manager
        self.registry_, self.summary_stats = manager.registry, manager.summary_stats

    def _data(self, adata: Data | None) -> Data:
        if adata is None and self.adata is None:
            raise ValueError("This model was loaded without data. Pass `adata`, here or to `load`.")
        return self.adata if adata is None else adata

    def view_anndata_setup(self, adata: Data | None = None, hide_state_registries: bool = False) -> None:
        """Print how the data was set up."""
        super().view_anndata_setup(self._data(adata), hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print how the model's own data was set up."""
        self.view_anndata_setup(None, hide_state_registries)

    def get_normalized_expression(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported; see `get_denoised`."""
        raise NotImplementedError(f"Use `{type(self).__name__}.get_denoised`.")

    def update_setup_method_args(self, *_: Any, **__: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("A model keeps its setup. Call `setup_anndata`, and make a new model.")

    @classmethod
    def convert_legacy_save(cls, *_: Any, **__: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("`load` reads every format that protrait has written.")

    @classmethod
    def setup_annbatch(cls, *_: Any, **__: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("For data on disk, pass `pt.read(path, backed=True)` to `setup_anndata`.")
