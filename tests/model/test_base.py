"""What both models promise."""

import logging
import signal
import warnings
from unittest.mock import Mock

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import torch
from lightning.pytorch.callbacks import LambdaCallback
from scipy import sparse

import protrait as pt

pytestmark = pytest.mark.filterwarnings("ignore:.*(no better|gains nothing)")


@pytest.fixture(scope="module")
def small():
    return pt.datasets.simulated_multiome(n_cells=129, n_peaks=300, n_genes=60)


@pytest.fixture(scope="module", params=["PROTRAIT", "DGAN"])
def kind(request):
    return getattr(pt, request.param)


@pytest.fixture(scope="module")
def pristine(small, kind):
    return small["atac" if kind is pt.PROTRAIT else "rna"]


@pytest.fixture
def adata(pristine):
    return pristine.copy()


@pytest.fixture(scope="module")
def model(kind, pristine):
    return fitted(kind, pristine.copy())


def fitted(kind, adata, max_epochs=2, seed=None, **options):
    kind.setup_anndata(adata, batch_key="batch")
    model = kind(adata, seed=seed)
    model.train(max_epochs, enable_progress_bar=False, **options)
    return model


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("form", ["dense", "csc", "csr_array", "view", "h5ad", "zarr"])
@pytest.mark.filterwarnings("ignore:Writing zarr")
def test_storage_does_not_change_the_result(kind, model, adata, form, tmp_path):
    convert = {
        "dense": lambda x: x.toarray().astype(np.uint16),
        "csc": sparse.csc_matrix,
        "csr_array": sparse.csr_array,
    }
    if form in convert:
        adata.X = convert[form](adata.X)
    elif form == "view":
        adata = adata[:]
    else:
        getattr(adata, f"write_{form}")(tmp_path / f"counts.{form}")
        adata = pt.read(tmp_path / f"counts.{form}", backed=True)
    assert_close(fitted(kind, adata).get_denoised(), model.get_denoised())


def test_the_seed_alone_decides(kind, model, adata):
    torch.manual_seed(99)
    state = torch.get_rng_state()
    np.testing.assert_array_equal(fitted(kind, adata).get_denoised(), model.get_denoised())
    assert torch.equal(state, torch.get_rng_state())
    assert not np.array_equal(fitted(kind, adata, seed=1).get_denoised(), model.get_denoised())


def test_normalised_values_are_refused_with_the_layer_that_holds_counts(kind, adata):
    adata.layers["umis"] = adata.X.copy()
    sc.pp.log1p(adata)
    adata.layers["counts"], keys = adata.X, set(adata.uns)
    with pytest.raises(ValueError, match=r"has \d\.\d+ for feature .* Counts are in: `layer='umis'`\."):
        kind.setup_anndata(adata, layer="counts")
    assert set(adata.uns) == keys
    kind.setup_anndata(adata, layer="counts", allow_fractional=True)


def test_bad_names_and_batches_are_named(kind, model, adata):
    twice = adata.copy()
    twice.var_names = [adata.var_names[1], *adata.var_names[1:]]
    with pytest.raises(ValueError, match=f"{adata.var_names[1]}.*var_names_make_unique"):
        kind.setup_anndata(twice)
    transposed = anndata.AnnData(
        np.ones((3, 2)), var=pd.DataFrame(index=["AAACCTGAGAAGGCCT-1", "AAACCTGAGACAGACC-1"])
    )
    with pytest.raises(ValueError, match="Transpose"):
        kind.setup_anndata(transposed)
    adata.obs["batch"] = [None, *adata.obs["batch"][1:]]
    with pytest.raises(ValueError, match=f"'batch' has no value.*{adata.obs_names[0]}"):
        kind.setup_anndata(adata, batch_key="batch")
    adata.obs["batch"] = "elsewhere"
    with pytest.raises(ValueError, match="'elsewhere' was not seen"):
        model.get_denoised(adata)


def test_empty_cells_and_features_are_kept(kind, adata, caplog):
    adata.X = adata.X.toarray()
    adata.X[3] = adata.X[:, 5] = 0
    with caplog.at_level(logging.INFO, "protrait"):
        model = fitted(kind, adata)
    assert "1 cells and" in caplog.text
    assert model.get_denoised().shape == adata.shape
    assert np.isfinite(model.get_denoised()).all() and np.isfinite(model.get_latent_representation()).all()


@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (65, 7), (2, 60)])
def test_any_shape_trains(kind, adata, shape):
    adata = adata[: shape[0], : shape[1]].copy()
    adata.X = adata.X.toarray()
    adata.X[:2, 0] = 1
    denoised = fitted(kind, adata).get_denoised()
    assert denoised.shape == shape and denoised.dtype == np.float32 and np.isfinite(denoised).all()


def test_getters_align_by_name(model, adata, monkeypatch):
    rng = np.random.default_rng(0)
    cells, features = rng.permutation(adata.n_obs)[:50], rng.permutation(adata.n_vars)
    denoised, latent = model.get_denoised(), model.get_latent_representation()
    monkeypatch.setattr("protrait.data.counts.CHUNK_ENTRIES", 200)
    assert_close(model.get_denoised(adata[cells, features]), denoised[cells][:, features])
    assert_close(model.get_latent_representation(adata[cells, features]), latent[cells])
    assert_close(model.get_denoised(var_names=adata.var_names[[7, 2]]), denoised[:, [7, 2]])
    with pytest.raises(KeyError, match=f"1 of the model's features are missing.*{adata.var_names[0]}"):
        model.get_denoised(adata[:, 1:])


def test_a_result_too_large_for_memory_is_refused_but_streams(model, adata, monkeypatch, tmp_path):
    expected, out = model.get_denoised(), tmp_path / "denoised.zarr"
    monkeypatch.setattr("psutil.virtual_memory", lambda: Mock(available=10_000))
    with pytest.raises(MemoryError, match=r"129 x .*var_names.*groupby.*out"):
        model.get_denoised()
    assert model.get_denoised(groupby="cell_type").shape == (6, adata.n_vars)
    streamed = anndata.read_zarr(model.get_denoised(out=out))
    assert_close(streamed.X, expected)
    assert list(streamed.obs_names) == list(adata.obs_names) and list(streamed.var_names) == list(
        adata.var_names
    )
    with pytest.raises(FileExistsError):
        model.get_denoised(out=out)
    with pytest.raises(FileExistsError, match="not a Zarr store"):
        model.get_denoised(out=tmp_path, overwrite=True)


def test_a_failed_stream_leaves_no_store(model, adata, monkeypatch, tmp_path):
    monkeypatch.setattr("protrait.data.counts.CHUNK_ENTRIES", 200)
    adata.X = adata.X.astype(np.float32)
    adata.X.data[-1] = np.nan
    with pytest.raises(ValueError, match="nan"):
        model.get_denoised(adata, out=tmp_path / "denoised.zarr")
    assert not list(tmp_path.iterdir())


def test_save_and_load(kind, model, adata, tmp_path, monkeypatch):
    model.save(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.save(tmp_path)

    def die_halfway(contents, path):
        path.write_bytes(b"PK")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch, "save", die_halfway)
        model.save(tmp_path, overwrite=True)
    assert_close(kind.load(tmp_path, adata[::-1, ::-1]).get_denoised(), model.get_denoised()[::-1, ::-1])
    bare = kind.load(tmp_path)
    np.testing.assert_array_equal(bare.get_denoised(adata), model.get_denoised())
    pd.testing.assert_frame_equal(bare.evaluate(), model.evaluate())
    pd.testing.assert_frame_equal(bare.history["validation_loss"], model.history["validation_loss"])
    with pytest.raises(ValueError, match="loaded without data"):
        bare.get_denoised()
    with pytest.raises(ValueError, match=f"holds a {kind.__name__}"):
        (pt.DGAN if kind is pt.PROTRAIT else pt.PROTRAIT).load(tmp_path)


def test_loading_runs_no_code_and_refuses_newer_formats(kind, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"protrait_format": 1, "state": Trap()}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="not saved by protrait"):
        kind.load(tmp_path)
    assert not (tmp_path / "ran").exists()
    torch.save({"protrait_format": 99}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="newer protrait"):
        kind.load(tmp_path)


def test_training_continues_after_ctrl_c(kind, adata):
    def interrupt(trainer, _):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    model = fitted(kind, adata, 3, callbacks=LambdaCallback(on_train_epoch_start=interrupt))
    assert len(model.history["train_loss"]) == 1 and np.isfinite(model.get_denoised()).all()
    assert signal.getsignal(signal.SIGINT) is handler
    modes = []
    watch = LambdaCallback(on_train_batch_start=lambda _, plan, *__: modes.append(plan.module.training))
    model.train(2, enable_progress_bar=False, callbacks=[watch])
    assert len(model.history["train_loss"]) == 3 and modes and all(modes) and not model.module.training


def test_a_nan_loss_stops_training_and_says_so(kind, adata):
    def poison(trainer, plan):
        if trainer.current_epoch == 1:
            for weights in plan.module.parameters():
                weights.data.fill_(torch.nan)

    with pytest.warns(RuntimeWarning, match="NaN"):
        model = fitted(kind, adata, 5, callbacks=LambdaCallback(on_train_epoch_start=poison))
    assert len(model.history["train_loss"]) == 2 and np.isfinite(model.get_denoised()).all()


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_failed_train_leaves_the_model_as_it_was(kind, adata, is_trained):
    def fail(*_):
        raise OSError("failed")

    kind.setup_anndata(adata, batch_key="batch")
    model, untouched = kind(adata), kind(adata)
    for each in [model, untouched] * is_trained:
        each.train(1, enable_progress_bar=False)
    with pytest.raises(OSError, match="failed"):
        model.train(2, enable_progress_bar=False, callbacks=LambdaCallback(on_train_end=fail))
    assert (model.is_trained, model.config) == (is_trained, untouched.config)
    torch.testing.assert_close(model.module.state_dict(), untouched.module.state_dict(), equal_nan=True)
    for each in model, untouched:
        each.train(1, enable_progress_bar=False)
    np.testing.assert_array_equal(model.get_denoised(), untouched.get_denoised())
    assert len(model.history["train_loss"]) == 1 + is_trained


def test_a_killed_run_resumes_as_if_unbroken(kind, adata, tmp_path):
    def die(trainer, _):
        if trainer.current_epoch == 2:
            raise OSError("killed")

    with pytest.raises(OSError, match="killed"):
        fitted(kind, adata, 4, checkpoint_dir=tmp_path, callbacks=LambdaCallback(on_train_epoch_start=die))
    epochs = []
    watch = LambdaCallback(on_train_epoch_start=lambda trainer, _: epochs.append(trainer.current_epoch))
    resumed, unbroken = (
        fitted(kind, adata, 4, checkpoint_dir=tmp_path, callbacks=watch),
        fitted(kind, adata, 4),
    )
    assert epochs == [2, 3]
    pd.testing.assert_frame_equal(resumed.history["train_loss"], unbroken.history["train_loss"])
    assert_close(resumed.get_denoised(), unbroken.get_denoised())
    with pytest.raises(ValueError, match="other data or settings"):
        fitted(kind, adata[1:].copy(), checkpoint_dir=tmp_path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_unpaired_mudata_with_a_global_batch_column(kind, model, adata, tmp_path, capsys):
    batches = adata.obs.pop("batch")
    other = anndata.AnnData(np.ones((4, 2)), obs=pd.DataFrame(index=[*adata.obs_names[:2], "x", "y"]))
    mdata = mudata.MuData({"other": other, "mine": adata})
    mdata.obs["batch"] = batches
    kind.setup_mudata(mdata, mod="mine", batch_key="batch")
    on_mudata = kind(mdata)
    on_mudata.train(2, enable_progress_bar=False)
    assert_close(on_mudata.get_denoised(), model.get_denoised())
    on_mudata.save(tmp_path)
    loaded = kind.load(tmp_path, mdata)
    loaded.to_device("cpu")
    assert_close(loaded.get_denoised(), model.get_denoised())
    loaded.view_anndata_setup()
    assert "mod['mine']" in capsys.readouterr().out


def test_each_call_of_train_resumes(kind, adata, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    epochs, models = [], []
    watch = LambdaCallback(on_train_epoch_start=lambda trainer, _: epochs.append(trainer.current_epoch))
    for _ in range(2):
        models.append(fitted(kind, adata, 1, checkpoint_dir="~/kept", callbacks=watch))
        models[-1].train(2, checkpoint_dir="~/kept", callbacks=watch, enable_progress_bar=False)
    assert epochs == [0, 0, 1]
    assert_close(models[1].get_denoised(), models[0].get_denoised())
    (tmp_path / "kept/last.ckpt").write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"last\.ckpt is damaged"):
        fitted(kind, adata, 1, checkpoint_dir="~/kept")


def test_a_notebook_within_a_slurm_job_trains(kind, model, adata, monkeypatch):
    for name, value in {"NTASKS": "8", "JOB_NAME": "jupyter", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert_close(fitted(kind, adata).get_denoised(), model.get_denoised())


@pytest.mark.parametrize("form", ["memory", "h5ad", "zarr"])
@pytest.mark.filterwarnings("ignore:Writing zarr")
def test_getters_ignore_order_storage_and_block_size_together(model, adata, form, tmp_path, monkeypatch):
    denoised, latent = model.get_denoised(), model.get_latent_representation()
    means = model.get_denoised(groupby="cell_type")
    rng = np.random.default_rng(list(form.encode()))
    for turn, convert in enumerate([sparse.csr_matrix.toarray, sparse.csc_matrix, sparse.csr_array]):
        cells, features = rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)
        moved = anndata.AnnData(convert(adata.X[cells][:, features]), adata.obs.iloc[cells])
        moved.var_names = adata.var_names[features]
        if form != "memory":
            getattr(moved, f"write_{form}")(tmp_path / f"{turn}.{form}")
            moved = pt.read(tmp_path / f"{turn}.{form}", backed=True)
        monkeypatch.setattr("protrait.data.counts.CHUNK_ENTRIES", int(rng.integers(1000, 4000)))
        assert_close(model.get_denoised(moved), denoised[cells][:, features])
        assert_close(model.get_latent_representation(moved), latent[cells])
        assert_close(model.get_denoised(moved, groupby="cell_type"), means[moved.var_names])


@pytest.mark.filterwarnings("ignore:Writing zarr")
def test_streaming_is_quiet_and_spares_the_counts(model, adata, tmp_path):
    adata.write_zarr(tmp_path / "counts.zarr")
    backed = pt.read(tmp_path / "counts.zarr", backed=True)
    with pytest.raises(ValueError, match="still read from"):
        model.get_denoised(backed, out=tmp_path / "counts.zarr", overwrite=True)
    with warnings.catch_warnings(action="error"):
        model.get_denoised(backed, out=tmp_path / "denoised.zarr")


def test_inherited_methods_work_or_say_why_not(kind, model, adata, tmp_path, capsys):
    model.save(tmp_path)
    bare = kind.load(tmp_path / "model.pt")
    for each in model, bare:
        assert list(each.get_var_names()) == list(adata.var_names)
        assert (each.get_setup_arg("layer"), each.get_setup_arg("batch_key")) == (None, "batch")
        assert list(each.get_state_registry("batch").categorical_mapping) == ["batch1", "batch2"]
        assert each.summary_stats.n_vars == adata.n_vars
    with pytest.raises(ValueError, match="loaded without data"):
        bare.view_anndata_setup()
    with pytest.raises(KeyError, match="features are missing"):
        bare.adata = adata[:, 1:]
    bare.adata = adata[:20, ::-1]
    assert_close(bare.get_denoised(), model.get_denoised()[:20, ::-1])
    bare.view_registry()
    assert "batch2" in capsys.readouterr().out and bare.summary_stats.n_cells == 20
    with pytest.raises(NotImplementedError, match="get_denoised"):
        model.get_normalized_expression()


def test_numbered_batches_match_as_integers_and_floats(kind, adata):
    adata.obs["batch"] = adata.obs["batch"].cat.codes
    model = fitted(kind, adata)
    as_floats = adata.copy()
    as_floats.obs["batch"] = as_floats.obs["batch"].astype(float)
    assert_close(model.get_denoised(as_floats), model.get_denoised())


@pytest.mark.parametrize("limit", ["CELLS", "FEATURES", "CATEGORIES"])
def test_data_past_a_limit_is_refused_unread(kind, adata, limit, monkeypatch):
    monkeypatch.setattr(f"protrait.model.schema._MOST_{limit}", 1)
    adata.X.data[:] = np.nan
    with pytest.raises(ValueError, match="limit"):
        kind.setup_anndata(adata, batch_key="batch")


def test_misuse_is_named(kind, adata):
    kind.setup_anndata(adata)
    with pytest.raises(RuntimeError, match="not trained"):
        kind(adata).get_denoised()
    with pytest.raises(TypeError, match="'n_latents'"):
        kind(adata, n_latents=3)
    with pytest.raises(TypeError, match=r"`batch_size` to .*, not to `train`"):
        kind(adata).train(batch_size=3)
    with pytest.raises(ValueError, match="`seed`"):
        kind(adata, seed=-1)
    with pytest.raises(ValueError, match="'best'"):
        kind(adata, preset="best")
