"""Picks the cells that DGAN trains on, so that its cost ignores the size and order of the file."""

import numpy as np
from scipy import sparse

from protrait.data.counts import Chunk, CountMatrix
from protrait.rna.genes.models import POISSON_OUTLIER_NATS
from protrait.rna.module import DGANConfig
from protrait.rna.totals import gene_shares, library_sizes

# This part of a sample goes to the most unusual cells; a random one would hold too few of a rare type.
_UNUSUAL_SHARE = 0.2
# Deeper cells say more each, so a sample takes fewer of them, and by default holds 50 million entries.
_ENTRIES_PER_CELL = 2500
# Depth is judged at this many places, since a sorted file's first cells say little of the rest.
_PLACES_INSPECTED = 20


def sample_cells(counts: CountMatrix, allowed: np.ndarray, max_cells: int, rng: np.random.Generator) -> Chunk:
    """Return the `allowed` cells that have counts or, if they are too many, a sample that keeps rare types.

    It takes one sequential pass over the matrix, or three for a sample.
    """
    starts = np.linspace(0, counts.shape[0] - 1, _PLACES_INSPECTED, dtype=int).tolist()
    entries = np.concatenate([counts.read(start, start + 25).counts.getnnz(axis=1) for start in starts])
    affordable = _ENTRIES_PER_CELL * max(max_cells, DGANConfig.max_cells) / max(entries.mean(), 1)
    max_cells = min(max_cells, int(affordable))
    if len(allowed) <= max_cells:
        return _gather(counts, allowed)
    n_unusual = int(_UNUSUAL_SHARE * max_cells)
    common = _from_every_batch(rng.permutation(allowed), counts.design.batches, max_cells - n_unusual)
    sample = _gather(counts, common)
    if not sample.counts.nnz:
        return sample
    shares = gene_shares(sample)
    weights = 1 / (_bursts(sample, shares).getnnz(axis=0) + 1)
    novelty = np.concatenate([_bursts(chunk, shares) @ weights for chunk in counts.chunks()])
    others = rng.permutation(np.setdiff1d(allowed, common))
    unusual = others[np.argsort(-novelty[others], kind="stable")[:n_unusual]]
    return Chunk.joined([sample, _gather(counts, unusual)])


def _from_every_batch(shuffled: np.ndarray, batches: np.ndarray, n_cells: int) -> np.ndarray:
    """Take from each batch by the square root of its size, so that small ones can be fitted too."""
    by_batch = shuffled[np.argsort(batches[shuffled], kind="stable")]
    _, starts, sizes = np.unique(batches[by_batch], return_index=True, return_counts=True)
    places = np.arange(len(by_batch)) - starts.repeat(sizes)
    return by_batch[np.argsort(places / np.sqrt(sizes).repeat(sizes), kind="stable")[:n_cells]]


def _bursts(cells: Chunk, shares: np.ndarray) -> sparse.csr_matrix:
    """Mark the counts that are far above their gene's mean. A rare type's markers are such bursts."""
    counts = cells.counts
    repeated = np.flatnonzero(counts.data > 1)
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(np.searchsorted(repeated, counts.indptr)))
    genes, seen = counts.indices[repeated], counts.data[repeated]
    mean = library_sizes(cells, shares)[rows] * shares[genes]
    burst = (seen > mean) & (seen * np.log(seen / mean) - seen + mean > POISSON_OUTLIER_NATS)
    return sparse.csr_matrix((np.ones(burst.sum()), (rows[burst], genes[burst])), counts.shape)


def _gather(counts: CountMatrix, rows: np.ndarray) -> Chunk:
    wanted = np.zeros(counts.shape[0], bool)
    wanted[rows] = True
    return Chunk.joined(
        [chunk[wanted[chunk.rows] & (np.diff(chunk.counts.indptr) > 0)] for chunk in counts.chunks()]
    )
