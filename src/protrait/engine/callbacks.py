"""The progress bar and checkpoints."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from tqdm.auto import tqdm

from protrait.io.atomic import replacing


class StepBar(ProgressBar):
    """One bar for the whole run, on the first process only."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm | None = None
        self._enabled = True

    def disable(self) -> None:
        """Draw nothing."""
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Open the bar."""
        steps = trainer.num_training_batches
        self._bar = tqdm(
            desc="Training",
            total=steps * (trainer.max_epochs or 0),
            initial=steps * trainer.current_epoch,
            unit="step",
            # Passing False would override TQDM_DISABLE.
            **({} if self._enabled else {"disable": True}),
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Advance the bar."""
        assert self._bar is not None
        self._bar.update()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Show the latest validation loss."""
        assert self._bar is not None
        if (loss := trainer.callback_metrics.get("validation_loss")) is not None:
            self._bar.set_postfix(
                epoch=trainer.current_epoch + 1, validation_loss=f"{loss:.5g}", refresh=False
            )

    def on_train_end(self, *_: Any) -> None:
        """Close the bar where training stopped."""
        if self._bar is not None:
            self._bar.total = self._bar.n
            self._bar.close()

    def on_exception(self, *_: Any) -> None:
        """Close the bar."""
        self.on_train_end()


class SameJob(Callback):
    """Refuses a checkpoint that another model, other settings or other data wrote."""

    def __init__(self, job: str) -> None:
        self.job = job

    def state_dict(self) -> dict[str, Any]:
        """Return the job's signature."""
        return {"job": self.job}

    def check(self, path: Path) -> None:
        """Raise unless the checkpoint at `path` is this job's."""
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (pickle.UnpicklingError, RuntimeError, OSError) as error:
            raise ValueError(f"{path} is damaged, or is not protrait's. Delete it to start anew.") from error
        if saved.get("callbacks", {}).get(self.state_key) != self.state_dict():
            raise ValueError(
                f"{path} comes from other data or settings. Delete it, or use another `checkpoint_dir=`."
            )


class AtomicCheckpoints(TorchCheckpointIO):
    """A kill during a write leaves the previous checkpoint."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write the checkpoint."""
        with replacing(Path(path)) as draft:
            torch.save(checkpoint, draft)
