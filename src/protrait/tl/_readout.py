"""What every interpretation needs of a trained model and its cells."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from mudata import MuData

from protrait._access import Data, modality, obs_groups, stored

if TYPE_CHECKING:
    from protrait.atac.interfaces import CellWeights, Encoder
    from protrait.model.schema import Modality

_ADD_SEQUENCES = "`pt.pp.add_sequences`"


@runtime_checkable
class SequenceModel(Protocol):
    """Any model that has both an encoder and a cell embedding."""

    config: Any

    @property
    def encoder(self) -> "Encoder": ...
    @property
    def modality(self) -> "Modality": ...
    @property
    def sequence_beats_baseline(self) -> bool: ...
    def cell_weights(self, adata: Data | None) -> "CellWeights": ...


class Readout:
    """Splits the logit into a latent vector from DNA, times each cell's weights.

    Interpretation works on the latent vectors and multiplies by the weights last, so that its cost ignores
    the number of cells. The last weight is 1, for the level that all cells share.
    """

    def __init__(self, data: Data, model: SequenceModel, mod: str | None) -> None:
        # Here, so that importing `tl` does not load torch.
        from protrait.interpret.latents import SequenceReader

        if not isinstance(model, SequenceModel):
            raise TypeError(f"`model` must be a trained PROTRAIT, got {type(model).__name__}.")
        self._data, self._model, self._mod = data, model, mod or model.modality.mod
        self.adata = modality(data, self._mod)
        self.reader, self.taxon = SequenceReader(model.encoder), model.config.taxon
        training_cells = model.cell_weights(None)
        self._average_cell = training_cells.w.double().mean(0).float().cpu().numpy()
        self.typical_bias = float(np.median(training_cells.b.cpu()))
        self.beats_baseline = model.sequence_beats_baseline
        warn_if_baseline(self.beats_baseline, stacklevel=4)

    @property
    def genome(self) -> str:
        """The genome that the peaks' sequences came from."""
        return stored(self.adata, "uns", "sequence", made_by=_ADD_SEQUENCES)["params"]["genome"]

    def weights(self, *, specific: bool = False) -> np.ndarray:
        """Return cells x latent; if `specific`, less the average training cell."""
        embedding = self._embedding - self._average_cell if specific else self._embedding
        return np.pad(embedding, ((0, 0), (0, 1)), constant_values=0 if specific else 1)

    def group_weights(self, groupby: str, *, specific: bool = False) -> tuple[pd.Index, np.ndarray]:
        """Return the groups, and each one's mean weights."""
        from protrait.model.results import group_means

        groups = obs_groups(self._data, groupby, self._mod)
        weights = self.weights(specific=specific)
        means = group_means([(slice(None), weights)], groups, pd.RangeIndex(weights.shape[1]))
        return means.index, means.to_numpy()

    def peak_windows(self, rows: np.ndarray) -> np.ndarray:
        """Return the model's window around each of these peaks."""
        import torch

        from protrait.model.sequences import peak_windows

        if not len(rows):
            return np.empty((0, self.reader.length), dtype=np.uint8)
        return peak_windows(self.adata, rows, self.reader.length).cut(torch.arange(len(rows))).numpy()

    def sample_peaks(self, n: int, rng: np.random.Generator, *, repeat: bool = True) -> np.ndarray:
        """Return the windows of `n` random peaks. With too few, some `repeat`, or else all come once."""
        rows = rng.permutation(self._sequenced_peaks)
        return self.peak_windows(np.resize(rows, n) if repeat else rows[:n])

    @cached_property
    def _embedding(self) -> np.ndarray:
        knows_mudata = isinstance(self._data, MuData) and self._model.modality.mod == self._mod
        return self._model.cell_weights(self._data if knows_mudata else self.adata).w.cpu().numpy()

    @cached_property
    def _sequenced_peaks(self) -> np.ndarray:
        rows = np.flatnonzero(stored(self.adata, "var", "has_sequence", made_by=_ADD_SEQUENCES))
        if not len(rows):
            raise ValueError(f"No peak has sequence. Run {_ADD_SEQUENCES} with the right genome.")
        # By name, so that reordering the peaks changes no result.
        return rows[self.adata.var_names[rows].argsort()]


def warn_if_baseline(beats_baseline: bool, stacklevel: int = 3) -> None:
    """Warn that results rest on a model which has learnt nothing from sequence."""
    if not beats_baseline:
        warnings.warn(
            "On held-out peaks, this model's use of sequence is no better than its baseline, so these scores "
            "may be noise. See `model.evaluate()`.",
            stacklevel=stacklevel,
        )
