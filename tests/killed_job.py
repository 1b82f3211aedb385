"""Does one job, and gets SIGKILL on the way. `test_kills.py` supplies `job`, `folder` and `when`."""

import itertools
import os
import signal
import sys

from lightning.pytorch.callbacks import LambdaCallback

import protrait as pt
from protrait.cli.main import main
from protrait.cli.pipelines.folder import ResultFolder


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_change(number, ending=""):
    """Die just before the given rename or removal, of those whose path has this ending."""
    changes = itertools.count()

    def hook(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.rmdir") and str(arguments[0]).endswith(ending)
        if is_change and next(changes) == number:
            die()

    sys.addaudithook(hook)


def train(folder, when):
    name, moment = when
    kind, adata = getattr(pt, name), pt.read(folder / "counts.h5ad")
    kind.setup_anndata(adata)
    if moment == "while writing":
        die_at_change(2, ".ckpt")
    in_epoch = LambdaCallback(on_train_batch_end=lambda trainer, *_: trainer.current_epoch == 2 and die())
    kind(adata).train(
        5,
        checkpoint_dir=folder / "checkpoints",
        callbacks=in_epoch if moment == "in an epoch" else None,
        enable_progress_bar=False,
    )


def save(folder, when):
    model = pt.DGAN.load(folder / "new_model")
    die_at_change(when)
    model.save(folder / "model", overwrite=True)


def denoise(folder, when):
    model = pt.DGAN.load(folder / "new_model", pt.read(folder / "counts.h5ad"))
    die_at_change(*when)
    model.get_denoised(out=folder / "out" / "denoised.zarr", overwrite=True)


def publish(folder, when):
    results, names, text = ResultFolder(folder, "rna", overwrite=True), *when[1:]
    with results.drafting({}) as draft:
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)
        die_at_change(when[0])


def command(folder, when):
    die_at_change(1, "rna.h5ad")
    main(when)


globals()[job](folder, when)  # noqa: F821
