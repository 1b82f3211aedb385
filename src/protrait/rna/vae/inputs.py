"""Turns sparse counts into what DGAN's encoder reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.engine.fitted import FittedModule


@dataclass(frozen=True)
class EncoderCells:
    """Dense cells x encoder genes. `observed` is `None` when no entry is missing."""

    counts: Tensor
    observed: Tensor | None
    features: Tensor
    covariates: Tensor
    depth: Tensor

    def __getitem__(self, rows: Tensor) -> "EncoderCells":
        return self._map(lambda values: values.index_select(0, rows))

    def to(self, device: torch.device) -> "EncoderCells":
        """Return the cells on `device`."""
        return self._map(lambda values: values.to(device))

    def _map(self, change: Any) -> "EncoderCells":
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

    def __init__(self, n_batches: int, *, covariates: bool) -> None:
        super().__init__("genes", "shares", "centres", "scales", "typical_depth", "reads_per_molecule")
        self.n_batches = n_batches
        self.n_covariates = 1 + n_batches * (n_batches > 1) if covariates else 0

    def forward(self, cells: Chunk) -> EncoderCells:
        """Return the encoder's view of `cells`."""
        genes, depth = self.genes.cpu().numpy(), self.depth(cells)
        batches = torch.as_tensor(cells.design.batches, device=self.device)
        counts = self.dense(cells.counts[:, genes]).div_(self.reads_per_molecule)
        features = self.scaled_logs(counts, depth, batches)
        observed = None
        if cells.missing is not None:
            observed = ~self.dense(cells.missing[:, genes])
            # As under dropout, the genes that are left speak for the missing ones.
            features.mul_(observed).div_(observed.float().mean(dim=1, keepdim=True).clamp(min=0.1))
        log_depth = (depth / self.typical_depth).log().clamp(-4, 4)
        covariates = torch.cat(
            [log_depth[:, None], torch.nn.functional.one_hot(batches, self.n_batches)], dim=1
        )
        return EncoderCells(counts, observed, features, covariates[:, : self.n_covariates], depth)

    def scaled_logs(self, counts: Tensor, depth: Tensor, batches: Tensor | None = None) -> Tensor:
        """Return the transformed counts of the encoder's genes."""
        logged = (counts * (self.typical_depth / depth)[:, None]).log1p_()
        return logged.sub_(self._centres(batches)).mul_(self.scales)

    def counts_from(self, features: Tensor, cells: Chunk) -> Tensor:
        """Undo the transforms, and return counts at each cell's depth."""
        logged = features / self.scales + self._centres(
            torch.as_tensor(cells.design.batches, device=self.device)
        )
        return logged.expm1_().clamp_(min=0).mul_((self.depth(cells) / self.typical_depth)[:, None])

    def depth(self, cells: Chunk) -> Tensor:
        """Return each cell's molecules, with an allowance for its missing entries."""
        depth = cell_depths(cells, self.shares.cpu().numpy())
        return torch.as_tensor(depth, device=self.device) / self.reads_per_molecule

    def dense(self, matrix: sparse.spmatrix) -> Tensor:
        """Return a sparse matrix as a tensor on this module's device."""
        return torch.from_numpy(matrix.toarray()).to(self.device)

    def _centres(self, batches: Tensor | None) -> Tensor:
        return self.centres if len(self.centres) == 1 else self.centres[batches]


def cell_depths(cells: Chunk, shares: np.ndarray) -> np.ndarray:
    """Return the row sums, scaled up by the usual share of each cell's missing genes.

    An empty cell gets a tiny depth, so that nothing is divided by zero.
    """
    depth = cells.counts @ np.ones(cells.counts.shape[1], np.float32)
    if cells.missing is not None:
        depth /= np.maximum(1 - cells.missing @ shares, 0.01)
    return np.maximum(depth, 1e-6)


def stored_entries(matrix: sparse.csr_matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gene, the cell and the value of each entry that a cells x genes matrix stores."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    parts = matrix.indices.astype(np.int64), rows, matrix.data.copy()
    genes, cells, values = (torch.from_numpy(part).to(device) for part in parts)
    return genes, cells, values
