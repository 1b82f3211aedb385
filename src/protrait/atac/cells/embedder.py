"""Places any cell, seen in training or not, in the latent space."""

import torch

from protrait.atac.interfaces import CellWeights
from protrait.atac.open_peaks import sum_open
from protrait.data.counts import Chunk
from protrait.data.design import Design
from protrait.engine.fitted import FittedModule
from protrait.stats.mixture import BLOCK_POINTS


def depth_basis(n_open: torch.Tensor, design: Design, knots: torch.Tensor) -> torch.Tensor:
    """Return cells x (knots + batches): linear interpolation weights, then `n_open` in the cell's batch."""
    batches, n_batches = torch.as_tensor(design.batches, device=knots.device), design.n_batches
    below = (torch.searchsorted(knots, n_open.contiguous(), right=True) - 1).clamp(0, len(knots) - 2)
    above_share = (n_open - knots[below]) / (knots[below + 1] - knots[below])
    columns = torch.stack([below, below + 1, len(knots) + batches], dim=1)
    weights = torch.stack([1 - above_share, above_share, n_open], dim=1)
    return weights.new_zeros(len(n_open), len(knots) + n_batches).scatter_(1, columns, weights)


class CellPrior(FittedModule):
    """A Gaussian mixture of cell states, behind scores that carry each cell's own amount of noise."""

    log_shares: torch.Tensor
    means: torch.Tensor
    variances: torch.Tensor
    axes: torch.Tensor

    def __init__(self) -> None:
        super().__init__("log_shares", "means", "variances", "axes")

    def by_state(self, scores: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return, as states x cells: log joint density, posterior mean, and the share kept on each axis."""
        offsets = (scores - self.means[:, None]) @ self.axes
        total = self.variances[:, None] + noise[:, None]
        log_joint = self.log_shares[:, None] - (offsets.square() / total + total.log()).sum(2) / 2
        kept = self.variances[:, None] / total
        return log_joint, self.means[:, None] + (offsets * kept) @ self.axes.mT, kept

    def forward(self, scores: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the posterior means, and how much each follows a small change in its score."""
        means, gains = [], []
        for block, block_noise in zip(scores.split(BLOCK_POINTS), noise.split(BLOCK_POINTS), strict=True):
            log_joint, state_means, kept = self.by_state(block, block_noise)
            weights = log_joint.softmax(0)
            means.append((weights[..., None] * state_means).sum(0))
            between = (state_means - means[-1]).square().mean(2) / block_noise
            gains.append((weights * (kept.mean(2) + between)).sum(0))
        return torch.cat(means), torch.cat(gains)


class CellEmbedder(FittedModule):
    """From sums over a cell's open peaks to its embedding `w` and log depth `b`.

    `per_peak` holds each peak's loadings, its share of the noise, and whether it counts for depth.
    """

    per_peak: torch.Tensor
    knots: torch.Tensor
    knot_depths: torch.Tensor
    knot_saturation: torch.Tensor
    null_scores: torch.Tensor
    batch_shifts: torch.Tensor
    reliability: torch.Tensor
    radius: torch.Tensor
    centre: torch.Tensor
    rotation: torch.Tensor

    def __init__(self) -> None:
        super().__init__(*CellEmbedder.__annotations__)
        self.prior = CellPrior()

    def project(self, sums: torch.Tensor, design: Design) -> tuple[torch.Tensor, ...]:
        """Return scores whose mean is the same at any depth, their noise, the depth, and its useful part."""
        basis = depth_basis(sums[:, -1].round(), design, self.knots)
        depths = interpolated_depths(basis, self.knot_depths)
        shown = (basis[:, : len(self.knots)] @ self.knot_saturation).clamp(min=self.knot_saturation.min())
        scores = (sums[:, :-2] - basis @ self.null_scores) / (depths * shown)[:, None]
        # A few open peaks say little about the noise, so its expectation stands in for half.
        noise = (sums[:, -2].clamp(min=0) / depths + 1) / 2 / depths / shown
        return scores, noise, depths, depths * shown

    def to_sphere(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the embedding of posterior means, and the length that each was divided by.

        Far cells end up near a sphere, since residuals are not on a log scale; central ones stay central.
        """
        states = states * self.reliability
        lengths = (states.square().sum(1, keepdim=True) + self.radius**2).sqrt()
        return (states / lengths - self.centre) @ self.rotation, lengths[:, 0]

    def forward(self, cells: Chunk) -> CellWeights:
        """Return the weights of cells that had no part in the fit."""
        sums = sum_open(cells.counts.indptr, cells.counts.indices, self.per_peak)
        scores, noise, depths, _ = self.project(sums, cells.design)
        states, _ = self.prior(scores - self.batch_shifts[cells.design.batches], noise)
        return CellWeights(self.to_sphere(states)[0] * (sums[:, -1:] > 0.5), depths.log())


def interpolated_depths(basis: torch.Tensor, knot_depths: torch.Tensor) -> torch.Tensor:
    """Return each cell's depth; a cell with no counts gets a small one."""
    return (basis[:, : len(knot_depths)] @ knot_depths).clamp(min=knot_depths[1] / 2)
