"""What PROTRAIT and DGAN share: the training run, denoised output, saving and loading."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scvi
import torch
from scvi.model.base import BaseModelClass

from protrait._access import Data, obs_groups, positions
from protrait._arguments import require_count
from protrait.data.counts import Chunk, CountMatrix
from protrait.engine.plan import TrainingPlan
from protrait.engine.run import Runner, is_writer, run_plan, seeded
from protrait.io.dense_store import write_dense_store
from protrait.model.fields import SchemaManager
from protrait.model.registered import RegisteredModel
from protrait.model.results import block_rows, group_means, stack
from protrait.model.schema import Modality, Schema
from protrait.model.storage import read_model, write_model


class Preset(Enum):
    """The default of every option: whatever the preset says. `None` is a value of its own."""

    PRESET = 0

    def __repr__(self) -> str:
        return "<preset>"


PRESET = Preset.PRESET


class CountModel(RegisteredModel):
    """A model of one cells x features count matrix.

    A subclass names its `presets`, which are frozen dataclasses of built-in values, and builds its
    module from `config` and `schema` alone. All that training finds lives in that module's state dict.
    """

    presets: ClassVar[dict[str, Any]]
    module: Any
    is_trained_: bool

    def __init__(self, adata: Data, *, preset: str, seed: int | None, options: dict[str, Any]) -> None:
        """Take the preset, with those of its fields replaced for which `options` has a value."""
        super().__init__(adata)
        if preset not in self.presets:
            raise ValueError(f"`preset` must be one of {list(self.presets)}, got {preset!r}.")
        given = {name: options[name] for name in asdict(self.presets[preset]) if options[name] is not PRESET}
        seed = (scvi.settings.seed or 0) if seed is None else seed
        require_count("seed", seed, 0, 2**63 - 1)
        self._start(self.adata_manager.schema, preset, replace(self.presets[preset], **given), int(seed))

    @abstractmethod
    def _build_module(self) -> torch.nn.Module:
        """Return an untrained module for `self.config` and `self.schema`."""

    def _start(self, schema: Schema, preset: str, config: Any, seed: int) -> None:
        self.schema, self.preset, self.config, self.seed = schema, preset, config, seed
        self._epochs: list[dict[str, float]] = []
        with seeded(seed):
            self.module = self._build_module().eval()
        self._model_summary_string = (
            f"{type(self).__name__} ({preset} preset) for {len(self.modality.var_names):,} features "
            f"and {schema.batch.n_categories} batch(es)"
        )

    @property
    def modality(self) -> Modality:
        """Where the model's counts are, and its features."""
        return self.schema.modalities["X"]

    @property
    def history(self) -> dict[str, pd.DataFrame]:
        """Each metric by epoch, as one-column DataFrames."""
        table = pd.DataFrame(self._epochs).rename_axis("epoch")
        return {metric: table[[metric]] for metric in table}

    @contextmanager
    def _training(self, max_epochs: int | None, **trainer_kwargs: Any) -> Iterator[Runner]:
        """Yield what runs a plan. If the block fails, the model is as it was before, and not half new."""
        if max_epochs is not None:
            require_count("max_epochs", max_epochs, 1, 1_000_000)
        if misplaced := sorted(set(trainer_kwargs) & set(asdict(self.config))):
            raise TypeError(f"Pass `{misplaced[0]}` to `{type(self).__name__}(...)`, not to `train`.")
        before = vars(self) | {"module": deepcopy(self.module)}
        try:
            yield partial(self._run, **trainer_kwargs)
        except BaseException:
            self.__dict__ = before
            raise
        self.module.to(self.module.device).eval()
        self.is_trained_, self.history_ = True, self.history

    def _run(self, plan: TrainingPlan, data_checksum: int, **trainer_kwargs: Any) -> None:
        losses = [epoch["train_loss"] for epoch in self._epochs]
        job = json.dumps(
            [asdict(self.schema), asdict(self.config), self.seed, losses, data_checksum], default=str
        )
        # A second run must not repeat the first one's batches.
        plan.seed += len(self._epochs)
        run_plan(
            plan,
            job=hashlib.sha256(job.encode()).hexdigest(),
            earlier_epochs=len(self._epochs),
            **trainer_kwargs,
        )
        self._epochs = self._epochs + plan.history

    def _counts(self, adata: Data | None) -> CountMatrix:
        """Return the counts of `adata`, or of the model's own data, aligned to the model's features."""
        return self.schema.counts(self._data(adata))

    def _require_trained(self) -> None:
        self._check_if_trained(warn=False, message="The model is not trained yet. Call `train()` first.")

    def _gather_denoised(
        self,
        denoise: Callable[[Chunk, np.ndarray], np.ndarray],
        adata: Data | None,
        *,
        var_names: Any,
        groupby: str | None,
        out: str | Path | None,
        overwrite: bool,
    ) -> np.ndarray | pd.DataFrame | Path:
        """Apply `denoise(chunk, columns)` to all cells; `columns` index the model's features."""
        self._require_trained()
        if groupby is not None and out is not None:
            raise ValueError("Pass `groupby` or `out`, not both: group means fit in memory.")
        data = self._data(adata)
        counts, cells = self._counts(data), self.modality.anndata(data)
        wanted = cells.var_names if var_names is None else var_names
        where = "the model, so leave them out with `var_names=`" if var_names is None else "the model"
        columns = positions(self.modality.features, wanted, what="features", where=where)
        names, n_rows = self.modality.features[columns], block_rows(len(self.modality.var_names))
        blocks = ((chunk.rows, denoise(chunk, columns)) for chunk in counts.chunks(n_rows))
        with torch.no_grad():
            if groupby is not None:
                return group_means(blocks, obs_groups(data, groupby, self.modality.mod), names)
            if out is None:
                ways_out = "Ask for less with `var_names=` or `groupby=`, or stream it to disk with `out=`."
                return stack(blocks, (cells.n_obs, len(columns)), ways_out=ways_out)
            out = Path(out).expanduser()
            if is_writer():
                write_dense_store(
                    out,
                    blocks,
                    obs_names=cells.obs_names,
                    var_names=names,
                    block_rows=n_rows,
                    overwrite=overwrite,
                )
            return out

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:  # type: ignore[override]
        """Save the model, without its data, in the folder `path`.

        The write is atomic, and the file holds only tensors and built-in types.

        Parameters
        ----------
        path
            The folder, which is made if need be.
        overwrite
            Replace a model that is there.

        Returns
        -------
        None. Writes `model.pt` in the folder.

        See Also
        --------
        load

        Examples
        --------
        >>> model.save("model", overwrite=True)
        """
        if not is_writer():
            return
        settings = {"schema": asdict(self.schema), "config": asdict(self.config), "epochs": self._epochs}
        contents = {
            "model": type(self).__name__,
            "preset": self.preset,
            "seed": self.seed,
            "is_trained": self.is_trained_,
            "settings": settings,
            "state": {name: value.cpu() for name, value in self.module.state_dict().items()},
        }
        write_model(path, contents, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | Path, adata: Data | None = None) -> Self:  # type: ignore[override]
        """Load a saved model onto the CPU.

        Parameters
        ----------
        path
            The folder that :meth:`save` wrote.
        adata
            The data that getters use by default: the training cells or new ones, in any order, with
            all of the model's features.

        Returns
        -------
        The model, with its history and held-out scores.

        See Also
        --------
        save

        Examples
        --------
        >>> model = pt.PROTRAIT.load("model", atac)
        """
        contents = read_model(path, cls.__name__)
        settings = contents["settings"]
        schema = Schema.from_dict(settings["schema"])
        model = cls.__new__(cls)
        BaseModelClass.__init__(model, registry=cls._registry_without_data(schema))
        options = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in settings["config"].items()
        }
        model._start(
            schema, contents["preset"], replace(cls.presets[contents["preset"]], **options), contents["seed"]
        )
        model.module.load_state_dict(contents["state"])
        model._epochs, model.is_trained_ = settings["epochs"], contents["is_trained"]
        model.history_ = model.history
        if adata is not None:
            model.adata = adata
            cls.register_manager(model.adata_manager)
        return model

    @classmethod
    def load_registry(cls, dir_path: str | Path, prefix: None = None) -> dict[str, Any]:  # type: ignore[override]
        """Return how a saved model's data was set up."""
        settings = read_model(dir_path, cls.__name__)["settings"]
        return cls._registry_without_data(Schema.from_dict(settings["schema"]))

    @classmethod
    def view_setup_args(cls, dir_path: str | Path, prefix: None = None) -> None:  # type: ignore[override]
        """Print how a saved model's data was set up."""
        SchemaManager.view_setup_method_args(cls.load_registry(dir_path))
