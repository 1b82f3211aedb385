"""Training plans for the sequence encoder."""

import math
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from protrait.atac.cells.centroids import Centroids
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.stem import other_strand
from protrait.atac.peaks.sequences import Sequences
from protrait.atac.peaks.windows import MAX_SHIFT, PeakWindows
from protrait.engine.plan import TrainingPlan
from protrait.engine.threads import thread_parts, threaded_loss

# By default, training sees at most about this many peaks, within these numbers of epochs.
_PEAK_BUDGET, _FEWEST_EPOCHS, MOST_EPOCHS = 1_200_000, 4, 60
# On few peaks an epoch is too short to judge, so patience lasts at least this many steps.
_PATIENT_STEPS = 200
_WARM_UP_STEPS = 30
_FILTER_RATE_FACTOR = 4.0
_PULL_PER_EPOCH = 0.8
_WEIGHT_DECAY = 0.05
# With fewer peaks each, threads mostly wait for the interpreter.
_PEAKS_PER_THREAD = 30


class PeakPlan(TrainingPlan):
    """Batches of peaks, each shifted a little and read from either strand."""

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
        patience = max(
            config.patience, min(math.ceil(_PATIENT_STEPS * config.batch_size / len(training)), 10)
        )
        super().__init__(module, steps_per_epoch=steps, patience=patience, seed=seed)
        self.max_epochs = max_epochs or int(
            np.clip(_PEAK_BUDGET // len(training), _FEWEST_EPOCHS, MOST_EPOCHS)
        )
        self.windows, self.training_peaks, self.learning_rate = (
            sequences.windows,
            training,
            config.learning_rate,
        )
        self.validation_peaks = torch.from_numpy(validation if len(validation) else training)

    def on_fit_start(self) -> None:
        """Keep the data on the device that trains."""
        self.windows = self.windows.to(self.device)
        self.validation_peaks = self.validation_peaks.to(self.device)

    def on_train_epoch_start(self) -> None:
        """Start the epoch's clock and count."""
        super().on_train_epoch_start()
        self._started = perf_counter()

    def batches(self, rng: np.random.Generator) -> Iterator[Any]:
        """Yield peaks, their shifts, and whether to read the reverse strand."""
        self._peaks_seen = 0
        for step, peaks in enumerate(
            np.array_split(rng.permutation(self.training_peaks), self.steps_per_epoch)
        ):
            shifts = rng.integers(-MAX_SHIFT, MAX_SHIFT + 1, len(peaks))
            self._peaks_seen += len(peaks)
            yield torch.from_numpy(self.share(peaks)), torch.from_numpy(self.share(shifts)), step % 2 == 1

    def epoch_record(self) -> dict[str, float]:
        """Return the peaks trained on, and the time that took, validation included."""
        return {"peaks_seen": self._peaks_seen, "seconds": perf_counter() - self._started}

    def _codes(self, batch: Any) -> torch.Tensor:
        peaks, shifts, reverse = batch
        codes = self.windows.cut(peaks, shifts)
        return other_strand(codes) if reverse else codes


class EncoderPlan(PeakPlan):
    """Fits the encoder to fixed cells. A step costs the same for any number of them."""

    module: SequenceEncoder

    def __init__(self, *args: Any, centroids: Centroids, peak_sums: torch.Tensor, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.centroids, self.peak_sums = centroids, peak_sums
        # Peaks open in most cells would otherwise drown out the specific ones, which are rarer.
        weights = (peak_sums[:, -1].clamp(min=0) + 1).rsqrt()
        self.peak_weights = weights / weights[self.training_peaks].mean() / centroids.sizes.sum()
        self.average = deepcopy(self.module).requires_grad_(False)
        self._first_filters = [each.detach().clone() for each in self.module.motif_filters]
        self._pull_rate = min(_PULL_PER_EPOCH / self.steps_per_epoch, 0.05)

    @property
    def scored_module(self) -> SequenceEncoder:
        """A running average of the weights, which needs no decay of the learning rate."""
        return self.average

    def on_fit_start(self) -> None:
        """Keep the data on the device that trains."""
        super().on_fit_start()
        # Each process embedded the cells itself, and rounding alone can flip an axis.
        broadcast = self.trainer.strategy.broadcast
        self.centroids = broadcast(self.centroids).to(self.device)
        self.peak_sums = broadcast(self.peak_sums).to(self.device)
        self.peak_weights = broadcast(self.peak_weights).to(self.device)
        self._averaged, self._current = (
            [value for value in module.state_dict().values() if value.is_floating_point()]
            for module in (self.average, self.module)
        )
        self._first_filters = [each.to(self.device) for each in self._first_filters]
        self._readers = [self.module]

    def loss(self, batch: Any) -> torch.Tensor:
        """Return the weighted cross-entropy per entry."""
        peaks, codes, weights = batch[0], self._codes(batch), list(self.module.parameters())
        parts = thread_parts(len(peaks), most_parts=len(peaks) // _PEAKS_PER_THREAD if peaks.is_cpu else 1)
        while len(self._readers) < len(parts):
            # The same weights, with running statistics that no other thread writes to.
            self._readers.append(deepcopy(self.module, {id(each): each for each in weights}))

        def part_of_loss(reader: SequenceEncoder, part: slice) -> torch.Tensor:
            return self._cross_entropy(reader(codes[part]), peaks[part]) * len(peaks[part]) / len(peaks)

        return threaded_loss(
            [partial(part_of_loss, *each) for each in zip(self._readers, parts, strict=False)], weights
        )

    def on_train_batch_end(self, *_: Any) -> None:
        """Pull the filters towards their start, as a prior would, and update the running average."""
        for filters, first in zip(self.module.motif_filters, self._first_filters, strict=True):
            filters.detach().lerp_(first, self._pull_rate)
        n_averaged = max(min(self.steps_per_epoch / 2, self.global_step / 8), 20)
        torch._foreach_lerp_(self._averaged, self._current, 1 / n_averaged)

    def validate(self) -> dict[str, float]:
        """Return the loss on the validation peaks."""
        effects = encode_peaks(self.average, self.windows, self.validation_peaks)
        return {"validation_loss": float(self._cross_entropy(effects, self.validation_peaks))}

    def configure_optimizers(self) -> Any:
        """Return AdamW, with a faster rate for the motif filters."""
        filters = self.module.motif_filters
        others = [each for each in self.module.parameters() if each not in set(filters)]
        groups = [
            {"params": filters, "lr": _FILTER_RATE_FACTOR * self.learning_rate},
            {"params": [each for each in others if each.dim() == 1], "lr": 2 * self.learning_rate},
            {"params": [each for each in others if each.dim() > 1], "weight_decay": _WEIGHT_DECAY},
        ]
        optimizer = torch.optim.AdamW(groups, lr=self.learning_rate, weight_decay=0, fused=True)
        warm_up = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1)
        )
        return [optimizer], [{"scheduler": warm_up, "interval": "step"}]

    def _cross_entropy(self, effects: torch.Tensor, peaks: torch.Tensor) -> torch.Tensor:
        # The two terms nearly cancel, so they need full precision.
        with torch.autocast(self.device.type, enabled=False):
            effects = effects.float()
            closed = functional.softplus(self.centroids.logits(effects)) @ self.centroids.sizes
            return ((closed - (effects * self.peak_sums[peaks]).sum(1)) * self.peak_weights[peaks]).mean()


def encode_peaks(encoder: Any, windows: PeakWindows, peaks: torch.Tensor) -> torch.Tensor:
    """Return z for these peaks, from their sequence alone."""
    return torch.cat([encoder.encode(windows.cut(block)) for block in windows.blocks(peaks)])
