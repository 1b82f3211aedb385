"""Several processes, GPUs, and other scvi-tools models on the same data."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pytest
import scvi
import torch

import protrait as pt

JOB = Path(__file__).with_name("distributed_job.py")
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
]
MODALITIES = {"PROTRAIT": "atac", "DGAN": "rna"}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["lightning", "torchrun"])
@pytest.mark.parametrize("name", MODALITIES)
def test_two_processes_match_one_and_write_once(multiome, name, launcher, tmp_path):
    multiome[MODALITIES[name]][:400, :1000].copy().write_h5ad(tmp_path / "counts.h5ad")
    prefix, devices = ([*TORCHRUN, "--local-addr=127.0.0.1"], "auto") if launcher == "torchrun" else ([], "2")
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    subprocess.run(
        [sys.executable, *prefix, JOB, name, tmp_path, devices], check=True, env=environment, timeout=600
    )

    single = runpy.run_path(JOB)["train"](name, tmp_path, 1)
    parallel = getattr(pt, name).load(tmp_path / "model")
    losses = [model.history["validation_loss"].to_numpy().min() for model in (single, parallel)]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
    streamed = anndata.read_zarr(tmp_path / "denoised.zarr").X
    assert np.corrcoef(streamed.ravel(), single.get_denoised().ravel())[0, 1] > 0.99
    np.testing.assert_allclose(*(np.load(tmp_path / f"weights{rank}.npy") for rank in (0, 1)), atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", MODALITIES)
def test_a_model_trained_on_a_gpu_loads_on_the_cpu(multiome, name, tmp_path):
    kind, adata = getattr(pt, name), multiome[MODALITIES[name]].copy()
    kind.setup_anndata(adata, batch_key="batch")
    model = kind(adata)
    model.train(accelerator="gpu", enable_progress_bar=False)
    assert model.device.type == "cuda"
    model.save(tmp_path)
    on_cpu = kind.load(tmp_path, adata)
    np.testing.assert_allclose(on_cpu.get_denoised(), model.get_denoised(), rtol=0.02, atol=1e-3)
    if name == "PROTRAIT":
        assert model.sequence_beats_baseline
        scores = [pt.tl.ism(adata, each, adata.var_names[0], groupby="cell_type") for each in (model, on_cpu)]
        np.testing.assert_allclose(*scores, atol=0.02)


@pytest.mark.parametrize("name", MODALITIES)
def test_mixed_precision_trains_as_well(multiome, name):
    kind, adata = getattr(pt, name), multiome[MODALITIES[name]][:200, :300].copy()
    kind.setup_anndata(adata)
    models = kind(adata), kind(adata)
    for model, precision in zip(models, ["32-true", "bf16-mixed"], strict=True):
        model.train(2, accelerator="cpu", precision=precision, enable_progress_bar=False)
    full, mixed = (model.history["train_loss"].to_numpy() for model in models)
    np.testing.assert_allclose(mixed, full, rtol=0.02)


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize(
    ("name", "peer_name"), [("DGAN", "SCVI"), ("PROTRAIT", "PEAKVI"), ("PROTRAIT", "MULTIVI")]
)
def test_one_object_serves_our_model_and_scvi_tools(name, peer_name, ours_first, tmp_path):
    mdata = pt.datasets.simulated_multiome(n_cells=100, n_peaks=100, n_genes=50)
    kind, peer_kind, mod = getattr(pt, name), getattr(scvi.model, peer_name), MODALITIES[name]
    if peer_name == "MULTIVI":
        data, layers = mdata, {"rna_layer": "rna", "atac_layer": "atac", "batch_key": "rna"}
        setups = [
            lambda: kind.setup_mudata(data, mod=mod, batch_key="batch"),
            lambda: peer_kind.setup_mudata(data, batch_key="cell_type", modalities=layers),
        ]
    else:
        data = mdata[mod]
        setups = [
            lambda: kind.setup_anndata(data, batch_key="batch"),
            lambda: peer_kind.setup_anndata(data, batch_key="cell_type"),
        ]
    for setup in setups if ours_first else setups[::-1]:
        setup()
    for number, model in enumerate([kind(data), peer_kind(data)]):
        model.train(max_epochs=1, enable_progress_bar=False)
        latent = model.get_latent_representation()
        model.save(tmp_path / str(number))
        loaded = type(model).load(tmp_path / str(number), data)
        assert loaded.summary_stats["n_batch"] == [2, 6][number]
        np.testing.assert_allclose(loaded.get_latent_representation(), latent, atol=1e-5)
