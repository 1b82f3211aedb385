"""Sets molecules or entries aside, and scores predictions on them."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.rna.totals import gene_shares, library_sizes, n_measured
from protrait.stats.held_out import multinomial_bits

# Well above the 1 that Poisson counts give by the estimate below, so that UMIs are not taken for reads.
_AMPLIFIED_FROM = 1.75


@dataclass(frozen=True)
class HiddenCounts:
    """Counts that the model never sees, as cells x genes.

    `entries` marks the hidden entries, zeros too, if whole ones were. `missing` ones were never measured.
    """

    counts: sparse.csr_matrix
    entries: sparse.csr_matrix | None = None
    missing: sparse.csr_matrix | None = None

    def __getitem__(self, key: object) -> "HiddenCounts":
        return HiddenCounts(*(None if part is None else part[key] for part in vars(self).values()))  # type: ignore[arg-type]

    def bits(self, predicted: Tensor, gene_means: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gain of cells x genes of predictions over the gene means, by cell and by gene."""
        if self.entries is not None:
            eligible = self.entries.toarray()
        else:
            eligible = None if self.missing is None else ~self.missing.toarray()
        return multinomial_bits(self.counts, predicted, gene_means, eligible)


def choose_holdout(holdout: str, cells: Chunk, inspected: np.ndarray) -> tuple[bool, float]:
    """Return whether to hide whole entries, and the reads per molecule of the `inspected` cells.

    Reads are never split, because one molecule's would fall on both sides.
    """
    is_fractional = bool((cells.counts.data != np.rint(cells.counts.data)).any())
    if is_fractional and holdout == "molecules":
        raise ValueError("Fractional counts cannot be split into molecules; pass `holdout='entries'`.")
    unit = 1.0 if holdout == "molecules" else reads_per_molecule(cells[inspected])
    return holdout == "entries" or is_fractional or unit > 1, unit


def reads_per_molecule(cells: Chunk) -> float:
    """Estimate how many counts one molecule gave: 1 for UMIs, more for amplified reads.

    Amplification raises a gene's mean above what its zeros imply, and its variance above its mean.
    Biology does both too, but not for nearly all genes, so the lowest quantiles are used.
    """
    counts, shares = cells.counts, gene_shares(cells)
    depth, n_observed, n_genes = library_sizes(cells, shares), n_measured(cells), len(shares)
    n_detected = counts.getnnz(axis=0)
    usable = n_detected >= 5
    sparse_genes = usable & (n_detected < 0.9 * n_observed)
    if not sparse_genes.any():
        return 1.0
    totals = np.bincount(counts.indices, counts.data, n_genes)
    squares = np.bincount(counts.indices, counts.data**2 / np.repeat(depth, np.diff(counts.indptr)), n_genes)
    variance_ratio = (squares / shares - totals)[usable] / n_observed[usable]
    implied = -n_observed[sparse_genes] * np.log1p(-n_detected[sparse_genes] / n_observed[sparse_genes])
    estimate = min(np.quantile(variance_ratio, 0.25), np.quantile(totals[sparse_genes] / implied, 0.25))
    return float(estimate) if estimate >= _AMPLIFIED_FROM else 1.0


def hold_out(cells: Chunk, shares: np.ndarray, *, entries: bool, seed: int) -> tuple[Chunk, HiddenCounts]:
    """Split off a share of each cell's molecules or, if `entries`, of its measured entries.

    A cell's own counts seed its draw, so it is split alike in any order and in any company.
    """
    counts = cells.counts
    all_genes = counts.indices.astype(np.int32, copy=False)
    columns, values, n_held = [], [], np.zeros(len(shares) + 1, np.int64)
    for row in np.flatnonzero(shares):
        own = slice(counts.indptr[row], counts.indptr[row + 1])
        rng = np.random.default_rng([seed, zlib.crc32(counts.data[own], zlib.crc32(all_genes[own]))])
        if entries:
            drawn = rng.random(counts.shape[1]) < shares[row]
        else:
            drawn = rng.binomial(counts.data[own].astype(np.int64), shares[row])
        places = drawn.nonzero()[0]
        columns.append(places if entries else all_genes[own][places])
        values.append(drawn[places])
        n_held[row + 1] = len(places)
    parts = np.concatenate(values), np.concatenate(columns), n_held.cumsum()
    held = sparse.csr_matrix(parts, counts.shape, dtype=bool if entries else np.float32)
    if not entries:
        return replace(cells, counts=counts - held), HiddenCounts(held, missing=cells.missing)
    hidden, missing = (held, held) if cells.missing is None else (held > cells.missing, held + cells.missing)
    held = counts.multiply(hidden).tocsr()
    return replace(cells, counts=counts - held, missing=missing), HiddenCounts(held, hidden)
