"""A real SIGKILL loses nothing that existed, and leaves nothing half-written that looks whole."""

import itertools
import multiprocessing
import runpy
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.callbacks import LambdaCallback

import protrait as pt
from protrait.cli.main import main
from protrait.cli.pipelines.folder import ResultFolder

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL"),
    pytest.mark.filterwarnings("ignore"),
]


def is_killed(job, folder, when):
    """Run a job in a child process; False if it ended before its moment came."""
    # Forked from a process that has done the imports, but has started no threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["protrait.model.dgan", "protrait.model.protrait", "torch._dynamo"])
    script = str(Path(__file__).with_name("killed_job.py"))
    child = context.Process(
        target=runpy.run_path, args=(script, {"job": job, "folder": folder, "when": when})
    )
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def fitted(kind, adata, max_epochs, seed=None, **options):
    kind.setup_anndata(adata)
    model = kind(adata, seed=seed)
    model.train(max_epochs, enable_progress_bar=False, **options)
    return model


@pytest.fixture(scope="module")
def small():
    return pt.datasets.simulated_multiome(n_cells=129, n_peaks=300, n_genes=60)


@pytest.fixture
def old_and_new(small, tmp_path):
    small["rna"].write_h5ad(tmp_path / "counts.h5ad")
    old, new = fitted(pt.DGAN, small["rna"][:100].copy(), 1), fitted(pt.DGAN, small["rna"].copy(), 1, seed=1)
    new.save(tmp_path / "new_model")
    return old, new


@pytest.mark.parametrize("moment", ["in an epoch", "while writing"])
@pytest.mark.parametrize(("name", "mod"), [("PROTRAIT", "atac"), ("DGAN", "rna")])
def test_training_resumes_as_if_unbroken(small, name, mod, moment, tmp_path):
    small[mod].write_h5ad(tmp_path / "counts.h5ad")
    assert is_killed("train", tmp_path, (name, moment))
    kind, epochs = getattr(pt, name), []
    watch = LambdaCallback(on_train_epoch_start=lambda trainer, _: epochs.append(trainer.current_epoch))
    resumed = fitted(kind, small[mod].copy(), 5, checkpoint_dir=tmp_path / "checkpoints", callbacks=watch)
    unbroken = fitted(kind, small[mod].copy(), 5)
    assert epochs == [2, 3, 4]
    for metric in "train_loss", "validation_loss":
        pd.testing.assert_frame_equal(resumed.history[metric], unbroken.history[metric], rtol=1e-5)
    np.testing.assert_allclose(resumed.get_denoised(), unbroken.get_denoised(), rtol=1e-3, atol=1e-4)


def test_a_killed_save_leaves_the_old_model_or_the_new(old_and_new, tmp_path):
    seeds = []
    for step in itertools.count():
        old_and_new[0].save(tmp_path / "model", overwrite=True)
        killed = is_killed("save", tmp_path, step)
        seeds.append(pt.DGAN.load(tmp_path / "model").seed)
        if not killed:
            break
    assert seeds[0] == 0 and seeds[-1] == 1 and seeds == sorted(seeds)


@pytest.mark.parametrize(
    "when", [(0,), (3,), (0, "denoised.zarr"), (1, "denoised.zarr"), (0, ".old"), (0, ".zarray")]
)
def test_a_killed_stream_leaves_a_whole_store_in_sight(old_and_new, when, tmp_path):
    old, new = old_and_new
    old.get_denoised(out=tmp_path / "out" / "denoised.zarr")
    assert is_killed("denoise", tmp_path, when)
    expected = {model.adata.n_obs: model.get_denoised() for model in (old, new)}
    stores = [pt.read(path) for path in (tmp_path / "out").glob("[!.]*")]
    assert stores
    for store in stores:
        np.testing.assert_allclose(store.X, expected[store.n_obs], rtol=1e-4)
    if len(when) == 1:
        with pytest.raises(FileNotFoundError, match="no Zarr store"):
            pt.read(next((tmp_path / "out").glob(".*/denoised.zarr")))


def visible(folder):
    files = (file for top in folder.glob("[!.]*") for file in (top, *top.rglob("*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_results_survive_a_kill_at_every_move(tmp_path):
    store = ["rna_denoised.zarr/.zgroup", "rna_denoised.zarr/X/0"]
    old_names, new_names = ["report.html", "figures/a.png", *store], ["rna.h5ad", "figures/b.png", *store]
    is_killed("publish", tmp_path / "old", (-1, old_names, "old"))
    is_killed("publish", tmp_path / "new", (-1, new_names, "new"))
    before, after, outcomes = visible(tmp_path / "old"), visible(tmp_path / "new"), []
    while after not in outcomes[-3:-2]:
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(len(outcomes)))
        assert is_killed("publish", folder, (len(outcomes), new_names, "new"))
        assert all((path / "X/0").exists() for path in folder.glob("*.zarr"))
        ResultFolder(folder, "rna", overwrite=True)
        outcomes.append({name: text for name, text in visible(folder).items() if ".old/" not in name})
        assert outcomes[-1] in (before, after)
    assert outcomes.count(before) > len(old_names + new_names)


def test_a_command_killed_in_its_last_moves_can_be_run_again(small, tmp_path, capsys):
    small["rna"].write_h5ad(tmp_path / "counts.h5ad")
    arguments = [
        "rna",
        f"{tmp_path}/counts.h5ad",
        "--max-epochs=1",
        "--denoised=zarr",
        f"--out={tmp_path}/out",
    ]
    assert main(arguments) == 0
    before = visible(tmp_path / "out")
    assert is_killed("command", tmp_path, [*arguments, "--overwrite", "--seed=1"])
    assert visible(tmp_path / "out") != before
    assert main(arguments) == 1 and "holds earlier results" in capsys.readouterr().err
    assert visible(tmp_path / "out") == before
