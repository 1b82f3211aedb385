"""Where motifs match DNA."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from protrait.seq.alphabet import N
from protrait.seq.motif import Motif


def one_hot(codes: np.ndarray) -> np.ndarray:
    """Return codes as float32 rows of four, all zero for N."""
    return (codes[..., None] == np.arange(N)).astype(np.float32)


def match_threshold(motif: Motif) -> float:
    """Return the log-odds that most of a motif's own sites reach: their mean less one standard deviation."""
    log_odds, probabilities = motif.log_odds(), motif.probabilities
    means = (probabilities * log_odds).sum(axis=1)
    variance = (probabilities * log_odds**2).sum() - (means**2).sum()
    return float(means.sum() - np.sqrt(max(variance, 0)))


def slide(tracks: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Score (..., length, 4) tracks with (n, width, 4) matrices; return (..., start, strand, n)."""
    n, width, _ = matrices.shape
    windows = sliding_window_view(tracks.reshape(*tracks.shape[:-2], -1), 4 * width, axis=-1)[..., ::4, :]
    strands = np.concatenate([matrices, matrices[:, ::-1, ::-1]]).reshape(2 * n, -1).astype(np.float32)
    return (windows.reshape(-1, 4 * width) @ strands.T).reshape(*windows.shape[:-1], 2, n)


def by_width(motifs: list[Motif]) -> dict[int, np.ndarray]:
    """Return the indices of the motifs of each width."""
    widths = np.array([len(motif) for motif in motifs])
    return {int(width): np.flatnonzero(widths == width) for width in np.unique(widths)}
