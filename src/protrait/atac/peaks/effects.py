"""Each peak's z, given the cells: the sequence's prediction plus a residual that its own counts support."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from protrait.atac.cells.centroids import Centroids
from protrait.engine.threads import map_threads
from protrait.stats.kmeans import kmeans

_BLOCK_PEAKS = 512
_PRIOR_PEAKS = 4096
_MOST_KINDS, _PEAKS_PER_KIND = 12, 200
_EM_ROUNDS = (6, 6)
_LONGEST_STEP = 2.0
_BROAD_PRECISION = 1.0
# A batch's offset for a peak counts half when this many of its cells should have the peak open.
_BATCH_PRIOR_CELLS = 10.0


class PeakLikelihood:
    """The Bernoulli log-likelihood of peaks: `z . sums` less a softplus sum over centroids."""

    def __init__(self, centroids: Centroids) -> None:
        self.centroids, design = centroids, centroids.design
        self._weighted = design * centroids.sizes[:, None]
        self._pairs = (self._weighted[:, :, None] * design[:, None]).flatten(1)

    def slopes(self, effects: torch.Tensor, sums: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the gradient and the negative Hessian."""
        rates = self.centroids.logits(effects).clamp_(-25, 25).sigmoid_()
        curvature = ((rates * (1 - rates)) @ self._pairs).unflatten(1, (effects.shape[1], -1))
        return sums - rates @ self._weighted, curvature

    def broad_fit(self, sums: torch.Tensor) -> torch.Tensor:
        """Return the mode under a broad Gaussian prior around each peak's own level, by Newton steps."""
        sizes, depths = self.centroids.sizes, self.centroids.log_depths.exp()
        frequencies = (sums[:, -1].clamp(min=0) + 0.5) / (sizes.sum() + 1)
        start = torch.zeros_like(sums)
        start[:, -1] = frequencies.logit() - (sizes @ depths / sizes.sum()).log()
        effects, precision = start.clone(), _BROAD_PRECISION * torch.eye(sums.shape[1])
        for _ in range(4):
            gradient, curvature = self.slopes(effects, sums)
            effects += _capped(_solve(curvature + precision, gradient - (effects - start) @ precision)[0])
        return effects


@dataclass
class PeakPrior:
    """A Gaussian mixture over kinds of peak, whose means follow the encoder's prediction by `slopes`."""

    log_shares: torch.Tensor
    means: torch.Tensor
    slopes: torch.Tensor
    covariances: torch.Tensor

    def by_kind(
        self, effects: torch.Tensor, predicted: torch.Tensor, gradient: torch.Tensor, curvature: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Return peaks x kinds: probabilities, steps to the posterior means, and Cholesky factors."""
        precisions = torch.linalg.inv(self.covariances.double()).float()
        offsets = self.means + self.slopes * predicted[:, None] - effects[:, None]
        pulls = torch.einsum("kij,pkj->pki", precisions, offsets)
        steps, factors = _solve(curvature[:, None] + precisions, gradient[:, None] + pulls)
        fit = ((gradient[:, None] + pulls) * steps - pulls * offsets).sum(2) / 2
        volume = factors.diagonal(dim1=2, dim2=3).log().sum(2) + self.covariances.logdet() / 2
        return (self.log_shares + fit - volume).softmax(1), steps, factors


def fit_peak_effects(
    centroids: Centroids, sums: torch.Tensor, predicted: torch.Tensor, seed: int
) -> torch.Tensor:
    """Return each peak's posterior mean z, under a prior learned from all peaks.

    The peaks are in random order. `predicted` is the encoder's z less its mean, or 0 without sequence.
    """
    likelihood, sample = PeakLikelihood(centroids), slice(_PRIOR_PEAKS)
    prior = _fit_prior(likelihood, sums[sample], predicted[sample], torch.Generator().manual_seed(seed))

    def posterior_means(peaks: torch.Tensor) -> torch.Tensor:
        effects = likelihood.broad_fit(sums[peaks])
        for _ in _EM_ROUNDS:
            weights, steps, _ = prior.by_kind(
                effects, predicted[peaks], *likelihood.slopes(effects, sums[peaks])
            )
            effects += _capped((weights[..., None] * steps).sum(1))
        return effects

    return torch.cat(map_threads(posterior_means, torch.arange(len(sums)).split(_BLOCK_PEAKS)))


def fit_batch_offsets(
    centroids: Centroids, effects: torch.Tensor, batch_totals: torch.Tensor
) -> torch.Tensor:
    """Return batches x peaks: shrunken logit offsets for what the cells' embeddings do not explain."""
    offsets = []
    for block, totals in zip(
        effects.split(_BLOCK_PEAKS), batch_totals.split(_BLOCK_PEAKS, dim=1), strict=True
    ):
        rates = centroids.logits(block).sigmoid_().T
        expected, variance = centroids.batch_sizes @ rates, centroids.batch_sizes @ (rates * (1 - rates))
        ratios = (totals + _BATCH_PRIOR_CELLS) / (expected + _BATCH_PRIOR_CELLS)
        offsets.append(ratios.log() * (expected + _BATCH_PRIOR_CELLS) / (variance + _BATCH_PRIOR_CELLS))
    return torch.cat(offsets, dim=1).clamp(-4, 4)


def _fit_prior(
    likelihood: PeakLikelihood, sums: torch.Tensor, predicted: torch.Tensor, generator: torch.Generator
) -> PeakPrior:
    effects = likelihood.broad_fit(sums)
    n_kinds = min(len(sums) // _PEAKS_PER_KIND + 1, _MOST_KINDS)
    weights = functional.one_hot(kmeans(effects, n_kinds, generator)).float()
    means = effects[:, None].expand(-1, weights.shape[1], -1)
    doubt = 0.1 * torch.eye(sums.shape[1]) * weights.sum(0)[:, None, None]
    for rounds in _EM_ROUNDS:
        slopes = likelihood.slopes(effects, sums)
        for _ in range(rounds):
            weights, steps, factors = _maximised(weights, means, doubt, predicted).by_kind(
                effects, predicted, *slopes
            )
            means, doubt = effects[:, None] + steps, _summed_covariances(weights, factors)
        effects = effects + _capped((weights[..., None] * steps).sum(1))
    return _maximised(weights, means, doubt, predicted)


def _maximised(
    weights: torch.Tensor, means: torch.Tensor, doubt: torch.Tensor, predicted: torch.Tensor
) -> PeakPrior:
    sizes, n_outputs = weights.sum(0) + 1e-3, means.shape[2]
    shares = (weights / sizes)[..., None]
    centre, predicted_centre = (shares * means).sum(0), (shares * predicted[:, None]).sum(0)
    deviations, predicted_deviations = means - centre, predicted[:, None] - predicted_centre
    slopes = (shares * deviations * predicted_deviations).sum(0) / (
        (shares * predicted_deviations.square()).sum(0) + 1e-3
    )
    residuals = (deviations - slopes * predicted_deviations).transpose(0, 1)
    scatter = (residuals * weights.T[..., None]).mT @ residuals + doubt
    # A small kind borrows the pooled covariance.
    covariances = (scatter + n_outputs * scatter.sum(0) / sizes.sum()) / (sizes + n_outputs)[:, None, None]
    floor = 1e-3 * torch.eye(n_outputs)
    return PeakPrior(
        (sizes / sizes.sum()).log(), centre - slopes * predicted_centre, slopes, covariances + floor
    )


def _summed_covariances(weights: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    peaks, kinds = (weights > 0.01).nonzero().unbind(1)
    weighted = torch.cholesky_inverse(factors[peaks, kinds]) * weights[peaks, kinds, None, None]
    return torch.zeros_like(factors[0]).index_add_(0, kinds, weighted)


def _solve(matrices: torch.Tensor, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # With very many cells the curvature dwarfs the prior, and rounding alone could make it indefinite.
    matrices.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-5)
    factors = torch.linalg.cholesky(matrices)
    return torch.cholesky_solve(vectors[..., None], factors)[..., 0], factors


def _capped(steps: torch.Tensor) -> torch.Tensor:
    return steps / (steps.norm(dim=1, keepdim=True) / _LONGEST_STEP).clamp(min=1)
