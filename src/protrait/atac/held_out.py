"""Entries and peaks that a fit never sees, and its scores on them beside a baseline of depth alone."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from protrait.atac.interfaces import CellWeights
from protrait.atac.open_peaks import OpenPeaks
from protrait.stats.held_out import Score, aurocs, multinomial_bits

METRICS = ("auroc_cell", "auroc_peak", "sequence_bits", "denoising_bits")

# Scores are taken on a dense matrix of these cells, so their cost ignores the size of the data.
_MOST_CELLS = 2048
# A tenth leaves the scored fit nearly as deep as the final one.
_HIDDEN_EVERY = 10


@dataclass(frozen=True)
class HeldOutEntries:
    """Some cells, all their open peaks, and the tenth of those that is hidden from the fit."""

    cells: np.ndarray
    is_open: sparse.csr_matrix
    hidden: sparse.csr_matrix

    @classmethod
    def choose(
        cls, matrix: OpenPeaks, order: torch.Tensor, cell_keys: np.ndarray, peak_keys: np.ndarray
    ) -> "HeldOutEntries":
        """Choose by hashes of the cells and peaks, so that their order in the data does not matter."""
        cells = np.sort(order[:_MOST_CELLS].numpy())
        is_open = matrix.rows(cells)
        hidden = is_open.copy()
        keys = scrambled(np.repeat(cell_keys[cells], np.diff(is_open.indptr)) ^ peak_keys[is_open.indices], 0)
        hidden.data = keys % _HIDDEN_EVERY == 0
        hidden.eliminate_zeros()
        return cls(cells, is_open, hidden)

    def hidden_from(self, matrix: OpenPeaks) -> OpenPeaks:
        """Return the matrix without the hidden entries."""
        entries = self.hidden.tocoo()
        return matrix.hiding(
            sparse.csr_matrix((entries.data, (self.cells[entries.row], entries.col)), matrix.shape)
        )

    def sequence_scores(self, cells: CellWeights, peaks: np.ndarray, predicted: Tensor) -> dict[str, Score]:
        """Score z, predicted for peaks that had no part in the fit."""
        is_open, cells = self.is_open[:, peaks].T.tocsr(), cells[self.cells]
        if not is_open.nnz:
            return {}
        logits, labels = cells.logits(predicted).T, is_open.toarray()
        # The baseline knows each peak's predicted level, but nothing of which cells differ.
        depth_alone = CellWeights(cells.w.mean(0).expand_as(cells.w), cells.b).logits(predicted).T
        bits, _ = multinomial_bits(is_open, logits.sigmoid(), depth_alone.sigmoid())
        by_depth = aurocs(labels, np.broadcast_to(cells.b.numpy(), labels.shape))
        return {
            "auroc_cell": Score.paired(aurocs(labels.T, logits.numpy().T), 0.5),
            "auroc_peak": Score.paired(aurocs(labels, logits.numpy()), by_depth),
            "sequence_bits": Score.per_count(torch.from_numpy(labels.sum(1)), bits),
        }

    def denoising_score(
        self, cells: CellWeights, peaks: np.ndarray, effects: Tensor, frequencies: Tensor
    ) -> Score:
        """Score how well hidden entries are picked out from each cell's zeros, against the peaks' means."""
        hidden = self.hidden[:, peaks]
        is_zero = ~(self.is_open[:, peaks] > hidden).toarray()
        # A zero hides an entry in proportion to its odds, whatever the cell's depth.
        odds = cells[self.cells].logits(effects).softmax(1)
        bits, _ = multinomial_bits(hidden, odds, frequencies / (1 - frequencies), is_zero)
        return Score.per_count(torch.from_numpy(np.diff(hidden.indptr)), bits)


def scrambled(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return a well-mixed 64-bit hash of each key."""
    mixed = keys.view(np.uint64) + np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
    return (mixed ^ (mixed >> np.uint64(31))).view(np.int64)
