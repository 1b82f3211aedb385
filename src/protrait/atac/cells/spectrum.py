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

# The solver may touch about this many entries in all, within these numbers of rounds.
_ENTRY_BUDGET = 2e9
_FEWEST_ROUNDS, _MOST_ROUNDS = 1, 25
_TOLERANCE = 0.03
_FLOOR_MARGIN, _HIGHEST_FLOOR = 1.05, 2.0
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

    def spectrum(
        self, start: torch.Tensor, *, extra_rounds: int = 0, most_rounds: int = _MOST_ROUNDS
    ) -> Spectrum:
        """Return as many components as `start` has columns, refined from it."""
        n_cells = self.matrix.shape[0]
        own = self._squared_row_lengths()
        frequencies = self.null.frequencies
        peak_variances = self.peak_weights[:, 0].double().square() * frequencies * (1 - frequencies)
        # Unequal noise across peaks acts like fewer peaks of equal noise.
        n_peaks = float((peak_variances.sum().square() / peak_variances.square().sum()).nan_to_num(1))
        aspect, unit = n_cells / n_peaks, max(float(own.mean()), 1e-12)
        edge = aspect + 2 * aspect**0.5

        def gram(vectors: np.ndarray) -> np.ndarray:
            block = torch.from_numpy(vectors.astype(np.float32).reshape(n_cells, -1))
            return (
                self.dot(self.transposed_dot(block)).addcmul_(own, block, value=-1).div_(unit * edge).numpy()
            )

        rounds = np.clip(
            _ENTRY_BUDGET / max(float(self.null.n_open.sum()), 1) / 2, _FEWEST_ROUNDS, most_rounds
        )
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
        reliability, unseen_scale = _spiked_model(heights.clamp(min=1.005 * edge), aspect)
        eigenvalues = (heights * unit).float().clamp(min=0)
        # Very sparse counts have a noise floor a little above the theory's: the last components show it.
        floor = float((_FLOOR_MARGIN * heights[-1]).clamp(edge, _HIGHEST_FLOOR * edge))
        return Spectrum(
            cells,
            self.transposed_dot(cells),
            eigenvalues,
            int((heights > floor).sum()),
            reliability,
            unseen_scale,
        )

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


def _spiked_model(heights: torch.Tensor, aspect: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each component's cosine with its truth, and new cells' spread over that of fitted ones."""
    excess = heights - aspect
    spikes = (excess + (excess.square() - 4 * aspect).sqrt()) / 2
    overlap = 1 - aspect / spikes.square()
    cell_overlap, peak_overlap = overlap / (1 + aspect / spikes), overlap / (1 + 1 / spikes)
    unseen_variance = 1 + spikes * peak_overlap / aspect
    fitted_variance = heights.square() / (aspect * (heights + 1))
    return cell_overlap.sqrt().float(), (unseen_variance / fitted_variance).sqrt().float()
