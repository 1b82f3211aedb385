"""Entries and peaks that a fit never sees, and its scores on them beside a baseline of depth alone."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse, stats

from protrait.atac.cells.centroids import with_level
from protrait.atac.open_peaks import OpenPeaks

METRICS = ("auroc_cell", "auroc_peak", "sequence_bits", "denoising_bits")

_MOST_CELLS = 2048
_HIDDEN_EVERY = 10
_BLOCK_CELLS = 256
# One entry given no chance at all must not decide the score.
_BASELINE_SHARE = 1e-3


@dataclass(frozen=True)
class Score:
    """A held-out score, that of the baseline, and the standard error of their difference."""

    model: float = math.nan
    baseline: float = math.nan
    standard_error: float = math.nan


@dataclass(frozen=True)
class HeldOut:
    """Some cells, all their open peaks, and the tenth of those that is hidden from the fit."""

    cells: np.ndarray
    is_open: sparse.csr_matrix
    hidden: sparse.csr_matrix

    @classmethod
    def choose(
        cls, matrix: OpenPeaks, order: torch.Tensor, cell_keys: np.ndarray, peak_keys: np.ndarray
    ) -> "HeldOut":
        """Choose by hashes of the cells and peaks, so that their order in the data does not matter."""
        cells = np.sort(order[:_MOST_CELLS].numpy())
        is_open = matrix.rows(cells)
        hidden = is_open.copy()
        keys = scrambled(np.repeat(cell_keys[cells], np.diff(is_open.indptr)) ^ peak_keys[is_open.indices], 0)
        hidden.data = keys % _HIDDEN_EVERY == 0
        hidden.eliminate_zeros()
        return cls(cells, is_open, hidden)

    def hidden_from(self, matrix: OpenPeaks) -> OpenPeaks:
        """Return the matrix without the hidden entries."""
        entries = self.hidden.tocoo()
        return matrix.hiding(
            sparse.csr_matrix((entries.data, (self.cells[entries.row], entries.col)), matrix.shape)
        )

    def sequence_scores(
        self, cells: torch.Tensor, peaks: np.ndarray, predicted: torch.Tensor
    ) -> dict[str, Score]:
        """Score z, predicted for peaks that had no part in the fit. `cells` holds `[w, b]` for all cells."""
        is_open = self.is_open[:, peaks].toarray()
        if not is_open.any():
            return {}
        design, log_depths = with_level(cells[self.cells, :-1]), cells[self.cells, -1:]
        logits = design @ predicted.T + log_depths
        # The baseline knows each peak's predicted level, but nothing of which cells differ.
        depth_alone = (design.mean(0) @ predicted.T + log_depths).sigmoid()
        gains = (_shares(logits.sigmoid(), 0) / _shares(depth_alone, 0)).log2() * torch.from_numpy(is_open)
        by_depth = np.broadcast_to(log_depths.numpy().T, is_open.T.shape)
        return {
            "auroc_cell": _paired(_aurocs(is_open, logits.numpy()), 0.5),
            "auroc_peak": _paired(_aurocs(is_open.T, logits.numpy().T), _aurocs(is_open.T, by_depth)),
            "sequence_bits": _ratio(gains.sum(0).numpy(), is_open.sum(0)),
        }

    def denoising_score(
        self, cells: torch.Tensor, peaks: np.ndarray, effects: torch.Tensor, frequencies: torch.Tensor
    ) -> Score:
        """Score how well hidden entries are picked out from each cell's zeros, against the peaks' means."""
        is_open, hidden, gains = self.is_open[:, peaks], self.hidden[:, peaks], []
        for start in range(0, len(self.cells), _BLOCK_CELLS):
            rows = slice(start, start + _BLOCK_CELLS)
            is_hidden = torch.from_numpy(hidden[rows].toarray())
            is_zero = torch.from_numpy(~is_open[rows].toarray()) | is_hidden
            odds = (with_level(cells[self.cells[rows], :-1]) @ effects.T).clamp(max=50).exp()
            ratios = _shares(odds * is_zero, 1) / _shares(frequencies / (1 - frequencies) * is_zero, 1)
            gains.append(((_BASELINE_SHARE + (1 - _BASELINE_SHARE) * ratios).log2() * is_hidden).sum(1))
        return _ratio(torch.cat(gains).numpy(), np.diff(hidden.indptr))


def scrambled(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return a well-mixed 64-bit hash of each key."""
    mixed = keys.view(np.uint64) + np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
    return (mixed ^ (mixed >> np.uint64(31))).view(np.int64)


def _shares(weights: torch.Tensor, dim: int) -> torch.Tensor:
    weights = weights + 1e-20
    return weights / weights.sum(dim, keepdim=True)


def _aurocs(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the auROC of each row that holds both classes."""
    positives = labels.sum(1)
    pairs = positives * (labels.shape[1] - positives)
    wins = (stats.rankdata(scores, axis=1) * labels).sum(1) - positives * (positives + 1) / 2
    return wins[pairs > 0] / pairs[pairs > 0]


def _paired(model: np.ndarray, baseline: np.ndarray | float) -> Score:
    if len(model) < 2:
        return Score()
    return Score(float(model.mean()), float(np.mean(baseline)), float(stats.sem(model - baseline)))


def _ratio(gains: np.ndarray, n_entries: np.ndarray) -> Score:
    if np.count_nonzero(n_entries) < 2:
        return Score()
    bits = gains.sum() / n_entries.sum()
    return Score(float(bits), 0.0, float(np.linalg.norm(gains - bits * n_entries) / n_entries.sum()))
