"""The stages of fitting PROTRAIT around the encoder's training.

Everything that is scored is first fitted without the held-out entries and peaks. The cells and peaks
that the model keeps are then fitted again on all the counts, along the same axes.
"""

from dataclasses import astuple, dataclass

import numpy as np
import torch
from scipy import sparse
from torch import nn

from protrait.atac.cells.centroids import Centroids, with_level
from protrait.atac.cells.fit import Embedding, fit_embedding
from protrait.atac.encoder.direct_path import calibrate_level
from protrait.atac.encoder.plan import encode_peaks
from protrait.atac.held_out import METRICS, HeldOut, Score, scrambled
from protrait.atac.module import AccessibilityModule
from protrait.atac.open_peaks import OpenPeaks
from protrait.atac.peaks.effects import fit_batch_offsets, fit_peak_effects
from protrait.atac.peaks.windows import PeakWindows

_MOST_SCORED_PEAKS = 8192
_HEAD_SCALE = 0.05
# Zeros are denoised at the depth at which a typical cell would show this share of the peaks.
_REFERENCE_SHARE = 0.15


@dataclass(frozen=True)
class Sequences:
    """All peaks' windows, and which peaks have sequence, train the encoder and validate it."""

    windows: PeakWindows
    present: np.ndarray
    training: np.ndarray
    validation: np.ndarray


class Fit:
    """One run of training on one matrix."""

    def __init__(
        self,
        matrix: OpenPeaks,
        sequences: Sequences | None,
        peak_keys: np.ndarray,
        *,
        n_batches: int,
        seed: int,
    ) -> None:
        self.matrix, self.sequences, self.n_batches, self.seed = matrix, sequences, n_batches, seed
        self.peak_keys, self.cell_keys = peak_keys, matrix.fingerprints(peak_keys)
        shuffled_cells, shuffled_peaks = scrambled(self.cell_keys, seed), scrambled(peak_keys, seed)
        self.cell_order = torch.from_numpy(np.argsort(shuffled_cells))
        self.peak_order = torch.from_numpy(np.argsort(shuffled_peaks))
        self.held_out = HeldOut.choose(matrix, self.cell_order, shuffled_cells, shuffled_peaks)
        self.seen = self.held_out.hidden_from(matrix)
        self.fitted_peaks = torch.ones(matrix.shape[1])
        if sequences is not None:
            self.fitted_peaks[sequences.validation] = 0

    def embed_seen(self, n_latent: int | None, like: torch.Tensor | None) -> Embedding:
        """Embed the cells without anything that is held out."""
        return fit_embedding(
            self.seen,
            self.fitted_peaks,
            self.cell_order,
            n_batches=self.n_batches,
            n_latent=n_latent,
            seed=self.seed,
            like=like,
        )

    def seen_by_peak(self) -> sparse.csr_matrix:
        """Return peaks x cells without the hidden entries, in memory."""
        return self.seen.visible(np.arange(self.seen.shape[0])).T.tocsr()

    def random_head(self, n_latent: int) -> nn.Linear:
        """Return the cells' weights for joint training: small and random, with each cell's own log-odds."""
        n_cells, n_peaks = self.matrix.shape
        head = nn.Linear(n_latent, n_cells)
        n_open = self.seen.dot(self.fitted_peaks[:, None])[:, 0].clamp(min=0)
        # At the usual size, noise in directions that z never uses would outweigh all that is learned.
        head.weight.data *= _HEAD_SCALE
        head.bias.data = ((n_open + 0.5) / (n_peaks + 1)).logit()
        return head

    def finish(self, module: AccessibilityModule, seen: Embedding) -> None:
        """Score the fit, and fill the module from all the counts."""
        if module.encoder is not None and self.sequences is not None and len(self.sequences.training):
            peaks = torch.from_numpy(self.sequences.training)
            calibrate_level(module.encoder, self.sequences.windows, peaks, seen.centroids, seen.peak_sums)
        predicted = self._predicted(module)
        prior_means = self._centred(predicted)

        def denoise(peaks: torch.Tensor) -> torch.Tensor:
            order = torch.arange(len(peaks))
            return fit_peak_effects(
                seen.centroids, seen.peak_sums[peaks], prior_means[peaks], order, self.seed
            )

        peaks = self._scored_peaks()
        self._score(module, seen.cells, predicted, peaks, denoise(peaks), seen.peak_sums[:, -1])
        final = fit_embedding(
            self.matrix,
            torch.ones(self.matrix.shape[1]),
            self.cell_order,
            n_batches=self.n_batches,
            n_latent=seen.cells.shape[1] - 1,
            seed=self.seed,
            start=seen,
            like=seen.cells[:, :-1],
        )
        effects = fit_peak_effects(final.centroids, final.peak_sums, prior_means, self.peak_order, self.seed)
        module.embedder = final.embedder
        self._keep(module, final.cells, final.centroids, effects)

    def finish_joint(self, module: AccessibilityModule, head: nn.Linear) -> None:
        """Score a fit in which the cells' weights were trained with the encoder, and fill the module."""
        assert self.sequences is not None
        cells = torch.cat([head.weight, head.bias[:, None]], dim=1).detach().cpu()
        generator, batches = torch.Generator().manual_seed(self.seed), torch.from_numpy(self.matrix.batches)
        centroids = Centroids.of(cells, batches, self.n_batches, generator)
        sums = self.seen.transposed_dot(with_level(cells[:, :-1]))
        effects = self._predicted(module)
        if len(lacking := np.flatnonzero(~self.sequences.present)):
            effects[lacking] = fit_peak_effects(
                centroids, sums[lacking], effects[lacking], torch.arange(len(lacking)), self.seed
            )
        peaks = self._scored_peaks()
        self._score(module, cells, effects, peaks, effects[peaks], sums[:, -1])
        self._keep(module, cells, centroids, effects)

    def _predicted(self, module: AccessibilityModule) -> torch.Tensor:
        """Return z from sequence alone, and 0 for peaks without sequence."""
        predicted = torch.zeros(self.matrix.shape[1], module.n_latent + 1)
        if module.encoder is not None and self.sequences is not None:
            peaks = torch.from_numpy(np.flatnonzero(self.sequences.present))
            predicted[peaks] = encode_peaks(module.encoder, self.sequences.windows, peaks).cpu()
        return predicted

    def _centred(self, predicted: torch.Tensor) -> torch.Tensor:
        if self.sequences is None:
            return predicted
        present = torch.from_numpy(self.sequences.present.copy())
        return (predicted - predicted[present].mean(0)) * present[:, None]

    def _scored_peaks(self) -> torch.Tensor:
        return self.peak_order[self.fitted_peaks[self.peak_order] > 0][:_MOST_SCORED_PEAKS]

    def _score(
        self,
        module: AccessibilityModule,
        cells: torch.Tensor,
        predicted: torch.Tensor,
        peaks: torch.Tensor,
        effects: torch.Tensor,
        totals: torch.Tensor,
    ) -> None:
        frequencies = (totals[peaks].clamp(min=0) + 0.5) / (len(cells) + 1)
        scores = {"denoising_bits": self.held_out.denoising_score(cells, peaks.numpy(), effects, frequencies)}
        if self.sequences is not None:
            validation = self.sequences.validation
            scores |= self.held_out.sequence_scores(cells, validation, predicted[validation])
        module.scores = torch.tensor([astuple(scores.get(metric, Score())) for metric in METRICS])

    def _keep(
        self, module: AccessibilityModule, cells: torch.Tensor, centroids: Centroids, effects: torch.Tensor
    ) -> None:
        module.cells, module.peak_effects = cells, effects
        module.cell_keys, module.peak_keys = torch.tensor(self.cell_keys), torch.tensor(self.peak_keys)
        if self.n_batches > 1:
            module.batch_offsets = fit_batch_offsets(
                centroids, effects, self.matrix.batch_totals(self.n_batches)
            )
        typical = centroids.logits(effects[self.peak_order[:1024]]) - centroids.log_depths
        reference = cells[:, -1].median()
        for _ in range(8):
            share = (typical + reference).sigmoid().mean(0) @ centroids.sizes / len(cells)
            reference = reference + (_REFERENCE_SHARE / share).log()
        module.reference_log_depth = torch.maximum(reference, cells[:, -1].median())
