"""Sets molecules or entries aside, and scores predictions on them."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.rna.cell_sample import gene_shares
from protrait.rna.vae.inputs import cell_depths, stored_entries

# UMI counts come to between 1 and 1.5 by the estimate below.
_AMPLIFIED_FROM = 1.75
_MIN_GENES = 10
_CELLS_INSPECTED = 2000
# Predictions are mixed with this much of the gene means, so that one zero cannot decide a score.
_FLOOR = 1e-3


@dataclass(frozen=True)
class HeldOut:
    """Counts that the model never sees, as cells x genes.

    `entries` marks the hidden entries, zeros too, if whole ones were. `missing` ones were never measured.
    """

    counts: sparse.csr_matrix
    entries: sparse.csr_matrix | None = None
    missing: sparse.csr_matrix | None = None

    def __getitem__(self, key: object) -> "HeldOut":
        return HeldOut(*(None if part is None else part[key] for part in vars(self).values()))  # type: ignore[arg-type]

    def bits(self, predicted: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log2 multinomial likelihood ratio against the gene `means`, by gene and by cell.

        `predicted` is genes x cells, at any depth.
        """
        genes, cells, counts = stored_entries(self.counts, predicted.device)
        n_held = counts.new_zeros(predicted.shape[1]).index_add_(0, cells, counts)

        def normalised(matrix: Tensor) -> tuple[Tensor, Tensor]:
            """Return the shares at the held-out counts, and how many counts each gene should get."""
            scales = 1 / matrix.sum(dim=0).clamp(min=1e-30)
            return matrix[genes, cells] * scales[cells], matrix @ (n_held * scales)

        if (scored := self._scored()) is None:
            base, base_totals = means[genes] / means.sum(), means * (n_held.sum() / means.sum())
        else:
            mask = torch.from_numpy(scored).to(predicted.device).T
            predicted, (base, base_totals) = predicted * mask, normalised(means[:, None] * mask)
        shares, totals = normalised(predicted)
        gains = counts * (shares.lerp(base, _FLOOR) / base).log2()
        by_gene = (base_totals - totals) * ((1 - _FLOOR) / np.log(2))
        return by_gene.index_add_(0, genes, gains), torch.zeros_like(n_held).index_add_(0, cells, gains)

    def _scored(self) -> np.ndarray | None:
        """Return where held-out counts could have fallen, unless that is everywhere."""
        if self.entries is not None:
            return self.entries.toarray()
        return None if self.missing is None else ~self.missing.toarray()


def reads_per_molecule(cells: Chunk) -> float:
    """Estimate how many counts one molecule gave: 1 for UMIs, more for amplified reads.

    Amplification raises a gene's mean above what its zeros imply, and its variance above its mean.
    Biology does both too, but not for nearly all genes, so the lowest quantiles are used.
    """
    cells = cells[:: len(cells) // _CELLS_INSPECTED + 1]
    counts, shares = cells.counts, gene_shares(cells)
    depth, n_genes = cell_depths(cells, shares), counts.shape[1]
    n_observed = np.full(n_genes, len(depth)) - (0 if cells.missing is None else cells.missing.getnnz(axis=0))
    n_detected = counts.getnnz(axis=0)
    usable = n_detected >= 5
    sparse_genes = usable & (n_detected < 0.9 * n_observed)
    if sparse_genes.sum() < _MIN_GENES:
        return 1.0
    totals = np.bincount(counts.indices, counts.data, n_genes)
    squares = np.bincount(counts.indices, counts.data**2 / np.repeat(depth, np.diff(counts.indptr)), n_genes)
    variance_ratio = (squares / shares - totals)[usable] / n_observed[usable]
    implied = -n_observed[sparse_genes] * np.log1p(-n_detected[sparse_genes] / n_observed[sparse_genes])
    estimate = min(np.quantile(variance_ratio, 0.25), np.quantile(totals[sparse_genes] / implied, 0.25))
    return float(estimate) if estimate >= _AMPLIFIED_FROM else 1.0


def hold_out(cells: Chunk, shares: np.ndarray, *, entries: bool, seed: int) -> tuple[Chunk, HeldOut]:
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
        return replace(cells, counts=counts - held), HeldOut(held, missing=cells.missing)
    hidden, missing = (held, held) if cells.missing is None else (held > cells.missing, held + cells.missing)
    held = counts.multiply(hidden).tocsr()
    return replace(cells, counts=counts - held, missing=missing), HeldOut(held, hidden)
