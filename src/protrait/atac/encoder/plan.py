"""Training plans for the sequence encoder."""

import math
from collections.abc import Iterator
from copy import deepcopy
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from protrait.atac.cells.centroids import Centroids
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.edits import in_batches
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.stem import other_strand
from protrait.atac.peaks.windows import MAX_SHIFT, PeakWindows, Sequences
from protrait.engine.plan import TrainingPlan
from protrait.engine.threads import thread_count, threaded_loss

# Limits on the wait, should training not stop by itself: 150,000 peaks get 8 epochs.
_PEAK_BUDGET, _FEWEST_EPOCHS, MOST_EPOCHS = 1_200_000, 4, 60
# At the other weights' rate, the filters learn less before training stops, and the auROC falls.
_FILTER_RATE_FACTOR = 4.0
# Without it, training on few peaks can stop after its first steps, at a slightly lower score.
_WARM_UP_STEPS = 30
# With fewer peaks each, threads mostly wait for the interpreter.
_PEAKS_PER_THREAD = 30


class PeakPlan(TrainingPlan):
    """Batches of peaks, each shifted a little and read from either strand. Subclasses give `_losses`."""

    def __init__(
        self,
        module: nn.Module,
        sequences: Sequences,
        config: ProtraitConfig,
        max_epochs: int | None,
        seed: int,
    ) -> None:
        training, validation = sequences.training, sequences.validation
        steps = math.ceil(len(training) / config.batch_size)
        super().__init__(module, steps_per_epoch=steps, patience=config.patience, seed=seed)
        self.max_epochs = max_epochs or min(max(_PEAK_BUDGET // len(training), _FEWEST_EPOCHS), MOST_EPOCHS)
        self.windows, self.config, self.training_peaks = sequences.windows, config, training
        self.validation_peaks = torch.from_numpy(validation if len(validation) else training)

    def on_fit_start(self) -> None:
        """Keep the data on the device that trains."""
        self.windows = self.windows.to(self.device)

    def batches(self, rng: np.random.Generator) -> Iterator[Any]:
        """Yield peaks and their DNA."""
        self._peaks_seen, self._started = 0, perf_counter()
        shuffled = rng.permutation(self.training_peaks)
        for step, batch in enumerate(np.array_split(shuffled, self.steps_per_epoch)):
            self._peaks_seen += len(batch)
            drawn = batch, rng.integers(-MAX_SHIFT, MAX_SHIFT + 1, len(batch))
            peaks, shifts = (torch.from_numpy(self.share(each)).to(self.device) for each in drawn)
            codes = self.windows.cut(peaks, shifts)
            yield peaks, other_strand(codes) if step % 2 else codes

    def epoch_record(self) -> dict[str, float]:
        """Return the peaks trained on, and the time that took, validation included."""
        return {"peaks_seen": self._peaks_seen, "seconds": perf_counter() - self._started}

    def _validated(self, encoder: nn.Module) -> dict[str, float]:
        z = encode_peaks(encoder, self.windows, self.validation_peaks)
        losses = in_batches(self._losses, self.config.batch_size, self.device, z, self.validation_peaks)
        return {"validation_loss": float(losses.mean())}

    def _losses(self, z: Tensor, peaks: Tensor) -> Tensor:
        """Return each peak's cross-entropy per cell."""
        raise NotImplementedError


class EncoderPlan(PeakPlan):
    """Fits the encoder to fixed cells, at a cost that ignores their number. `sums` are the `peak_sums`."""

    module: SequenceEncoder

    def __init__(self, *args: Any, centroids: Centroids, sums: Tensor) -> None:
        super().__init__(*args)
        self.centroids, self.sums = centroids, sums
        self.average = deepcopy(self.module).requires_grad_(False)
        self._first_filters = [each.detach().clone() for each in self.module.motif_filters]

    @property
    def scored_module(self) -> SequenceEncoder:
        """A running average of the weights, which needs no decay of the learning rate."""
        return self.average

    def on_fit_start(self) -> None:
        """Keep the data on the device that trains."""
        super().on_fit_start()
        # Each process embedded the cells itself, and rounding alone can flip an axis.
        centroids, sums = self.trainer.strategy.broadcast((self.centroids, self.sums))
        self.centroids, self.sums = centroids.to(self.device), sums.to(self.device)
        # Peaks open in most cells would otherwise drown out the specific ones, which are rarer.
        weights = (self.sums[:, -1].clamp(min=0) + 1).rsqrt()
        self._peak_weights = weights / weights[self.training_peaks].mean() / self.centroids.sizes.sum()
        self._averaged, self._current = (
            [value for value in module.state_dict().values() if value.is_floating_point()]
            for module in (self.average, self.module)
        )
        self._first_filters = [each.to(self.device) for each in self._first_filters]
        self._replicas = [self.module]

    def loss(self, batch: Any) -> Tensor:
        """Return the weighted cross-entropy per entry."""
        (peaks, codes), weights = batch, list(self.module.parameters())
        n_parts = max(min(thread_count(), len(peaks) // _PEAKS_PER_THREAD), 1) if peaks.is_cpu else 1
        while len(self._replicas) < n_parts:
            # The same weights, with running statistics that no other thread writes to.
            self._replicas.append(deepcopy(self.module, {id(each): each for each in weights}))

        def part_of_loss(part: int) -> Tensor:
            z = self._replicas[part](codes[part::n_parts])
            return self._losses(z, peaks[part::n_parts]).sum() / len(peaks)

        return threaded_loss(part_of_loss, n_parts, weights)

    def on_train_batch_end(self, *_: Any) -> None:
        """Pull the filters towards their start, as a prior would, and update the running average.

        Both forget in about an epoch, so the more peaks there are, the further the filters can go.
        """
        for filters, first in zip(self.module.motif_filters, self._first_filters, strict=True):
            filters.detach().lerp_(first, 1 / self.steps_per_epoch)
        span = min(max(self.global_step, 1), self.steps_per_epoch)
        torch._foreach_lerp_(self._averaged, self._current, 2 / (span + 1))

    def validate(self) -> dict[str, float]:
        """Return the loss on the validation peaks."""
        return self._validated(self.average)

    def configure_optimizers(self) -> Any:
        """Return Adam, with a faster rate for the motif filters."""
        filters, rate = self.module.motif_filters, self.config.learning_rate
        others = [each for each in self.module.parameters() if each not in set(filters)]
        groups: list[dict] = [{"params": filters, "lr": _FILTER_RATE_FACTOR * rate}, {"params": others}]
        optimizer = torch.optim.Adam(groups, lr=rate, fused=True)
        warm_up = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1)
        )
        return [optimizer], [{"scheduler": warm_up, "interval": "step"}]

    def _losses(self, z: Tensor, peaks: Tensor) -> Tensor:
        # The two terms nearly cancel, so they need full precision.
        with torch.autocast(self.device.type, enabled=False):
            closed = functional.softplus(self.centroids.logits(z.float())) @ self.centroids.sizes
            return (closed - (z * self.sums[peaks]).sum(1)) * self._peak_weights[peaks]


def encode_peaks(encoder: Any, windows: PeakWindows, peaks: Tensor) -> Tensor:
    """Return z for these peaks, from their sequence alone, cutting out a few windows at a time."""
    device = windows.starts.device
    return in_batches(lambda part: encoder.encode(windows.cut(part)), encoder.batch_size, device, peaks)
