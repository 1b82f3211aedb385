"""Finds the weights of cells that are handed to a trained PROTRAIT."""

import numpy as np
import torch

from protrait.atac.module import AccessibilityModule
from protrait.atac.open_peaks import fingerprints, sum_open
from protrait.data.counts import Chunk


class CellPlacer:
    """Looks up training cells by their fingerprints, and projects all others."""

    def __init__(self, module: AccessibilityModule) -> None:
        self.module, self.peak_keys = module, module.peak_keys.cpu().numpy()
        self.keys, self.rows = np.unique(module.cell_keys.cpu().numpy(), return_index=True)

    def __call__(self, chunk: Chunk) -> torch.Tensor:
        """Return `[w, b]` for each cell."""
        module, counts = self.module, chunk.counts
        keys = fingerprints(counts.indptr, counts.indices, chunk.design.batches, self.peak_keys)
        nearest = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        cells = module.cells[self.rows[nearest]]
        if len(new := np.flatnonzero(self.keys[nearest] != keys)):
            if not module.embedder.per_peak.numel():
                raise ValueError(
                    f"{len(new):,} cells were not in training, and the paper's method learns weights for "
                    "each training cell only. Use the default preset to place new cells."
                )
            sums = sum_open(counts[new].indptr, counts[new].indices, module.embedder.per_peak)
            cells[new] = module.embedder(sums, torch.from_numpy(chunk.design.batches[new]).to(module.device))
        return cells
