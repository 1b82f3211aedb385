"""The scvi-tools registry of a schema."""

from typing import Any

import rich.markup
import rich.pretty  # scvi-tools 1.4 uses it in `view_anndata_setup` without importing it
import rich.table
from scvi.data import AnnDataManager
from scvi.data._manager import AnnDataManagerValidationCheck
from scvi.data.fields import BaseAnnDataField, LayerField, MuDataLayerField

from protrait._access import Data
from protrait.model.schema import Schema


class SchemaManager(AnnDataManager):
    """Registers the counts and batches of a schema, and carries the schema to the model."""

    schema: Schema

    @classmethod
    def of(cls, data: Data, schema: Schema, setup_method_args: dict[str, Any]) -> "SchemaManager":
        """Register `data`."""
        # The schema checks all values itself, and the user's matrix keeps its format.
        options = {"is_count_data": False, "correct_data_format": False}
        if schema.mod is None:
            counts = LayerField("X", schema.layer, **options)
        else:
            counts = MuDataLayerField("X", schema.layer, mod_key=schema.mod, **options)
        checks = AnnDataManagerValidationCheck(check_if_view=False, check_fully_paired_mudata=False)
        manager = cls([counts, _BatchField(schema)], setup_method_args, checks)
        manager.schema = schema
        manager.register_fields(data)
        return manager


class _BatchField(BaseAnnDataField):
    """Unlike scvi's, it writes no `_scvi_batch` column, which another model on the same data may rely on."""

    registry_key = "batch"
    attr_name = "obs"

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self._schema = schema

    @property
    def attr_key(self) -> str | None:
        return self._schema.batch_key

    @property
    def is_empty(self) -> bool:
        return self.attr_key is None

    def validate_field(self, adata: Data) -> None:
        """Leave the checks to the schema."""

    def register_field(self, adata: Data) -> dict:
        return {"categorical_mapping": self._schema.batch_names}

    def transfer_field(self, state_registry: dict, adata_target: Data, **kwargs: Any) -> dict:
        return state_registry

    def get_summary_stats(self, state_registry: dict) -> dict:
        return {"n_batch": self._schema.n_batches}

    def view_state_registry(self, state_registry: dict) -> rich.table.Table | None:
        if self.is_empty:
            return None
        table = rich.table.Table("Batch", "Code", title="batch State Registry")
        for code, name in enumerate(self._schema.batch_names):
            table.add_row(rich.markup.escape(name), str(code))
        return table
