"""Sums of sparse counts by cell and by gene, which allow for missing entries."""

import numpy as np

from protrait.data.counts import Chunk

# Dense blocks of this many values bound the memory of temporaries; smaller ones are slower.
BLOCK_VALUES = 2**20


def library_sizes(cells: Chunk, shares: np.ndarray) -> np.ndarray:
    """Return the row sums, scaled up by the usual share of each cell's missing genes. None is quite 0."""
    depth = cells.counts @ np.ones(cells.counts.shape[1], np.float32)
    if cells.missing is not None:
        depth /= np.maximum(1 - cells.missing @ shares, 0.01)
    return np.maximum(depth, 1e-6)


def gene_shares(cells: Chunk) -> np.ndarray:
    """Return each gene's share of all molecules. None is quite 0."""
    totals = cells.counts.T @ np.ones(len(cells), np.float32) + np.float32(1e-3)
    shares = totals / totals.sum()
    for _ in range(0 if cells.missing is None else 3):
        depth = library_sizes(cells, shares)
        shares = totals / np.maximum(depth.sum() - cells.missing.T @ depth, depth.mean())  # type: ignore[union-attr]
        shares /= shares.sum()
    return shares


def n_measured(cells: Chunk) -> np.ndarray:
    """Return in how many cells each gene is not missing."""
    n_missing = np.zeros(cells.counts.shape[1]) if cells.missing is None else cells.missing.getnnz(axis=0)
    return len(cells) - n_missing


def row_blocks(cells: Chunk) -> list[slice]:
    """Return slices of cells that fill a block when dense."""
    step = max(BLOCK_VALUES // cells.counts.shape[1], 1)
    return [slice(start, start + step) for start in range(0, len(cells), step)]
