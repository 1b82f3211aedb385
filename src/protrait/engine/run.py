"""Runs a training plan through Lightning."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from protrait.engine.callbacks import JobCheckpoints, StepBar
from protrait.engine.plan import TrainingPlan

logger = logging.getLogger(__name__)

# Trains a plan. The number is a checksum of its data, by which a checkpoint of other data is refused.
Runner = Callable[[TrainingPlan, int], None]


def run_plan(
    plan: TrainingPlan,
    *,
    accelerator: str = "auto",
    devices: Any = "auto",
    checkpoint_dir: str | Path | None = None,
    job: str = "",
    earlier_epochs: int = 0,
    **trainer_kwargs: Any,
) -> None:
    """Train, and leave the best weights in `plan.module`, on the device that trained it."""
    if accelerator == "auto":
        accelerator = "gpu" if torch.cuda.is_available() else "cpu"
    if devices == "auto":
        # Lightning would start a process on every GPU, which re-runs the user's script unasked.
        devices = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # By default torch counts emulated bfloat16, which is slower than float32.
    if accelerator in ("gpu", "cuda") and torch.cuda.is_available() and torch.cuda.is_bf16_supported(False):
        trainer_kwargs.setdefault("precision", "bf16-mixed")

    callbacks = _as_list(trainer_kwargs.pop("callbacks", None))
    plugins = _as_list(trainer_kwargs.pop("plugins", None))
    if trainer_kwargs.get("enable_progress_bar", True):
        callbacks.append(StepBar())
    if devices == 1 and not plugins and not {"num_nodes", "strategy"} & set(trainer_kwargs):
        # Lightning would take any SLURM job for one of its own, and refuse a notebook in one with --ntasks.
        plugins.append(LightningEnvironment())
    checkpoint = None
    if checkpoint_dir is not None:
        # Each call of `train` has a file of its own, so that a script with several resumes them all.
        name = f"after_{earlier_epochs}_epochs.ckpt" if earlier_epochs else "last.ckpt"
        last = Path(checkpoint_dir).expanduser() / name
        last.parent.mkdir(parents=True, exist_ok=True)
        checkpoint = last if last.exists() else None
        callbacks.append(
            ModelCheckpoint(
                last.parent, last.stem, save_on_train_epoch_end=True, enable_version_counter=False
            )
        )
        plugins.append(JobCheckpoints(job))
    settings = {
        "logger": False,
        "enable_model_summary": False,
        "enable_checkpointing": any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
        "use_distributed_sampler": False,
        "benchmark": False,
        "callbacks": callbacks,
        "plugins": plugins,
        **trainer_kwargs,
    }

    with _quiet_lightning(), _own_interrupts(), torch.random.fork_rng(devices=[]):
        trainer = Trainer(accelerator=accelerator, devices=devices, max_epochs=plan.max_epochs, **settings)
        try:
            trainer.fit(plan.train(), ckpt_path=checkpoint)
        except (KeyboardInterrupt, SystemExit) as stop:
            # Lightning turns Ctrl-C into an exit; a SIGTERM must stay one.
            if not any(isinstance(each, KeyboardInterrupt) for each in (stop, stop.__context__)):
                raise
            logger.warning("Training was interrupted; the model keeps its best weights so far.")
        finally:
            plan.restore_best()
            plan.eval()
    if plan.diverged:
        warnings.warn(
            f"The loss turned NaN or infinite in epoch {len(plan.history)}, so training stopped with "
            "the best weights from before. Lower `learning_rate`.",
            RuntimeWarning,
            stacklevel=5,
        )
    plan.module.to(trainer.strategy.root_device)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from `seed`, and leave torch's global generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def is_writer() -> bool:
    """Whether this process writes results: under DDP, only the first does."""
    distributed = torch.distributed
    return not (distributed.is_available() and distributed.is_initialized() and distributed.get_rank() > 0)


def _as_list(items: Any) -> list:
    return list(items) if isinstance(items, list | tuple) else [items] * (items is not None)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [each.level for each in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", "Checkpoint directory .* exists")
        warnings.filterwarnings("ignore", ".*LeafSpec")
        for each in loggers:
            each.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for each, level in zip(loggers, levels, strict=True):
                each.setLevel(level)


@contextmanager
def _own_interrupts() -> Iterator[None]:
    """Undo Lightning's ignoring of every Ctrl-C after the first."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
