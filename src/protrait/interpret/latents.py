"""Latent vectors of many sequences, and of many small edits of a few."""

from collections.abc import Callable

import numpy as np
import torch

from protrait.atac.interfaces import Edits, Encoder
from protrait.seq.alphabet import N

Editor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class SequenceReader:
    """An encoder that takes and gives NumPy arrays, averaged over both strands."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.length = encoder, encoder.length

    def checksum(self) -> int:
        """Return a number that changes with the encoder: a hash of its output for a fixed random sequence."""
        probe = np.random.default_rng(0).integers(N, size=(1, self.length), dtype=np.uint8)
        return hash(self.latents(probe).tobytes())

    def latents(self, codes: np.ndarray) -> np.ndarray:
        """Return sequences x latent."""
        return _array(self.encoder.encode(_tensor(codes)))

    def editor(self, codes: np.ndarray) -> Editor:
        """Return a function of `(rows, starts, inserts)` that gives the edits' changes in the latents."""
        return _on_arrays(self.encoder.editor(_tensor(codes)))

    def estimator(self, codes: np.ndarray, *, weights: np.ndarray) -> Editor:
        """Return an editor that gives edits x `weights` changes in logit, approximate but far sooner."""
        return _on_arrays(self.encoder.estimator(_tensor(codes), _tensor(weights)))


def _on_arrays(edits: Edits) -> Editor:
    return lambda *arrays: _array(edits(*map(_tensor, arrays)))


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()
