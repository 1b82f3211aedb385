"""Sets molecules or entries aside, and scores predictions on them."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from protrait.io.counts import Chunk
from protrait.nn.gene_inputs import cell_depths
from protrait.train.cell_sample import gene_shares, take

# UMI counts come to between 1 and 1.5 by the estimate below.
_AMPLIFIED_FROM = 1.75
_MIN_GENES = 10
_CELLS_INSPECTED = 2000


@dataclass(frozen=True)
class HeldOut:
    """Counts that the model never sees. `entries` marks the hidden entries, zeros too, if whole ones were."""

    counts: sparse.csr_matrix
    entries: sparse.csr_matrix | None

    def __getitem__(self, key: object) -> "HeldOut":
        return HeldOut(self.counts[key], None if self.entries is None else self.entries[key])


def reads_per_molecule(cells: Chunk) -> float:
    """Estimate how many counts one molecule gave: 1 for UMIs, more for amplified reads.

    Amplification raises a gene's mean above what its zeros imply, and its variance above its mean.
    Biology does both too, but not for nearly all genes, so the lowest quantiles are used.
    """
    cells = take(cells, slice(None, None, len(cells.batches) // _CELLS_INSPECTED + 1))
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
    columns, values = [], []
    for row, share in enumerate(shares):
        own = slice(counts.indptr[row], counts.indptr[row + 1] if share else counts.indptr[row])
        genes, seen = counts.indices[own].astype(np.int32), counts.data[own]
        rng = np.random.default_rng([seed, zlib.crc32(seen.tobytes(), zlib.crc32(genes.tobytes()))])
        if entries:
            genes = np.arange(counts.shape[1] if share else 0, dtype=np.int32)
            drawn = rng.random(len(genes)) < share
        else:
            drawn = rng.binomial(seen.astype(np.int64), share).astype(np.float32)
        columns.append(genes[drawn > 0])
        values.append(drawn[drawn > 0])
    starts = np.cumsum([0, *map(len, columns)])
    held = sparse.csr_matrix((np.concatenate(values), np.concatenate(columns), starts), counts.shape)
    if not entries:
        return replace(cells, counts=counts - held), HeldOut(held, None)
    hidden, missing = (held, held) if cells.missing is None else (held > cells.missing, held + cells.missing)
    held = counts.multiply(hidden).tocsr()
    return replace(cells, counts=counts - held, missing=missing), HeldOut(held, hidden)


def log_likelihoods(predicted: Tensor, held: Tensor, scored: Tensor | None, means: Tensor) -> Tensor:
    """Return each entry's log likelihood ratio against the gene `means`, in bits; genes are rows.

    A cell's entries add up to its multinomial ratio. Only the `scored` entries count.
    """
    means = means[:, None] if scored is None else means[:, None] * scored
    means = means / means.sum(dim=0).clamp(min=1e-30)
    predicted = predicted if scored is None else predicted * scored
    # One predicted zero must not decide the score.
    shares = (predicted / predicted.sum(dim=0).clamp(min=1e-30)).lerp_(means, 1e-3)
    gains = (means - shares).mul_(held.sum(dim=0))
    return gains.addcmul_(held, shares.add_(1e-30).div_(means + 1e-30).log_()).div_(np.log(2))


def scored_entries(cells: Chunk, held: HeldOut, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """Return the held-out counts and where they could have fallen, both genes x cells."""
    scored = None
    if held.entries is not None:
        scored = torch.from_numpy(held.entries.T.toarray(order="C")).to(device)
    elif cells.missing is not None:
        scored = ~torch.from_numpy(cells.missing.T.toarray(order="C")).to(device)
    return torch.from_numpy(held.counts.T.toarray(order="C")).to(device), scored
