"""PROTRAIT's whole state."""

import numpy as np
import torch
from torch import Tensor

from protrait.atac.cells.embedder import CellEmbedder
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.interfaces import CellEmbedding, CellWeights
from protrait.atac.open_peaks import fingerprints
from protrait.data.counts import Chunk
from protrait.engine.fitted import FittedModule


class AccessibilityModule(FittedModule):
    """The encoder, and all that was fitted to the counts.

    `w` and `b` are the training cells', and `cell_keys` their fingerprints, made from `peak_keys`.
    `peak_effects` holds each peak's z, residual included, and `batch_offsets` batches x peaks logit offsets.
    """

    w: Tensor
    b: Tensor
    cell_keys: Tensor
    peak_keys: Tensor
    peak_effects: Tensor
    batch_offsets: Tensor
    reference_log_depth: Tensor
    scores: Tensor

    def __init__(self, encoder: SequenceEncoder | None) -> None:
        super().__init__(*AccessibilityModule.__annotations__)
        self.encoder, self.embedder = encoder, CellEmbedder()

    @property
    def training_cells(self) -> CellWeights:
        """The weights of the cells that were last trained on, if any."""
        return CellWeights(self.w, self.b)

    def cell_embedding(self) -> CellEmbedding:
        """Return an embedding that knows training cells by their fingerprints, and projects all others.

        Projecting a training cell would count its own noise, which helped to shape the axes, as signal.
        """
        peak_keys = self.peak_keys.cpu().numpy()
        known, rows = np.unique(self.cell_keys.cpu().numpy(), return_index=True)

        def embed(cells: Chunk) -> CellWeights:
            keys = fingerprints(cells.counts.indptr, cells.counts.indices, cells.design, peak_keys)
            nearest = np.searchsorted(known, keys).clip(max=len(known) - 1)
            weights = self.training_cells[rows[nearest]]
            if len(new := np.flatnonzero(known[nearest] != keys)):
                projected = self.project(cells[new])
                weights.w[new], weights.b[new] = projected.w, projected.b
            return weights

        return embed

    def project(self, cells: Chunk) -> CellWeights:
        """Return the weights of cells that had no part in the fit."""
        return self.embedder(cells)

    def for_denoising(self, cells: CellWeights) -> CellWeights:
        """Return the cells at the depth at which their zeros are filled in."""
        return cells.at_depth(self.reference_log_depth)

    def probabilities(self, cells: CellWeights, batches: np.ndarray, peaks: np.ndarray) -> Tensor:
        """Return the chance that each of these peaks is seen open in each cell."""
        logits = cells.logits(self.peak_effects[peaks])
        if self.batch_offsets.numel():
            logits += self.batch_offsets[:, peaks][batches]
        return torch.sigmoid_(logits)
