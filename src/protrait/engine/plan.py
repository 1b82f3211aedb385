"""A lean LightningModule that validates after each epoch, stops by itself and keeps the best weights."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import nn


class TrainingPlan(LightningModule):
    """Subclasses give `max_epochs`, `batches`, `loss`, `validate` and `configure_optimizers`.

    The history and the best weights are part of the state dict, so they follow it through
    checkpoints and back from worker processes.
    """

    max_epochs: int

    def __init__(self, module: nn.Module, *, steps_per_epoch: int, patience: int, seed: int) -> None:
        super().__init__()
        self.module = module
        self.steps_per_epoch = steps_per_epoch
        self.patience = patience
        self.seed = seed
        self.history: list[dict[str, float]] = []
        self.best_loss = math.inf
        self.best_weights: dict[str, torch.Tensor] = {}
        self.stale_epochs = 0
        self.diverged = False

    def batches(self, rng: np.random.Generator) -> Iterator[Any]:
        """Yield one epoch's `steps_per_epoch` batches, each cut to this process's `share`."""
        raise NotImplementedError

    def loss(self, batch: Any) -> torch.Tensor:
        """Return the mean loss of a batch."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        """Return `validation_loss`, and anything else that the history should record."""
        raise NotImplementedError

    def epoch_record(self) -> dict[str, float]:
        """Return what the history should record of an epoch besides its scores."""
        return {}

    @property
    def scored_module(self) -> nn.Module:
        """The module that `validate` scores, such as a running average of `module`."""
        return self.module

    def share(self, members: Any) -> Any:
        """Return this process's part of a batch, so that any number of processes takes the same steps."""
        part = members[self.global_rank :: self.trainer.world_size]
        return part if len(part) else members[:1]

    def train_dataloader(self) -> "_Epochs":
        """Return the batches; Lightning iterates over them once for each epoch."""
        return _Epochs(self)

    def on_train_start(self) -> None:
        """Score the starting weights, so that training never leaves a model worse."""
        if not self.best_weights:
            self._score()
        self._stop_if_done()

    def on_train_epoch_start(self) -> None:
        """Seed dropout and sampling from the epoch, so that a resumed run repeats an unbroken one."""
        seed = int(self.epoch_rng(1 + self.global_rank).integers(2**63))
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)
        self._loss_sum, self._n_steps = torch.zeros((), device=self.device), 0

    def training_step(self, batch: Any, _: int) -> torch.Tensor:
        """Return the loss."""
        loss = self.loss(batch)
        self._loss_sum += loss.detach()
        self._n_steps += 1
        return loss

    def on_train_epoch_end(self) -> None:
        """Validate, record and decide whether to go on."""
        train_loss = float(self.trainer.strategy.reduce(self._loss_sum / max(self._n_steps, 1)))
        scores = {"train_loss": train_loss, **self._score(), **self.epoch_record()}
        self.history.append(scores)
        self.log_dict(scores, sync_dist=True)
        self.diverged = not math.isfinite(train_loss + scores["validation_loss"])
        self._stop_if_done()

    def epoch_rng(self, stream: int = 0) -> np.random.Generator:
        """Return a generator that depends on the seed and the epoch alone."""
        return np.random.default_rng([self.seed, len(self.history), stream])

    def restore_best(self) -> None:
        """Put the best weights into `module`."""
        if self.best_weights:
            self.module.load_state_dict(self.best_weights)

    def get_extra_state(self) -> dict[str, Any]:
        """Return what a checkpoint needs besides weights and optimiser."""
        names = ("history", "best_loss", "best_weights", "stale_epochs", "diverged")
        return {name: getattr(self, name) for name in names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Take over the state of `get_extra_state`."""
        vars(self).update(state)

    def _score(self) -> dict[str, float]:
        self.eval()
        with torch.no_grad():
            scores = self.trainer.strategy.broadcast({k: float(v) for k, v in self.validate().items()})
        self.train()
        self.stale_epochs += 1
        if scores["validation_loss"] < self.best_loss:
            self.best_loss, self.stale_epochs = scores["validation_loss"], 0
            weights = self.scored_module.state_dict()
            self.best_weights = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        return scores

    def _stop_if_done(self) -> None:
        if self.diverged or self.stale_epochs >= self.patience:
            self.trainer.should_stop = True


class _Epochs:
    def __init__(self, plan: TrainingPlan) -> None:
        self.plan = plan

    def __len__(self) -> int:
        return self.plan.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        yield from self.plan.batches(self.plan.epoch_rng())
