"""Fits the mixture of cell states behind noisy scores (extreme deconvolution)."""

import math

import torch
from torch.nn import functional

from protrait.atac.cells.embedder import BLOCK_CELLS, CellPrior
from protrait.stats.kmeans import kmeans

_MOST_CELLS = 20_000
_STATE_COUNTS = (1, 4, 12, 32)
_CELLS_PER_STATE = 30
_N_ROUNDS = 12
_HELD_OUT_EVERY = 5
_STRAY_SHARE = 1e-3


def fit_cell_prior(
    scores: torch.Tensor, noise: torch.Tensor, generator: torch.Generator, *, like: CellPrior | None = None
) -> CellPrior:
    """Use as many states as `like` has, or else as held-out cells support, so that noise gets no clumps.

    The cells must be in random order. One more, broad state leaves very rare cells where they are.
    """
    scores, noise = scores[:_MOST_CELLS], noise[:_MOST_CELLS]
    if like is not None:
        prior = _fit(scores, noise, len(like.means) - 1, generator)
    else:
        held_out = torch.arange(len(scores)) % _HELD_OUT_EVERY == 1
        counts = [n for n in _STATE_COUNTS if n == 1 or n * _CELLS_PER_STATE <= len(scores)]
        prior = max(
            (_fit(scores[~held_out], noise[~held_out], n_states, generator) for n_states in counts),
            key=lambda fit: float(fit.by_state(scores[held_out], noise[held_out])[0].logsumexp(0).sum()),
        )
    stray = {
        "log_shares": torch.tensor(math.log(_STRAY_SHARE)),
        "means": scores.mean(0),
        "variances": scores.square().sum(1).mean().clamp(min=noise.min()).expand(scores.shape[1]),
        "axes": torch.eye(scores.shape[1]),
    }
    for name, value in stray.items():
        setattr(prior, name, torch.cat([getattr(prior, name), value[None]]))
    return prior


def _fit(scores: torch.Tensor, noise: torch.Tensor, n_states: int, generator: torch.Generator) -> CellPrior:
    n_latent, prior = scores.shape[1], CellPrior()
    weights = functional.one_hot(kmeans(functional.normalize(scores), n_states, generator)).T.float()
    doubt = torch.eye(n_latent) * 0.3 * noise.median() * weights.sum(1)[:, None, None]
    moments = _moments(weights, scores.expand(len(weights), -1, -1), doubt)
    for _ in range(_N_ROUNDS):
        sizes, sums, squares = moments
        sizes = sizes + 1e-3
        prior.log_shares, prior.means = (sizes / sizes.sum()).log().float(), (sums / sizes[:, None]).float()
        scatter = squares - sums[:, :, None] * sums[:, None] / sizes[:, None, None]
        # A small state borrows the pooled covariance.
        covariances = (scatter + n_latent * scatter.sum(0) / sizes.sum()) / (sizes + n_latent)[:, None, None]
        variances, prior.axes = torch.linalg.eigh(covariances.float())
        # Narrower states would press their cells into threads, which Louvain cuts into many clusters.
        prior.variances = variances.clamp(min=noise.median())
        blocks = zip(scores.split(BLOCK_CELLS), noise.split(BLOCK_CELLS), strict=True)
        parts = zip(*(_expected_moments(prior, *block) for block in blocks), strict=True)
        moments = [torch.stack(part).sum(0) for part in parts]
    return prior


def _expected_moments(prior: CellPrior, scores: torch.Tensor, noise: torch.Tensor) -> list[torch.Tensor]:
    log_joint, states, kept = prior.by_state(scores, noise)
    weights = log_joint.softmax(0).clamp(min=1e-12)
    return _moments(weights, states, prior.axes * ((weights * noise)[:, None] @ kept) @ prior.axes.mT)


def _moments(weights: torch.Tensor, states: torch.Tensor, doubt: torch.Tensor) -> list[torch.Tensor]:
    weighted = states * weights[..., None]
    return [moment.double() for moment in (weights.sum(1), weighted.sum(1), weighted.mT @ states + doubt)]
