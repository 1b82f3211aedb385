"""The progress bar and checkpoints."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from tqdm.auto import tqdm

from protrait.io.atomic import replacing


class StepBar(ProgressBar):
    """One bar for the whole run, where Lightning's starts anew in each of many short epochs."""

    def __init__(self) -> None:
        super().__init__()
        self._bar = tqdm(disable=True)

    def disable(self) -> None:
        """Leave it to `on_train_start` to draw on the first process only."""

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        """Open the bar."""
        if trainer.is_global_zero:
            total, done = (
                trainer.num_training_batches * n for n in (trainer.max_epochs or 0, trainer.current_epoch)
            )
            self._bar = tqdm(desc="Training", total=total, initial=done, unit="step")

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """Advance the bar."""
        self._bar.update()

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        """Show the latest validation loss."""
        if (loss := trainer.callback_metrics.get("validation_loss")) is not None:
            self._bar.set_postfix(
                epoch=trainer.current_epoch + 1, validation_loss=f"{loss:.5g}", refresh=False
            )

    def on_train_end(self, *_: Any) -> None:
        """Close the bar where training stopped."""
        self._bar.total = self._bar.n
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        """Close the bar."""
        self.on_train_end()


class JobCheckpoints(TorchCheckpointIO):
    """Writes checkpoints atomically, and reads only those of the same model, settings and data."""

    def __init__(self, job: str) -> None:
        self.job = job

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write the checkpoint; a kill meanwhile leaves the previous one."""
        with replacing(Path(path)) as draft:
            torch.save({**checkpoint, "job": self.job}, draft)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Read the checkpoint, running no code from it."""
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise ValueError(f"{path} is damaged, or is not protrait's. Delete it to start anew.") from error
        if checkpoint.get("job") != self.job:
            raise ValueError(
                f"{path} comes from other data or settings. Delete it, or use another `checkpoint_dir=`."
            )
        return checkpoint
