"""Each peak's z, given the cells: the sequence's prediction plus a residual that its own counts support."""

from collections.abc import Iterator

import torch
from torch import Tensor

from protrait.atac.cells.centroids import Centroids
from protrait.atac.cells.depth_null import BATCH_PRIOR_CELLS
from protrait.engine.threads import map_threads
from protrait.stats.mixture import BLOCK_POINTS, Mixture, Posterior, fit_mixture

# The peaks that the prior is learned from: over 300 for each component.
PRIOR_PEAKS = 4096
# One Gaussian loses 0.01 bits, and four lose half of that.
_N_COMPONENTS = 12
# Longer Newton steps diverge on rare peaks.
_LONGEST_STEP = 2.0


class PeakLikelihood:
    """The Bernoulli log-likelihood of peaks: `z . sums` less a softplus sum over centroids."""

    def __init__(self, centroids: Centroids) -> None:
        self.centroids, self._weighted = centroids, centroids.weights * centroids.sizes[:, None]
        self._pairs = (self._weighted[:, :, None] * centroids.weights[:, None]).flatten(1)

    def derivatives(self, effects: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient and the negative Hessian."""
        rates = self.centroids.logits(effects).clamp_(-25, 25).sigmoid_()
        curvature = ((rates * (1 - rates)) @ self._pairs).unflatten(1, (effects.shape[1], -1))
        return sums - rates @ self._weighted, curvature

    def broad_fit(self, sums: Tensor) -> Tensor:
        """Return the mode under a standard normal prior around each peak's own level, by Newton steps."""
        sizes, depths = self.centroids.sizes, self.centroids.log_depths.exp()
        frequencies = (sums[:, -1].clamp(min=0) + 0.5) / (sizes.sum() + 1)
        start = torch.zeros_like(sums)
        start[:, -1] = frequencies.logit() - (sizes @ depths / sizes.sum()).log()
        effects, precision = start.clone(), torch.eye(sums.shape[1])
        for _ in range(4):
            gradient, curvature = self.derivatives(effects, sums)
            effects += _capped(_solve(curvature + precision, gradient - (effects - start) @ precision)[0])
        return effects


class _Peaks:
    """Some peaks, and the present estimate of their z, around which the likelihood is taken as Gaussian."""

    def __init__(self, likelihood: PeakLikelihood, sums: Tensor, predicted: Tensor) -> None:
        self.likelihood, self.sums, self.predicted = likelihood, sums, predicted
        self.effects = likelihood.broad_fit(sums)

    def update(self, residuals: Mixture, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Move to the posterior means. Return, by component: responsibilities, means and Cholesky factors."""
        gradient, curvature = self.likelihood.derivatives(self.effects, self.sums)
        # A dimension that the cells do not use has no variance.
        covariances = residuals.covariances + 1e-3 * torch.eye(gradient.shape[1])
        precisions = torch.linalg.inv(covariances.double()).float()
        offsets = residuals.means[:, None] + slopes * self.predicted - self.effects
        pulls = offsets @ precisions
        steps, factors = _solve(curvature + precisions[:, None], gradient + pulls)
        fit = ((gradient + pulls) * steps - pulls * offsets).sum(2) / 2
        volume = factors.diagonal(dim1=2, dim2=3).log().sum(2) + covariances.logdet()[:, None] / 2
        responsibilities = (residuals.log_shares[:, None] + fit - volume).softmax(0)
        means = self.effects + steps
        self.effects = self.effects + _capped((responsibilities[..., None] * steps).sum(0))
        return responsibilities, means, factors

    def slopes(self, responsibilities: Tensor, means: Tensor) -> Tensor:
        """Return how far each component's z follows the prediction, in each dimension."""
        shares = torch.nn.functional.normalize(responsibilities, p=1)[..., None]
        centred = self.predicted - (shares * self.predicted).sum(1, keepdim=True)
        covariance, variance = ((shares * centred * each).sum(1, keepdim=True) for each in (means, centred))
        return covariance / (variance + 1e-3)


class PeakPrior:
    """A peak's z is `slopes` times the encoder's prediction, plus a residual from a Gaussian mixture.

    It is learned from the first peaks, which must be in random order. `predicted` is the encoder's z less its
    mean, and 0 for a peak without sequence.
    """

    def __init__(self, centroids: Centroids, sums: Tensor, predicted: Tensor, seed: int) -> None:
        peaks = _Peaks(PeakLikelihood(centroids), sums[:PRIOR_PEAKS], predicted[:PRIOR_PEAKS])
        self.slopes = peaks.slopes(torch.ones(1, len(peaks.sums)), peaks.effects)

        def expectation(residuals: Mixture) -> Iterator[Posterior]:
            responsibilities, means, factors = peaks.update(residuals, self.slopes)
            self.slopes = peaks.slopes(responsibilities, means)
            yield Posterior(
                responsibilities,
                means - self.slopes * peaks.predicted,
                _covariance_sums(responsibilities, factors),
            )

        start = peaks.effects - self.slopes[0] * peaks.predicted
        self.residuals = fit_mixture(start, _N_COMPONENTS, expectation, torch.Generator().manual_seed(seed))

    def posterior_means(self, centroids: Centroids, sums: Tensor, predicted: Tensor) -> Tensor:
        """Return each peak's z."""
        likelihood = PeakLikelihood(centroids)

        def fitted(block: Tensor) -> Tensor:
            peaks = _Peaks(likelihood, sums[block], predicted[block])
            for _ in range(2):
                peaks.update(self.residuals, self.slopes)
            return peaks.effects

        return torch.cat(map_threads(fitted, torch.arange(len(sums)).split(BLOCK_POINTS)))


def fit_batch_offsets(centroids: Centroids, effects: Tensor, batch_totals: Tensor) -> Tensor:
    """Return batches x peaks: shrunken logit offsets for what the cells' embeddings do not explain."""
    parts = [
        centroids.logits(block).sigmoid_() @ centroids.batch_sizes.T for block in effects.split(BLOCK_POINTS)
    ]
    return ((batch_totals + BATCH_PRIOR_CELLS) / (torch.cat(parts).T + BATCH_PRIOR_CELLS)).log()


def _covariance_sums(responsibilities: Tensor, factors: Tensor) -> Tensor:
    # Most peaks belong to a few components, so the others' matrices are not inverted.
    components, peaks = (responsibilities > 0.01).nonzero().unbind(1)
    weighted = (
        torch.cholesky_inverse(factors[components, peaks]) * responsibilities[components, peaks, None, None]
    )
    return torch.zeros_like(factors[:, 0]).index_add_(0, components, weighted)


def _solve(matrices: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    # With very many cells the curvature dwarfs the prior, and rounding alone could make it indefinite.
    matrices.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-5)
    factors = torch.linalg.cholesky(matrices)
    return torch.cholesky_solve(vectors[..., None], factors)[..., 0], factors


def _capped(steps: Tensor) -> Tensor:
    return steps / (steps.norm(dim=1, keepdim=True) / _LONGEST_STEP).clamp(min=1)
