"""A schema as scvi-tools' fields, so that its registry and data loaders work on our models' data."""

from typing import Any

import numpy as np
import rich.markup
import rich.pretty  # scvi-tools 1.4 uses it in `view_anndata_setup` without importing it
import rich.table
from scvi.data import AnnDataManager
from scvi.data._manager import AnnDataManagerValidationCheck
from scvi.data.fields import CategoricalObsField, LayerField, MuDataLayerField

from protrait._access import Data
from protrait.model.schema import Covariate, Schema


class SchemaManager(AnnDataManager):
    """Registers `data` with a field for each modality and covariate, and carries the schema to the model."""

    def __init__(self, data: Data, schema: Schema, setup_method_args: dict[str, Any]) -> None:
        # We check all values ourselves, and the user's matrix keeps its format.
        options = {"is_count_data": False, "correct_data_format": False}
        fields = [
            LayerField(key, each.layer, **options)
            if each.mod is None
            else MuDataLayerField(key, each.layer, mod_key=each.mod, **options)
            for key, each in schema.modalities.items()
        ]
        fields += [CovariateField(*each, schema.cells_mod(data)) for each in schema.covariates.items()]
        checks = AnnDataManagerValidationCheck(check_if_view=False, check_fully_paired_mudata=False)
        super().__init__(fields, setup_method_args, checks)
        self.schema, self._setup_method_args = schema, setup_method_args
        if data.is_view:
            data._init_as_actual(data.copy())
        self.register_fields(data)

    def transfer_fields(self, adata_target: Data, extend_categories: bool = False) -> "SchemaManager":  # type: ignore[override]
        """Register other cells in the same way. New categories are an error, unless `extend_categories`."""
        schema = self.schema.grown(adata_target) if extend_categories else self.schema
        return SchemaManager(adata_target, schema, self._setup_method_args)


class CovariateField(CategoricalObsField):
    """Writes the schema's codes to a column of our own: another model may rely on `_scvi_batch`."""

    def __init__(self, registry_key: str, covariate: Covariate, mod: str | None = None) -> None:
        super().__init__(registry_key, covariate.key)
        self._attr_key, self._covariate, self._mod = f"_protrait_{registry_key}", covariate, mod

    @property
    def mod_key(self) -> str | None:
        """The modality that holds the codes."""
        return self._mod

    @property
    def state(self) -> dict[str, Any]:
        """The field's entry in the registry."""
        mapping = np.array(self._covariate.categories or ["0"], dtype=object)
        return {self.CATEGORICAL_MAPPING_KEY: mapping, self.ORIGINAL_ATTR_KEY: self._original_attr_key}

    def register_field(self, adata: Data) -> dict[str, Any]:
        """Write each cell's code."""
        codes = self._covariate.codes(self._covariate.labels(adata, self._mod))
        (adata if self._mod is None else adata.mod[self._mod]).obs[self.attr_key] = codes
        return self.state

    def view_state_registry(self, state_registry: dict[str, Any]) -> rich.table.Table | None:
        """Show the categories as text, even if they look like markup."""
        names = [rich.markup.escape(str(name)) for name in state_registry[self.CATEGORICAL_MAPPING_KEY]]
        return super().view_state_registry({**state_registry, self.CATEGORICAL_MAPPING_KEY: names})
