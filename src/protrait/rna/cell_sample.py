"""Picks the cells that DGAN trains on, so that its cost ignores the size and order of the file."""

import numpy as np
from scipy import sparse

from protrait.data.counts import Chunk, CountMatrix
from protrait.rna.vae.inputs import cell_depths

# This part of a full sample is reserved for the most unusual cells.
_UNUSUAL_SHARE = 0.2
_CELLS_PER_BATCH = 50
# Deep cells say more each, so a sample takes fewer of them, and its memory stays bounded.
_MAX_ENTRIES, _ENTRIES_PER_CELL, _PLACES_INSPECTED = 50_000_000, 2500, 20
# A count is a burst when it lies this many nats above its gene's Poisson mean.
_BURST_NATS = 9.0
_RAREST_POPULATION = 1e-3
# With fewer cells in a block, the work for each gene would outweigh that for each entry.
_FEWEST_ROWS = 64


def sample_cells(counts: CountMatrix, allowed: np.ndarray, max_cells: int, rng: np.random.Generator) -> Chunk:
    """Return the `allowed` cells that have counts or, if they are too many, a sample that keeps rare kinds.

    It takes one sequential pass over the matrix, or three for a sample.
    """
    starts = np.linspace(0, counts.shape[0] - 1, _PLACES_INSPECTED, dtype=int).tolist()
    entries = np.concatenate([counts.read(start, start + 25).counts.getnnz(axis=1) for start in starts])
    affordable = max(_MAX_ENTRIES, _ENTRIES_PER_CELL * max_cells) / max(entries.mean(), 1)
    max_cells = min(max_cells, int(affordable))
    if len(allowed) <= max_cells:
        return _gather(counts, allowed)
    n_unusual = int(_UNUSUAL_SHARE * max_cells)
    common = _from_every_batch(rng.permutation(allowed), counts.design.batches, max_cells - n_unusual)
    sample = _gather(counts, common)
    if not sample.counts.nnz:
        return sample
    shares = gene_shares(sample)
    burst_rates = _bursts(sample, shares).mean(axis=0).A1
    weights = 1 / (burst_rates + _RAREST_POPULATION)
    novelty = np.concatenate([_bursts(chunk, shares) @ weights for chunk in counts.chunks()])
    others = rng.permutation(np.setdiff1d(allowed, common))
    unusual = others[np.argsort(-novelty[others], kind="stable")[:n_unusual]]
    return Chunk.joined([sample, _gather(counts, unusual)])


def gene_shares(cells: Chunk) -> np.ndarray:
    """Return each gene's share of all molecules, allowing for missing entries. None is quite 0."""
    totals = cells.counts.T @ np.ones(len(cells), np.float32) + np.float32(1e-3)
    shares = totals / totals.sum()
    for _ in range(0 if cells.missing is None else 3):
        depth = cell_depths(cells, shares)
        shares = totals / np.maximum(depth.sum() - cells.missing.T @ depth, depth.mean())  # type: ignore[union-attr]
        shares /= shares.sum()
    return shares


def row_blocks(cells: Chunk, n_values: int = 2**20) -> list[slice]:
    """Return slices of cells that hold about `n_values` entries when dense."""
    n_cells, n_genes = cells.counts.shape
    step = max(n_values // n_genes, _FEWEST_ROWS)
    return [slice(start, start + step) for start in range(0, n_cells, step)]


def _from_every_batch(shuffled: np.ndarray, batches: np.ndarray, n_cells: int) -> np.ndarray:
    order = np.argsort(batches[shuffled], kind="stable")
    by_batch = batches[shuffled][order]
    place_in_batch = np.empty(len(shuffled), np.int64)
    place_in_batch[order] = np.arange(len(shuffled)) - np.searchsorted(by_batch, by_batch)
    return shuffled[np.argsort(np.minimum(place_in_batch, _CELLS_PER_BATCH), kind="stable")[:n_cells]]


def _bursts(cells: Chunk, shares: np.ndarray) -> sparse.csr_matrix:
    """Mark the counts that are far above their gene's mean. A rare type's markers are such bursts."""
    counts = cells.counts
    repeated = np.flatnonzero(counts.data > 1)
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(np.searchsorted(repeated, counts.indptr)))
    genes, seen = counts.indices[repeated], counts.data[repeated]
    mean = cell_depths(cells, shares)[rows] * shares[genes]
    burst = (seen > mean) & (seen * np.log(seen / mean) - seen + mean > _BURST_NATS)
    return sparse.csr_matrix((np.ones(burst.sum()), (rows[burst], genes[burst])), counts.shape)


def _gather(counts: CountMatrix, rows: np.ndarray) -> Chunk:
    wanted = np.zeros(counts.shape[0], bool)
    wanted[rows] = True
    return Chunk.joined(
        [chunk[wanted[chunk.rows] & (np.diff(chunk.counts.indptr) > 0)] for chunk in counts.chunks()]
    )
