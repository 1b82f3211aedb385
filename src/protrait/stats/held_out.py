"""Scores of predictions on counts that a fit never saw, beside a baseline."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, stats
from torch import Tensor

# Predictions are mixed with this much of the baseline, or one predicted zero would decide the score.
_BASELINE_SHARE = 1e-3


class Score(NamedTuple):
    """A held-out score, that of the baseline, and the standard error of their difference."""

    model: float = math.nan
    baseline: float = math.nan
    standard_error: float = math.nan

    @classmethod
    def paired(cls, model: np.ndarray, baseline: np.ndarray | float) -> "Score":
        """Return the means of scores that come from independent rows."""
        if len(model) < 2:
            return cls()
        return cls(float(model.mean()), float(np.mean(baseline)), float(stats.sem(model - baseline)))

    @classmethod
    def per_count(cls, n_counts: Tensor, model: Tensor, baseline: Tensor | None = None) -> "Score":
        """Return the bits for each held-out count, from the totals of independent rows."""
        if n_counts.count_nonzero() < 2:
            return cls()
        baseline, total = torch.zeros_like(model) if baseline is None else baseline, n_counts.sum()
        leads = model - baseline
        error = (leads - leads.sum() / total * n_counts).norm()
        return cls(*(float(each / total) for each in (model.sum(), baseline.sum(), error)))

    @property
    def beats_baseline(self) -> bool:
        """Whether the model leads by over two standard errors."""
        return bool(self.model - self.baseline > 2 * self.standard_error)


def multinomial_bits(
    counts: sparse.csr_matrix, predicted: Tensor, baseline: Tensor, eligible: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Return the log2 likelihood ratio of held-out `counts`, by row and by column.

    Each row is a multinomial over its `eligible` entries, so its scale in `predicted` does not matter.
    `baseline` may be one row for all.
    """
    entries = counts.tocoo()
    rows, columns = (
        torch.tensor(each, device=predicted.device).long() for each in (entries.row, entries.col)
    )
    values = torch.tensor(entries.data).to(predicted)
    n_counts = values.new_zeros(len(predicted)).index_add_(0, rows, values)
    mask = None if eligible is None else torch.from_numpy(eligible).to(predicted.device)

    def normalised(matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Return the shares at the held-out counts, and how many counts each column should get."""
        matrix = matrix if mask is None else matrix * mask
        if matrix.dim() == 1:
            return matrix[columns] / matrix.sum(), matrix * (n_counts.sum() / matrix.sum())
        scales = 1 / matrix.sum(1).clamp(min=1e-30)
        return matrix[rows, columns] * scales[rows], (n_counts * scales) @ matrix

    (shares, totals), (base_shares, base_totals) = normalised(predicted), normalised(baseline)
    gains = values * (shares.lerp(base_shares, _BASELINE_SHARE) / base_shares).log2()
    # A column also pays for the counts that it takes from others; these terms add up to 0.
    by_column = (base_totals - totals) * ((1 - _BASELINE_SHARE) / math.log(2))
    return torch.zeros_like(n_counts).index_add_(0, rows, gains), by_column.index_add_(0, columns, gains)


def aurocs(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the auROC of each row that holds both classes."""
    positives = labels.sum(1)
    pairs = positives * (labels.shape[1] - positives)
    wins = (stats.rankdata(scores, axis=1) * labels).sum(1) - positives * (positives + 1) / 2
    return wins[pairs > 0] / pairs[pairs > 0]
