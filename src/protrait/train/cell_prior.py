"""Fits the mixture of cell states behind noisy scores (extreme deconvolution)."""

import torch
from torch.nn import functional

from protrait.nn.cell_embedder import CellPrior
from protrait.train.centroids import kmeans

_MOST_CELLS = 20_000
_STATE_COUNTS = (1, 4, 12, 32)
_CELLS_PER_STATE = 30
_N_ROUNDS = 12
_HELD_OUT_EVERY = 5


def fit_cell_prior(scores: torch.Tensor, noise: torch.Tensor, generator: torch.Generator) -> CellPrior:
    """Use as many states as held-out cells support, so that noise is not drawn into clumps.

    The cells must be in random order.
    """
    scores, noise = scores[:_MOST_CELLS], noise[:_MOST_CELLS]
    held_out = torch.arange(len(scores)) % _HELD_OUT_EVERY == 1

    def held_out_likelihood(n_states: int) -> float:
        prior = _fit(scores[~held_out], noise[~held_out], n_states, generator)
        return float(prior.by_state(scores[held_out], noise[held_out])[0].logsumexp(0).sum())

    candidates = [n for n in _STATE_COUNTS if n == 1 or n * _CELLS_PER_STATE <= len(scores)]
    return _fit(scores, noise, max(candidates, key=held_out_likelihood), generator)


def _fit(scores: torch.Tensor, noise: torch.Tensor, n_states: int, generator: torch.Generator) -> CellPrior:
    n_latent, prior = scores.shape[1], CellPrior()
    weights = functional.one_hot(kmeans(functional.normalize(scores), n_states, generator)).T.float()
    states = scores.expand(len(weights), -1, -1)
    doubt = torch.eye(n_latent) * 0.3 * noise.median() * weights.sum(1)[:, None, None]
    for _ in range(_N_ROUNDS):
        sizes = weights.sum(1) + 1e-3
        prior.log_shares = (sizes / sizes.sum()).log()
        prior.means = (weights[:, None] @ states)[:, 0] / sizes[:, None]
        deviations = states - prior.means[:, None]
        scatter = (deviations * weights[..., None]).mT @ deviations + doubt
        # A small state borrows the pooled covariance.
        covariances = (scatter + n_latent * scatter.sum(0) / sizes.sum()) / (sizes + n_latent)[:, None, None]
        variances, prior.axes = torch.linalg.eigh(covariances)
        prior.variances = variances.clamp(min=1e-4 * noise.min())
        log_joint, states, kept = prior.by_state(scores, noise)
        weights = log_joint.softmax(0).clamp(min=1e-12)
        doubt = prior.axes * ((weights * noise)[:, None] @ kept) @ prior.axes.mT
    return prior
