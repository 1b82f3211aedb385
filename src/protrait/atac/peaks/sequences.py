"""The DNA that a fit reads."""

from dataclasses import dataclass

import numpy as np

from protrait.atac.peaks.windows import PeakWindows


@dataclass(frozen=True)
class Sequences:
    """All peaks' windows, and which peaks have sequence, train the encoder and validate it."""

    windows: PeakWindows
    present: np.ndarray
    training: np.ndarray
    validation: np.ndarray
