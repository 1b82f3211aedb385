"""EM for a Gaussian mixture behind points that are seen only through noise (extreme deconvolution)."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from protrait.stats.kmeans import kmeans

# With half as many, PROTRAIT's denoising loses 0.003 bits.
_N_ROUNDS = 12
# Few enough that components x points x dimensions stays in the cache, which is four times faster.
BLOCK_POINTS = 512


class Mixture(NamedTuple):
    """Each component's log share, mean and covariance."""

    log_shares: Tensor
    means: Tensor
    covariances: Tensor


class Posterior(NamedTuple):
    """What the noisy points say of the true ones, under each component.

    `responsibilities` is components x points, and `means` has the dimensions as a third axis.
    `covariance_sums` adds up each component's posterior covariances, weighted by the responsibilities.
    """

    responsibilities: Tensor
    means: Tensor
    covariance_sums: Tensor

    def moments(self) -> list[Tensor]:
        """Return each component's expected size, sum and sum of squares."""
        weighted = self.means * self.responsibilities[..., None]
        squares = weighted.mT @ self.means + self.covariance_sums
        return [moment.double() for moment in (self.responsibilities.sum(1), weighted.sum(1), squares)]


def fit_mixture(
    points: Tensor,
    n_components: int,
    expectation: Callable[[Mixture], Iterable[Posterior]],
    generator: torch.Generator,
) -> Mixture:
    """Start from clusters of rough `points`. `expectation` knows their noise, and may work in blocks."""
    members = torch.nn.functional.one_hot(kmeans(points, n_components, generator)).T.float()
    # EM narrows a component far sooner than it widens one, so each starts with the spread of all.
    spread = members.sum(1)[:, None, None] * points.var(0, correction=0).diag()
    mixture = _maximised([Posterior(members, points.expand(len(members), -1, -1), spread)])
    for _ in range(_N_ROUNDS):
        mixture = _maximised(expectation(mixture))
    return mixture


def _maximised(blocks: Iterable[Posterior]) -> Mixture:
    sizes, sums, squares = (
        torch.stack(each).sum(0) for each in zip(*map(Posterior.moments, blocks), strict=True)
    )
    sizes, n_dimensions = sizes + 1e-3, sums.shape[1]
    means = sums / sizes[:, None]
    scatter = squares - means[:, :, None] * sums[:, None]
    # A component with fewer points than dimensions borrows most of its covariance from all.
    covariances = (scatter + n_dimensions * scatter.sum(0) / sizes.sum()) / (sizes + n_dimensions)[
        :, None, None
    ]
    return Mixture((sizes / sizes.sum()).log().float(), means.float(), covariances.float())
