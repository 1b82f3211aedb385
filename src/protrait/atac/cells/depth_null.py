"""The model in which cells differ only by depth and batch: `1 - exp(-depth_c * rate_p)`."""

from dataclasses import dataclass

import torch

from protrait.atac.cells.embedder import depth_basis, interpolated_depths
from protrait.atac.open_peaks import OpenPeaks
from protrait.data.design import Design

# Over depths that span 1,000-fold, neighbouring knots differ by less than a factor of 1.6.
_N_KNOTS = 16
# The null's totals then match those of the cells and the peaks within a hundredth of a count.
_N_ROUNDS = 20
# A batch's own rate for a peak counts half when this many of its cells should have the peak open.
# Unshrunken, a batch of a few cells would explain them away.
BATCH_PRIOR_CELLS = 10.0


@dataclass(frozen=True)
class DepthNull:
    """Each entry's expectation is `basis @ profiles`, so the null never has to be made dense.

    `basis` interpolates between knots of the number of open peaks, and has one more column for each batch.
    """

    knots: torch.Tensor
    knot_depths: torch.Tensor
    basis: torch.Tensor
    profiles: torch.Tensor
    frequencies: torch.Tensor
    n_open: torch.Tensor
    depths: torch.Tensor

    @staticmethod
    def n_bytes(shape: tuple[int, int], design: Design) -> int:
        """Return the memory that a fit needs: about six float32 numbers for each entry of the two factors."""
        return 6 * 4 * sum(shape) * (_N_KNOTS + design.n_batches)

    @classmethod
    def fit(cls, matrix: OpenPeaks, used: torch.Tensor) -> "DepthNull":
        """Match the cells' and the peaks' totals. Only `used` peaks count towards a cell's depth."""
        n_batches = matrix.design.n_batches
        n_open = matrix.dot(used[:, None])[:, 0].round()
        batch_totals, batches = matrix.batch_totals(), torch.from_numpy(matrix.design.batches)
        totals = batch_totals.sum(0)
        top = n_open.max().clamp(min=1).log2() + 1e-3
        knots = torch.cat(
            [torch.zeros(1), torch.logspace(n_open.min().clamp(min=1).log2(), top, _N_KNOTS, 2)]
        )
        basis = depth_basis(n_open, matrix.design, knots)
        by_batch = torch.zeros(n_batches, basis.shape[1]).index_add_(0, batches, basis)
        knot_cells = by_batch[:, : len(knots)]

        depths, rates = knots.clone(), totals / (totals @ used).clamp(min=1)
        for _ in range(_N_ROUNDS):
            rates *= totals / (knot_cells.sum(0) @ _seen(depths, rates)).clamp(min=1e-20)
            depths *= knots / (_seen(depths, rates) @ used).clamp(min=knots / 10 + 1e-20)
        profiles = _seen(depths, rates)

        expected = knot_cells @ profiles
        excess = (batch_totals - expected) * expected / (expected + BATCH_PRIOR_CELLS)
        per_open_peak = excess / by_batch[:, len(knots) :].sum(1, keepdim=True).clamp(min=1) * (n_batches > 1)
        frequencies = totals / matrix.shape[0]
        depths /= depths[1:].log().mean().exp()
        profiles = torch.cat([profiles, per_open_peak])
        return cls(knots, depths, basis, profiles, frequencies, n_open, interpolated_depths(basis, depths))

    def saturation(self, loadings: torch.Tensor) -> torch.Tensor:
        """Return, at each knot, how much of a change in rates along `loadings` shows in binary counts."""
        still_closed = (1 - self.profiles[: len(self.knots)]).clamp(min=1e-6)
        weights = loadings.square().sum(1) * -still_closed[1].log()
        shown = (still_closed @ weights).clamp(min=1e-20)
        return (shown / (self.basis[:, : len(self.knots)].mean(0) @ shown)).clamp(min=0.1)


def _seen(depths: torch.Tensor, rates: torch.Tensor) -> torch.Tensor:
    return -torch.expm1(-depths[:, None] * rates)
