"""The DNA around each peak, cut from one flat array, and its split into training and validation peaks."""

from dataclasses import dataclass

import numpy as np
import torch

from protrait.seq.alphabet import N

# Half of the default's 32 bases for each token, so that a site takes every place within its token.
MAX_SHIFT = 16
# A mean over this many peaks is right to a fiftieth of their spread, so more would only cost time.
SAMPLE_PEAKS = 2500
# The split that the manual states. Runs of neighbours cost few training peaks to overlaps.
_VALIDATION_SHARE, _N_VALIDATION_BLOCKS = 0.1, 10


@dataclass(frozen=True)
class PeakWindows:
    """Window `p` is `letters[starts[p]:][:length]`, and may be shifted by up to `MAX_SHIFT` bases."""

    letters: torch.Tensor
    starts: torch.Tensor
    length: int

    @classmethod
    def from_rows(cls, rows: np.ndarray, length: int) -> "PeakWindows":
        """Take the central `length` bases of each row."""
        first = rows.shape[1] // 2 - length // 2
        padded = np.pad(rows, ((0, 0), (MAX_SHIFT, MAX_SHIFT)), constant_values=N)
        starts = torch.arange(len(rows)) * padded.shape[1] + MAX_SHIFT + first
        return cls(torch.from_numpy(padded.ravel()), starts, length)

    def cut(self, peaks: torch.Tensor, shifts: torch.Tensor | int = 0) -> torch.Tensor:
        """Return peaks x length codes."""
        return self.letters.unfold(0, self.length, 1)[self.starts[peaks] + shifts]

    def to(self, device: torch.device) -> "PeakWindows":
        """Return a copy on the device."""
        return PeakWindows(self.letters.to(device), self.starts.to(device), self.length)


@dataclass(frozen=True)
class Sequences:
    """All peaks' windows, and which peaks have sequence, train the encoder and validate it."""

    windows: PeakWindows
    present: np.ndarray
    training: np.ndarray
    validation: np.ndarray


def split_peaks(places: np.ndarray, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return training and validation peaks, given each peak's place on one axis for the whole genome.

    Validation peaks are runs of neighbours, and no training window can overlap one of theirs.
    """
    along = np.argsort(places, kind="stable")
    n_validation = min(round(_VALIDATION_SHARE * len(along)), SAMPLE_PEAKS)
    is_validation = np.zeros(len(along), bool)
    if n_validation == 0:
        return along, along[:0]
    n_blocks = min(_N_VALIDATION_BLOCKS, n_validation)
    for stretch in np.array_split(np.arange(len(along)), n_blocks):
        size = n_validation // n_blocks
        is_validation[stretch[rng.integers(len(stretch) - size + 1) :][:size]] = True
    held_out, reach = places[along[is_validation]], length + MAX_SHIFT
    first, last = np.searchsorted(held_out, [places[along] - reach, places[along] + reach])
    return along[first == last], along[is_validation]
