"""The leading components of the Pearson residuals, and how much of each is signal."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, lobpcg
from threadpoolctl import threadpool_limits
from torch.nn import functional

from protrait.atac.cells.depth_null import DepthNull
from protrait.atac.open_peaks import OpenPeaks
from protrait.stats.noise_edge import NoiseEdge

# The solver reads at most about this many entries, so that its passes over a large file stay few.
_ENTRY_BUDGET = 2e9
# Components within the noise never converge, and the others have by then.
_MOST_ROUNDS = 25
# In units of the noise edge. A stricter one changes no score, and takes up to a quarter longer.
_TOLERANCE = 0.03
# Many cells' noise reaches past the theory's edge, so a component must stand this far above the last one.
# Otherwise 14,000 real cells get 32 dimensions for about 20, and take twice as long.
_FLOOR_MARGIN = 1.03
# In units of the edge. Higher up, even the last component is signal, as among very many types.
_HIGHEST_FLOOR = 2.0
# Without a typical signal for peaks of each frequency, the label score on 10x data falls by 0.02.
_N_FREQUENCY_BINS = 20


@dataclass(frozen=True)
class Components:
    """Weights on the peaks, their sums in each cell, and each component's cosine with its truth.

    A sum is the excess over the null, as it would be had the cell played no part in the fit.
    """

    loadings: torch.Tensor
    sums: torch.Tensor
    reliability: torch.Tensor

    def leading(self, n_components: int) -> "Components":
        """Return the first components, and empty ones if there are too few."""
        spare = n_components - len(self.reliability)
        return Components(*(functional.pad(values, (0, spare)) for values in vars(self).values()))

    def followed_by(self, others: "Components") -> "Components":
        """Return these components and then the others."""
        return Components(
            *(torch.cat(pair, -1) for pair in zip(vars(self).values(), vars(others).values(), strict=True))
        )


@dataclass(frozen=True)
class Spectrum:
    """Unit vectors over cells, their loadings on the peaks, and what random-matrix theory says of each."""

    cells: torch.Tensor
    peaks: torch.Tensor
    eigenvalues: torch.Tensor
    n_above_noise: int
    reliability: torch.Tensor
    unseen_scale: torch.Tensor

    def components(self, residuals: "Residuals") -> Components:
        """Return the components on the scale of the counts behind `residuals`."""
        sums = self.cells * self.eigenvalues * self.unseen_scale / residuals.cell_weights
        return Components(self.peaks * residuals.peak_weights, sums, self.reliability)


class Residuals:
    """`(matrix - null) * peak_weights / sqrt(depth)`, never made dense.

    Its Gram matrix over cells is used without the diagonal. That diagonal holds each cell's own noise,
    which varies with depth, and without it a cell is placed by the other cells' loadings alone.
    """

    def __init__(self, matrix: OpenPeaks, null: DepthNull, peak_weights: torch.Tensor) -> None:
        self.matrix, self.null = matrix, null
        self.cell_weights, self.peak_weights = null.depths.rsqrt()[:, None], peak_weights[:, None]

    def dot(self, per_peak: torch.Tensor) -> torch.Tensor:
        """Multiply from the right."""
        weighted = per_peak * self.peak_weights
        return (
            self.matrix.dot(weighted)
            .sub_(self.null.basis @ (self.null.profiles @ weighted))
            .mul_(self.cell_weights)
        )

    def transposed_dot(self, per_cell: torch.Tensor) -> torch.Tensor:
        """Multiply the transpose from the right."""
        weighted = per_cell * self.cell_weights
        expected = self.null.profiles.T @ (self.null.basis.T @ weighted)
        return (self.matrix.transposed_dot(weighted) - expected) * self.peak_weights

    def spectrum(self, start: torch.Tensor, *, extra_rounds: int = 0) -> Spectrum:
        """Return as many components as `start` has columns, refined from it."""
        n_cells, own, frequencies = self.matrix.shape[0], self._squared_row_lengths(), self.null.frequencies
        noise = NoiseEdge(
            n_cells, self.peak_weights[:, 0].double().square() * frequencies * (1 - frequencies)
        )
        # Without the diagonal, each eigenvalue is one unit lower.
        unit, edge = max(float(own.mean()), 1e-12), noise.eigenvalue - 1

        def gram(vectors: np.ndarray) -> np.ndarray:
            block = torch.from_numpy(vectors.astype(np.float32).reshape(n_cells, -1))
            return (
                self.dot(self.transposed_dot(block)).addcmul_(own, block, value=-1).div_(unit * edge).numpy()
            )

        rounds = np.clip(_ENTRY_BUDGET / max(float(self.null.n_open.sum()), 1) / 2, 1, _MOST_ROUNDS)
        operator = LinearOperator((n_cells, n_cells), matvec=gram, matmat=gram, dtype=np.float32)
        # The solver's own products are small, and its idle threads would spin on torch's cores.
        with warnings.catch_warnings(), threadpool_limits(1, "blas"):
            # Components within the noise need not converge, and small problems go to a dense solver.
            warnings.simplefilter("ignore")
            values, vectors = lobpcg(
                operator, start.numpy(), tol=_TOLERANCE, maxiter=int(rounds) + extra_rounds
            )[:2]
        order = np.argsort(-values)
        cells = torch.from_numpy(vectors[:, order].astype(np.float32))
        heights = torch.from_numpy(values[order]).double() * edge
        floor = (_FLOOR_MARGIN * heights[-1]).clamp(edge, _HIGHEST_FLOOR * edge)
        spikes = noise.spikes(heights.clamp(min=1.005 * edge) + 1)
        eigenvalues = (heights * unit).float().clamp(min=0)
        return Spectrum(cells, self.transposed_dot(cells), eigenvalues, int((heights > floor).sum()), *spikes)

    def _squared_row_lengths(self) -> torch.Tensor:
        null, squared = self.null, self.peak_weights.square()
        weighted = null.profiles.T * squared
        sums = self.matrix.dot(torch.cat([squared, weighted], dim=1))
        cross = (null.basis * (null.basis @ (null.profiles @ weighted) - 2 * sums[:, 1:])).sum(
            1, keepdim=True
        )
        return (sums[:, :1] + cross).clamp(min=0) * self.cell_weights.square()


def pearson_weights(frequencies: torch.Tensor) -> torch.Tensor:
    """Return one over each peak's standard deviation, or 0 for a peak that never varies."""
    return (frequencies * (1 - frequencies)).rsqrt().nan_to_num(0, posinf=0)


def signal_shares(loadings: torch.Tensor, frequencies: torch.Tensor, used: torch.Tensor) -> torch.Tensor:
    """Return the share of each peak's loadings that is signal, given that noise has variance 1.

    Half of the estimate is the peak's own, and half is that of peaks as common as it.
    """
    signal = loadings.square().mean(1) - 1
    edges = frequencies[used > 0].quantile(
        torch.linspace(0, 1, _N_FREQUENCY_BINS + 1)[1:-1], interpolation="lower"
    )
    bins = torch.bucketize(frequencies, edges)
    typical = torch.bincount(bins, signal * used) / torch.bincount(bins, used).clamp(min=1)
    signal = ((signal + typical[bins].clamp(min=0.02)) / 2).clamp(min=0.02)
    return signal / (1 + signal)
