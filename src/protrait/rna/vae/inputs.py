"""Turns sparse counts into what DGAN's encoder reads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.engine.fitted import FittedModule
from protrait.rna.totals import gene_shares, library_sizes, n_measured, row_blocks

# Added to a gene's mean or spread before dividing by it, since both can be almost 0.
_FLOOR = 0.05
# The length of a typical cell's input. At 1, the fit is worse.
_INPUT_NORM = 3.0


@dataclass(frozen=True)
class EncoderCells:
    """Dense cells x encoder genes. `observed` is `None` when no entry is missing."""

    counts: Tensor
    observed: Tensor | None
    features: Tensor
    covariates: Tensor
    depth: Tensor

    def masked(self, values: Tensor) -> Tensor:
        """Return cells x genes of values, with 0 at the missing entries."""
        return values if self.observed is None else values * self.observed

    def __getitem__(self, rows: Tensor) -> "EncoderCells":
        return self._map(lambda values: values.index_select(0, rows))

    def to(self, device: torch.device) -> "EncoderCells":
        """Return the cells on `device`."""
        return self._map(lambda values: values.to(device))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "EncoderCells":
        return EncoderCells(*(None if values is None else change(values) for values in vars(self).values()))  # type: ignore[arg-type]


class GeneInputs(FittedModule):
    """Picks the encoder's genes, normalises them to one depth, takes logs, centres and scales.

    Counts are first divided by `reads_per_molecule`, which is 1 for UMIs.
    """

    genes: Tensor
    shares: Tensor
    centres: Tensor
    scales: Tensor
    typical_depth: Tensor
    reads_per_molecule: Tensor

    def __init__(self) -> None:
        super().__init__("genes", "shares", "centres", "scales", "typical_depth", "reads_per_molecule")

    def fit(self, cells: Chunk, n_genes: int, reads_per_molecule: float) -> None:
        """Choose the genes and their scaling, on the CPU."""
        self.shares = torch.from_numpy(gene_shares(cells))
        self.reads_per_molecule = torch.tensor(reads_per_molecule)
        self.typical_depth = self.depth(cells).median()
        # Of very few counts, all may be hidden, and the encoder still needs a gene.
        detected = np.flatnonzero(cells.counts.getnnz(axis=0) >= min(cells.counts.nnz, 1))
        chosen = np.sort(detected[np.argsort(-self._variation(cells)[detected], kind="stable")[:n_genes]])
        # In random order, so that each fold gets genes of every kind.
        self.genes = torch.from_numpy(chosen)[torch.randperm(len(chosen))]
        self.centres, self.scales = self._scaling(cells)

    def forward(self, cells: Chunk) -> EncoderCells:
        """Return the encoder's view of `cells`."""
        counts, observed, depth = self.counts(cells), self._observed(cells), self.depth(cells)
        features = self.logs(counts, depth).sub_(self._centres(cells)).mul_(self.scales)
        if observed is not None:
            # As under dropout, the genes that are left speak for the missing ones.
            features.mul_(observed).div_(observed.float().mean(dim=1, keepdim=True).clamp(min=0.1))
        return EncoderCells(counts, observed, features, self._covariates(cells, depth), depth)

    def counts(self, cells: Chunk) -> Tensor:
        """Return the molecules of the encoder's genes."""
        return self.dense(cells.counts[:, self.genes.cpu().numpy()]).div_(self.reads_per_molecule)

    def depth(self, cells: Chunk) -> Tensor:
        """Return each cell's molecules, with an allowance for its missing entries."""
        depth = library_sizes(cells, self.shares.cpu().numpy())
        return torch.as_tensor(depth, device=self.device) / self.reads_per_molecule

    def logs(self, counts: Tensor, depth: Tensor) -> Tensor:
        """Return the logs of counts at the typical depth."""
        return (counts * (self.typical_depth / depth)[:, None]).log1p_()

    def dense(self, matrix: sparse.spmatrix) -> Tensor:
        """Return a sparse matrix as a tensor on this module's device."""
        return torch.from_numpy(matrix.toarray()).to(self.device)

    def _observed(self, cells: Chunk) -> Tensor | None:
        return None if cells.missing is None else ~self.dense(cells.missing[:, self.genes.cpu().numpy()])

    def _centres(self, cells: Chunk) -> Tensor:
        return self.centres[torch.as_tensor(cells.design.batches, device=self.device)]

    def _covariates(self, cells: Chunk, depth: Tensor) -> Tensor:
        log_depth = (depth / self.typical_depth).log().clamp(-4, 4)
        return torch.column_stack([log_depth, torch.as_tensor(cells.design.matrix(), device=self.device)])

    def _variation(self, cells: Chunk) -> np.ndarray:
        """Return each gene's variance within batches beyond Poisson's, relative to its mean."""
        batches, unit = cells.design.batches, float(self.reads_per_molecule)
        excess = np.zeros(len(self.shares))
        for batch in np.unique(batches):
            members = cells[batches == batch]
            shares = gene_shares(members)
            depth = library_sizes(members, shares) / unit
            for rows in row_blocks(members):
                entries = members.counts[rows].tocoo()
                seen, mean = entries.data / unit, depth[rows][entries.row] * shares[entries.col]
                # Lone counts add nothing to this factorial moment, so a gene needs repeats to rank high.
                excess += np.bincount(entries.col, seen * (seen - 1) / (mean + _FLOOR), len(excess))
            mean = shares * depth.mean()
            excess -= n_measured(members) * mean**2 / (mean + _FLOOR)
        return excess

    def _scaling(self, cells: Chunk) -> tuple[Tensor, Tensor]:
        """Centre each batch, and even out the genes' spreads half-way: full scaling would amplify noise."""
        logs, observed = self.logs(self.counts(cells), self.depth(cells)), self._observed(cells)
        members = torch.from_numpy(cells.design.indicators()).T
        sizes = members.sum(dim=1, keepdim=True) if observed is None else members @ observed.float()
        sums, n_cells = members @ logs, sizes.sum(dim=0).clamp(min=1)
        # Each batch gets one average cell more, so that a gene which it never measured has a centre.
        centres = (sums + sums.sum(dim=0) / n_cells) / (sizes + 1)
        squares = logs.square_().sum(dim=0) - (2 * centres * sums - sizes * centres.square()).sum(dim=0)
        variance = squares.clamp(min=0) / n_cells
        scales = (variance.sqrt() + _FLOOR).rsqrt()
        return centres, scales * _INPUT_NORM / (variance @ scales.square()).sqrt().clamp(min=1e-3)
