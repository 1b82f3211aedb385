"""Fits the mixture of cell states behind noisy scores (extreme deconvolution)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from protrait.atac.cells.embedder import CellPrior
from protrait.stats.mixture import BLOCK_POINTS, Mixture, Posterior, fit_mixture

# Enough for a state of one cell in a thousand to have twenty.
_MOST_CELLS = 20_000
# With 12, a set of 16 types already loses in its label score.
_MOST_STATES = 32


def fit_cell_prior(scores: Tensor, noise: Tensor, generator: torch.Generator) -> CellPrior:
    """Fit the states, and add a broad one, worth one cell, that leaves very rare cells where they are.

    The cells must be in random order.
    """
    scores, noise = scores[:_MOST_CELLS], noise[:_MOST_CELLS]

    def as_prior(mixture: Mixture) -> CellPrior:
        prior = CellPrior()
        variances, prior.axes = torch.linalg.eigh(mixture.covariances)
        prior.log_shares, prior.means = mixture.log_shares, mixture.means
        # Narrower states would press their cells into threads, which Louvain cuts into many clusters.
        prior.variances = variances.clamp(min=noise.median())
        return prior

    def expectation(mixture: Mixture) -> Iterator[Posterior]:
        prior = as_prior(mixture)
        for block, block_noise in zip(scores.split(BLOCK_POINTS), noise.split(BLOCK_POINTS), strict=True):
            log_joint, means, kept = prior.by_state(block, block_noise)
            # Subnormal numbers would slow the products down many times.
            responsibilities = log_joint.softmax(0).clamp(min=1e-12)
            variance_sums = (responsibilities * block_noise)[:, None] @ kept
            yield Posterior(responsibilities, means, prior.axes * variance_sums @ prior.axes.mT)

    # The root of half the points is the usual rule of thumb for a number of clusters.
    states = fit_mixture(scores, min(math.isqrt(len(scores) // 2) + 1, _MOST_STATES), expectation, generator)
    broad = torch.eye(scores.shape[1]) * scores.square().sum(1).mean()
    stray = Mixture(torch.tensor(-math.log(len(scores))), scores.mean(0), broad)
    return as_prior(Mixture(*(torch.cat([own, one[None]]) for own, one in zip(states, stray, strict=True))))
