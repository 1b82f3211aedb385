"""The paper's fit, in which the cells' weights are trained with the encoder, from a random start."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
import torch
from torch import nn

from protrait.atac.cells.centroids import Centroids
from protrait.atac.encoder.plan import MOST_EPOCHS
from protrait.atac.fit import Fit
from protrait.atac.interfaces import CellWeights
from protrait.atac.module import AccessibilityModule
from protrait.atac.paper.plan import JointPlan
from protrait.atac.peaks.effects import PeakPrior
from protrait.data.counts import Chunk
from protrait.engine.plan import TrainingPlan
from protrait.engine.run import seeded

# At torch's usual size, noise in directions that z never uses would outweigh all that is learned.
_HEAD_SCALE = 0.05


class JointModule(AccessibilityModule):
    """Knows its training cells alone, and denoises each at its own depth."""

    def project(self, cells: Chunk) -> NoReturn:
        """Refuse."""
        raise ValueError(
            f"{len(cells):,} cells were not in training, and the paper's method learns weights for "
            "each training cell only. Use the default preset to place new cells."
        )

    def for_denoising(self, cells: CellWeights) -> CellWeights:
        """Return the cells as they are."""
        return cells


class JointFit(Fit):
    """Holds out and scores as the default does."""

    def _train(self, max_epochs: int | None, run: Callable[[TrainingPlan], None]) -> None:
        encoder, sequences = self.module.encoder, self.sequences
        assert encoder is not None and sequences is not None
        head = self._head(encoder.n_latent)
        by_peak = self.seen.rows(np.arange(self.seen.shape[0])).T.tocsr()
        network = nn.Sequential(encoder, head)
        run(JointPlan(network, sequences, self.config, max_epochs or MOST_EPOCHS, self.seed, by_peak=by_peak))

        cells = CellWeights(head.weight.detach().cpu(), head.bias.detach().cpu())
        centroids = Centroids.of(cells, self.matrix.design, torch.Generator().manual_seed(self.seed))
        sums, effects = self.seen.transposed_dot(cells.with_level()), self._predicted(encoder.n_latent)
        if len(lacking := np.flatnonzero(~sequences.present)):
            counted = centroids, sums[lacking], effects[lacking]
            effects[lacking] = PeakPrior(*counted, self.seed).posterior_means(*counted)
        self._score(cells, effects, effects[self.scored_peaks], sums[:, -1])
        self._keep(cells, centroids, effects)

    def _head(self, n_latent: int) -> nn.Linear:
        """Return the cells' weights as a layer: the earlier ones, or small random ones at their depths."""
        n_cells, n_peaks = self.matrix.shape
        with seeded(self.seed):
            head = nn.Linear(n_latent, n_cells)
        n_open = self.seen.dot(self.fitted_peaks[:, None])[:, 0].clamp(min=0)
        cells = self.earlier_cells or CellWeights(
            _HEAD_SCALE * head.weight, ((n_open + 0.5) / (n_peaks + 1)).logit()
        )
        head.load_state_dict({"weight": cells.w, "bias": cells.b})
        return head
