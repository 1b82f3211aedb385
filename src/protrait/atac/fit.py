"""The stages of fitting PROTRAIT.

Everything that is scored is first fitted without the held-out entries and peaks. The cells and peaks
that the model keeps are then fitted again on all the counts, along the same axes.
"""

import zlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from protrait.atac.cells.centroids import Centroids
from protrait.atac.cells.fit import fit_embedding
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.build import build_encoder
from protrait.atac.encoder.fit import fit_encoder
from protrait.atac.encoder.plan import encode_peaks
from protrait.atac.held_out import METRICS, HeldOutEntries, scrambled
from protrait.atac.interfaces import CellWeights
from protrait.atac.module import AccessibilityModule
from protrait.atac.open_peaks import OpenPeaks
from protrait.atac.peaks.effects import PRIOR_PEAKS, PeakPrior, fit_batch_offsets
from protrait.atac.peaks.windows import Sequences
from protrait.data.counts import CountMatrix
from protrait.engine.plan import TrainingPlan
from protrait.engine.run import Runner, seeded
from protrait.stats.held_out import Score

# Zeros are denoised at the depth at which a typical cell would show this share of the peaks.
# At a real cell's depth, nearly every probability would look like 0 beside the observed 1s.
_REFERENCE_SHARE = 0.15


class Fit:
    """One run of training on one matrix: the cells from their counts, then the encoder, then the peaks.

    `peak_keys` are hashes of the peaks' names. All that is random follows them and the cells' fingerprints,
    so the order of the data does not matter.
    """

    def __init__(
        self,
        module: AccessibilityModule,
        counts: CountMatrix,
        sequences: Sequences | None,
        peak_keys: np.ndarray,
        *,
        config: ProtraitConfig,
        seed: int,
    ) -> None:
        self.module, self.sequences, self.config, self.seed = module.cpu(), sequences, config, seed
        self.matrix, self.earlier_cells = OpenPeaks(counts), None
        if len(module.training_cells):
            peak_keys = module.peak_keys.numpy()
            self.earlier_cells = CellWeights.joined(map(module.cell_embedding(), counts.chunks()))
        self.peak_keys, self.cell_keys = peak_keys, self.matrix.fingerprints(peak_keys)
        shuffled_cells, shuffled_peaks = scrambled(self.cell_keys, seed), scrambled(peak_keys, seed)
        self.cell_order = torch.from_numpy(np.argsort(shuffled_cells))
        self.peak_order = torch.from_numpy(np.argsort(shuffled_peaks))
        self.held_out = HeldOutEntries.choose(self.matrix, self.cell_order, shuffled_cells, shuffled_peaks)
        self.seen = self.held_out.hidden_from(self.matrix)
        self.fitted_peaks = torch.ones(counts.shape[1])
        if sequences is not None:
            self.fitted_peaks[sequences.validation] = 0
        self.scored_peaks = self.peak_order[self.fitted_peaks[self.peak_order] > 0][:PRIOR_PEAKS]

    def train(self, max_epochs: int | None, runner: Runner) -> None:
        """Fill the module, or continue from what it holds."""
        checksum = zlib.crc32(np.sort(self.cell_keys).tobytes())
        self._train(max_epochs, lambda plan: runner(plan, checksum))

    def _train(self, max_epochs: int | None, run: Callable[[TrainingPlan], None]) -> None:
        module, sequences, order, seed = self.module, self.sequences, self.cell_order, self.seed
        like = None if self.earlier_cells is None else self.earlier_cells.w
        seen = fit_embedding(
            self.seen, self.fitted_peaks, order, n_latent=self.config.n_latent, seed=seed, like=like
        )
        n_latent = seen.cells.w.shape[1]
        predicted = prior_means = torch.zeros_like(seen.peak_sums)
        if sequences is not None:
            with seeded(seed):
                module.encoder = module.encoder or build_encoder(self.config, n_latent)
            if len(sequences.training):
                fit_encoder(
                    module.encoder,
                    sequences,
                    seen.centroids,
                    seen.peak_sums,
                    config=self.config,
                    is_new=like is None,
                    max_epochs=max_epochs,
                    seed=seed,
                    run=run,
                )
            predicted, present = self._predicted(n_latent), torch.tensor(sequences.present)
            prior_means = (predicted - predicted[present].mean(0)) * present[:, None]

        peaks = self.scored_peaks
        scored = seen.centroids, seen.peak_sums[peaks], prior_means[peaks]
        prior = PeakPrior(*scored, seed)
        effects = prior.posterior_means(*scored)
        self._score(seen.cells, predicted, effects, seen.peak_sums[:, -1])
        every_peak = torch.ones_like(self.fitted_peaks)
        final = fit_embedding(
            self.matrix, every_peak, order, n_latent=n_latent, seed=seed, start=seen, like=seen.cells.w
        )
        effects = prior.posterior_means(final.centroids, final.peak_sums, prior_means)
        module.embedder = final.embedder
        self._keep(final.cells, final.centroids, effects)

    def _predicted(self, n_latent: int) -> Tensor:
        """Return z from sequence alone, and 0 for peaks without sequence."""
        assert self.sequences is not None
        predicted = torch.zeros(self.matrix.shape[1], n_latent + 1)
        peaks = torch.from_numpy(np.flatnonzero(self.sequences.present))
        predicted[peaks] = encode_peaks(self.module.encoder, self.sequences.windows, peaks).cpu()
        return predicted

    def _score(self, cells: CellWeights, predicted: Tensor, effects: Tensor, totals: Tensor) -> None:
        """Score all peaks' `predicted` z, and the `effects` of the scored peaks."""
        peaks = self.scored_peaks
        frequencies = (totals[peaks].clamp(min=0) + 0.5) / (len(cells) + 1)
        scores = {"denoising_bits": self.held_out.denoising_score(cells, peaks.numpy(), effects, frequencies)}
        if self.sequences is not None:
            validation = self.sequences.validation
            scores |= self.held_out.sequence_scores(cells, validation, predicted[validation])
        self.module.scores = torch.tensor([scores.get(metric, Score()) for metric in METRICS])

    def _keep(self, cells: CellWeights, centroids: Centroids, effects: Tensor) -> None:
        module = self.module
        module.w, module.b, module.peak_effects = cells.w, cells.b, effects
        module.cell_keys, module.peak_keys = torch.tensor(self.cell_keys), torch.tensor(self.peak_keys)
        if self.matrix.design.n_batches > 1:
            module.batch_offsets = fit_batch_offsets(centroids, effects, self.matrix.batch_totals())
        typical = centroids.logits(effects[self.peak_order[:1024]]) - centroids.log_depths
        reference = cells.b.median()
        for _ in range(8):
            share = (typical + reference).sigmoid().mean(0) @ centroids.sizes / len(cells)
            reference = reference + (_REFERENCE_SHARE / share).log()
        module.reference_log_depth = torch.maximum(reference, cells.b.median())
