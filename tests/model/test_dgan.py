from dataclasses import asdict

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, special
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import protrait as pt

N_REAL, N_NULL = 300, 30
OFF_IN_A, RARE_MARKERS, BATCH_GENES = slice(0, 10), slice(10, 20), slice(20, 60)
KINDS = ("poisson", "overdispersed", "shuffled")
NULLS = {kind: slice(N_REAL + i * N_NULL, N_REAL + (i + 1) * N_NULL) for i, kind in enumerate(KINDS)}


@pytest.fixture(scope="module")
def cells():
    """Types that differ in depth; a 1% type; a type in one batch only; three kinds of null gene."""
    rng = np.random.default_rng(0)
    types = np.repeat(np.arange(5), [330, 330, 250, 80, 10])
    batches = np.where(types == 3, 1, rng.integers(2, size=len(types)))
    profiles = rng.lognormal(0, 1, N_REAL) * np.exp(
        rng.normal(size=(5, N_REAL)) * (rng.random((5, N_REAL)) < 0.3)
    )
    profiles[:, OFF_IN_A], profiles[0, OFF_IN_A] = 2, 0
    profiles[:, RARE_MARKERS], profiles[4, RARE_MARKERS] = 0, 6
    rates = profiles[types]
    rates[batches == 1, BATCH_GENES] *= np.tile([3, 1 / 3], 20)
    depth = rng.lognormal(np.log([400, 800, 550, 550, 550])[types], 0.35)[:, None]
    means = depth * rates / rates.sum(1, keepdims=True)
    real = rng.poisson(means)
    null_means = real.sum(1, keepdims=True) / depth.mean() * np.geomspace(0.1, 2, N_NULL)
    nulls = [
        rng.poisson(null_means),
        rng.poisson(null_means * rng.gamma(1, 1, null_means.shape)),
        rng.permuted(real[:, -N_NULL:], axis=0),
    ]
    adata = ad.AnnData(sparse.csr_matrix(np.hstack([real, *nulls]).astype(np.float32)))
    adata.obs["type"] = pd.Categorical.from_codes(types, ["A", "B", "C", "one_batch", "rare"])
    adata.obs["batch"] = pd.Categorical.from_codes(batches, ["x", "y"])
    adata.obsm["means"] = means
    return adata


def fit(adata, *, max_epochs=None, setup=None, train=None, **options):
    adata = adata.copy() if not adata.isbacked else adata
    pt.DGAN.setup_anndata(adata, **(setup or {}))
    model = pt.DGAN(adata, **options)
    model.train(max_epochs, enable_progress_bar=False, **(train or {}))
    return model


@pytest.fixture(scope="module")
def model(cells):
    return fit(cells, setup={"batch_key": "batch"})


@pytest.fixture(scope="module")
def denoised(model):
    return model.get_denoised()


def shares(matrix):
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    return matrix / matrix.sum(1, keepdims=True)


def error(estimate, truth):
    return np.mean((np.sqrt(estimate) - np.sqrt(truth)) ** 2)


def neighbour_agreement(latent, labels, k=8):
    neighbours = NearestNeighbors(n_neighbors=k).fit(latent).kneighbors(return_distance=False)
    labels = np.asarray(labels)
    return (labels[neighbours] == labels[:, None]).mean(1)


def test_output_is_expected_counts_at_own_depth_and_near_the_truth(cells, denoised):
    assert denoised.shape == cells.shape and denoised.dtype == np.float32 and denoised.min() >= 0
    np.testing.assert_allclose(denoised.sum(1), cells.X.sum(1).A1, rtol=1e-4)
    truth = cells.obsm["means"]
    assert error(denoised[:, :N_REAL], truth) < error(cells.X[:, :N_REAL].toarray(), truth) / 10


def test_genes_that_follow_depth_come_back_flat(denoised):
    null = shares(denoised)[:, NULLS["poisson"]]
    assert np.mean(null.std(0) / null.mean(0) < 0.01) >= 0.85


@pytest.mark.parametrize("kind", KINDS)
def test_null_genes_gain_no_type_differences_or_correlations(cells, denoised, kind):
    def type_differences(matrix):
        null = shares(matrix)[:, NULLS[kind]]
        means = pd.DataFrame(null / null.mean(0)).groupby(cells.obs["type"].to_numpy()).mean()
        return means.loc[["A", "B", "C"]].std().mean()

    def strongest_correlation(matrix):
        logged = np.log1p(1e4 * shares(matrix))
        logged = (logged - logged.mean(0)) / np.maximum(logged.std(0), 0.01)
        return np.abs(logged[:, NULLS[kind]].T @ logged[:, :N_REAL] / len(logged)).max(1).mean()

    assert type_differences(denoised) < type_differences(cells.X)
    assert strongest_correlation(denoised) < strongest_correlation(cells.X)


def test_absent_genes_stay_off_and_rare_markers_survive(cells, denoised):
    is_a, is_rare = (cells.obs["type"] == "A").to_numpy(), (cells.obs["type"] == "rare").to_numpy()
    assert denoised[is_a, OFF_IN_A].mean() < 0.02 * denoised[~is_a, OFF_IN_A].mean()
    kept = denoised[is_rare, RARE_MARKERS].mean() / cells.X[is_rare, RARE_MARKERS].mean()
    assert kept == pytest.approx(1, abs=0.15)
    assert denoised[~is_rare, RARE_MARKERS].mean() < 0.005 * denoised[is_rare, RARE_MARKERS].mean()


def test_embedding_separates_types_and_mixes_batches(cells, model):
    latent, types = model.get_latent_representation(), cells.obs["type"]
    assert pd.Series(neighbour_agreement(latent, types)).groupby(types.to_numpy()).mean().min() > 0.9
    assert neighbour_agreement(latent, cells.obs["batch"])[types.isin(["A", "B", "C"])].mean() < 0.6


def test_thinned_cells_land_among_deep_ones(cells, model):
    deep = cells[cells.obs["type"] == "B"].copy()
    thin = deep.copy()
    thin.X.data = np.random.default_rng(0).binomial(thin.X.data.astype(int), 0.5).astype(np.float32)
    latent, thin_latent = model.get_latent_representation(deep), model.get_latent_representation(thin)
    assert (
        np.linalg.norm(latent.mean(0) - thin_latent.mean(0)) < 0.15 * model.get_latent_representation().std()
    )
    means = [model.get_denoised(each, groupby="type").to_numpy()[0, :N_REAL] for each in (deep, thin)]
    assert np.abs(means[0] - means[1]).sum() < 0.03 * means[0].sum()


def test_library_size_rescales_whole_rows(model, denoised):
    scaled = model.get_denoised(library_size=1e4, var_names=["7", "3"])
    np.testing.assert_allclose(scaled, 1e4 * shares(denoised)[:, [7, 3]], rtol=1e-4)


def test_group_means_are_at_one_depth(cells, model, denoised):
    means = model.get_denoised(groupby="type", library_size=1)
    np.testing.assert_allclose(means.loc["B"], shares(denoised)[cells.obs["type"] == "B"].mean(0), rtol=1e-3)
    assert np.ptp(model.get_denoised(groupby="type").sum(axis=1)) < 0.1


def test_transform_batch_moves_cells_to_that_batch(cells, model, denoised):
    def batch_gap(matrix):
        x, y = (shares(matrix)[(cells.obs["type"] == "B") & (cells.obs["batch"] == name)] for name in "xy")
        return np.abs(np.log(x.mean(0) / y.mean(0)))[BATCH_GENES].mean()

    moved, in_x = model.get_denoised(transform_batch="x"), cells.obs["batch"] == "x"
    assert batch_gap(denoised) > 0.9 and batch_gap(moved) < 0.1
    np.testing.assert_allclose(moved[in_x], denoised[in_x], rtol=1e-4)


def test_a_count_that_training_never_met_is_kept(cells, model):
    novel = cells[:5].copy()
    novel.X = novel.X.toarray()
    novel.X[0, N_REAL] = 40
    assert model.get_denoised(novel)[0, N_REAL] > 30


def test_evaluate_agrees_with_fresh_molecules(cells, model, denoised):
    scores = model.evaluate()
    assert scores.attrs["held_out"] == "molecules"
    assert (
        0 == scores.loc["gene_means", "bits"] < scores.loc["shrinkage", "bits"] < scores.loc["dgan", "bits"]
    )
    by_gene = model.evaluate(per_gene=True)
    assert np.average(by_gene["bits"].fillna(0), weights=by_gene["n_held_out"]) == pytest.approx(
        scores.loc["dgan", "bits"]
    )
    assert by_gene["structured"][OFF_IN_A].all() and by_gene["structured"][N_REAL:].mean() < 0.1
    truth = cells.obsm["means"]
    ratios = shares(denoised)[:, :N_REAL] / shares(cells.X.sum(0).A)[:, :N_REAL]
    reported = by_gene[:N_REAL].dropna()
    assert np.average(reported["bits"], weights=reported["n_held_out"]) == pytest.approx(
        np.average(np.log2(ratios), weights=truth), abs=0.03
    )


def test_both_losses_fall(model):
    for loss in model.history.values():
        assert loss.iloc[-1, 0] < loss.iloc[0, 0]
    assert model.history["train_loss"].diff().max().item() < 0.01 * model.history["train_loss"].min().item()


def test_saved_model_gives_the_same_results(cells, model, denoised, tmp_path):
    model.save(tmp_path / "model")
    loaded = pt.DGAN.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.get_denoised(cells), denoised)
    pd.testing.assert_frame_equal(loaded.evaluate(per_gene=True), model.evaluate(per_gene=True))


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_noise_falls_back_to_shrinkage_and_says_so(spread):
    rng = np.random.default_rng(1)
    means = rng.lognormal(0, 0.3, (400, 1)) * rng.lognormal(0, 1, 200) * rng.lognormal(0, spread, (400, 200))
    adata = ad.AnnData(rng.poisson(means))
    with pytest.warns(UserWarning, match="no better than shrinking"):
        model = fit(adata, max_epochs=8)
    scores = model.evaluate()
    assert scores.loc["dgan", "bits_over_shrinkage"] == 0
    assert (scores.loc["dgan", "bits"] > 0.1) if spread else (abs(scores.loc["dgan", "bits"]) < 0.01)
    assert not model.evaluate(per_gene=True)["structured"].any()
    assert error(model.get_denoised(), means) < error(adata.X, means)


def test_missing_entries_are_unseen_and_imputed(cells):
    adata = cells.copy()
    adata.X = adata.X.toarray()
    missing = adata.layers["missing"] = np.random.default_rng(0).random(adata.shape) < 0.2
    results = []
    for filler in (np.nan, 500):
        adata.X[missing] = filler
        results.append(
            fit(adata, max_epochs=8, setup={"mask_layer": "missing", "batch_key": "batch"}).get_denoised()
        )
    np.testing.assert_array_equal(*results)
    imputed, truth = (values[missing[:, :N_REAL]] for values in (results[0][:, :N_REAL], cells.obsm["means"]))
    assert imputed.mean() == pytest.approx(truth.mean(), rel=0.05)
    assert np.corrcoef(imputed, truth)[0, 1] > 0.95


def test_a_subset_of_cells_serves_them_all(cells):
    chosen = np.arange(cells.n_obs) % 2 == 0
    model = fit(cells, max_epochs=10, train={"cells": chosen})
    altered = cells.copy()
    altered.X = sparse.csr_matrix(np.where(chosen[:, None], cells.X.toarray(), 1))
    by_name = fit(altered, max_epochs=10, train={"cells": cells.obs_names[chosen]})
    latent, types = model.get_latent_representation(), cells.obs["type"]
    np.testing.assert_array_equal(by_name.get_latent_representation(cells), latent)
    assert (
        KNeighborsClassifier().fit(latent[chosen], types[chosen]).score(latent[~chosen], types[~chosen])
        > 0.97
    )
    truth = cells.obsm["means"][~chosen]
    assert (
        error(model.get_denoised()[~chosen, :N_REAL], truth)
        < error(cells.X[~chosen, :N_REAL].toarray(), truth) / 4
    )


def test_new_cells_find_their_type_as_well_as_trained_ones(cells, tmp_path):
    """The cells are shallow enough for the types to overlap, or both scores would be 1."""
    rng, common = np.random.default_rng(0), cells[cells.obs["type"].isin(["A", "B", "C"])]
    trained, new = (ad.AnnData(rng.poisson(0.07 * common.obsm["means"]), common.obs.copy()) for _ in range(2))
    fit(trained, setup={"batch_key": "batch"}).save(tmp_path / "model")
    model, types = pt.DGAN.load(tmp_path / "model"), common.obs["type"].to_numpy()
    index = NearestNeighbors(n_neighbors=50).fit(model.get_latent_representation(trained))
    trained_score, new_score = (
        (types[index.kneighbors(queries, return_distance=False)] == types[:, None]).mean()
        for queries in (None, model.get_latent_representation(new))
    )
    assert 0.7 < trained_score < 0.99 and new_score == pytest.approx(trained_score, abs=0.02)


def test_a_second_thread_changes_nothing(cells):
    before, results = torch.get_num_threads(), []
    try:
        for n_threads in (1, 2):
            torch.set_num_threads(n_threads)
            results.append(fit(cells[::3], max_epochs=2, setup={"batch_key": "batch"}).get_denoised())
    finally:
        torch.set_num_threads(before)
    np.testing.assert_allclose(*results, rtol=0.01, atol=1e-3)


def test_amplified_reads_are_denoised_and_copying_earns_nothing(cells):
    adata, rng = cells.copy(), np.random.default_rng(0)
    adata.X.data += rng.negative_binomial(adata.X.data, 1 / 20)
    model = fit(adata, max_epochs=10, setup={"batch_key": "batch"})
    truth = 20 * cells.obsm["means"]
    assert error(model.get_denoised()[:, :N_REAL], truth) < error(adata.X[:, :N_REAL].toarray(), truth) / 4
    assert model.evaluate().attrs["held_out"] == "entries"

    adata.X = sparse.csr_matrix(20.0 * rng.poisson(1, adata.shape))
    with pytest.warns(UserWarning, match="held-out entries, DGAN is no better"):
        assert fit(adata, max_epochs=2).evaluate()["bits"].abs().max() < 0.01


def test_fractional_counts_hold_out_entries(cells):
    adata = cells.copy()
    adata.X.data *= np.random.default_rng(0).uniform(0.8, 1.2, adata.X.nnz).astype(np.float32)
    scores = fit(adata, max_epochs=5, setup={"allow_fractional": True}).evaluate()
    assert scores.attrs["held_out"] == "entries" and scores.loc["dgan", "bits"] > 0.1
    with pytest.raises(ValueError, match="cannot be split"):
        fit(adata, setup={"allow_fractional": True}, holdout="molecules")


def test_sorted_file_on_disk_keeps_a_one_in_a_thousand_type(tmp_path):
    rng = np.random.default_rng(0)
    types = np.repeat(np.arange(4), [8000, 6000, 5980, 20])
    profiles = rng.lognormal(-1.5, 1, 200) * np.exp(0.7 * rng.normal(size=(4, 200)))
    profiles[3] = profiles[0]
    profiles[:, :10], profiles[3, :10] = 0.005, 5
    counts = sparse.csr_matrix(rng.poisson(profiles[types]).astype(np.float32))
    ad.AnnData(counts).write_h5ad(tmp_path / "sorted.h5ad")
    model = fit(ad.read_h5ad(tmp_path / "sorted.h5ad", backed="r"), max_epochs=15, max_cells=1000)
    agreement = neighbour_agreement(model.get_latent_representation(), types)
    assert pd.Series(agreement).groupby(types).mean().min() > 0.9
    markers = model.get_denoised(var_names=list("0123456789"))
    assert markers[types == 3].mean() > 4 and markers[types != 3].mean() < 0.02


@pytest.mark.filterwarnings("ignore:On held-out")
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("shape", [(2, 1), (3, 2), (5, 40), (129, 7)])
def test_any_shape_trains(shape, preset):
    counts = np.random.default_rng(0).poisson(3, shape) + 1
    adata = ad.AnnData(np.pad(counts, ((0, 1), (0, 1))))
    model = fit(adata, max_epochs=2, preset=preset, n_hidden=16)
    denoised = model.get_denoised()
    assert np.isfinite(denoised).all() and np.isfinite(model.get_latent_representation()).all()
    assert not denoised[-1].any() and denoised[:, -1].max() < 0.01
    assert np.isfinite(model.get_denoised(library_size=100)).all() and np.isfinite(model.evaluate()).all(
        axis=None
    )


def test_mixed_precision_trains_as_well(cells):
    scores = [
        fit(cells, max_epochs=4, train={"precision": precision}).evaluate().loc["dgan", "bits"]
        for precision in ("32-true", "bf16-mixed")
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_kl_weight_is_the_coefficient_of_a_positive_term(cells):
    models = [fit(cells[::3], max_epochs=1, kl_weight=weight, learning_rate=0) for weight in (0, 1, 3)]
    without, once, thrice = (model.history["train_loss"].iloc[0, 0] for model in models)
    assert once > without and thrice - without == pytest.approx(3 * (once - without), rel=0.01)


@pytest.mark.filterwarnings("ignore:On held-out")
def test_paper_preset_returns_counts_and_passes_other_genes_through(cells, tmp_path):
    model = fit(cells, max_epochs=25, preset="paper", n_genes=100, n_hidden=200, n_latent=20)
    counts, denoised = cells.X.toarray(), model.get_denoised()
    modelled = model.evaluate(per_gene=True)["structured"].to_numpy()
    variances = np.log2(1 + np.median(counts.sum(1)) * shares(counts)).var(0)
    assert modelled.sum() == 100 and modelled[np.argsort(-variances)[:80]].all()
    np.testing.assert_array_equal(denoised[:, ~modelled], counts[:, ~modelled])
    assert 0.6 < denoised[:, modelled].sum() / counts[:, modelled].sum() < 1.1
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(pt.DGAN.load(tmp_path / "model", cells.copy()).get_denoised(), denoised)


@pytest.mark.filterwarnings("ignore:On held-out")
def test_paper_preset_ignores_batches(cells):
    options = {"max_epochs": 1, "preset": "paper", "n_hidden": 16, "n_latent": 4}
    plain, with_batches = (fit(cells, setup={"batch_key": key}, **options) for key in (None, "batch"))
    np.testing.assert_array_equal(plain.get_denoised(), with_batches.get_denoised())
    with pytest.raises(ValueError, match="default likelihood"):
        with_batches.get_denoised(transform_batch="x")


@pytest.mark.filterwarnings("ignore:On held-out")
@pytest.mark.parametrize(("preset", "other"), [("default", "paper"), ("paper", "default")])
def test_each_preset_trains_with_any_one_option_of_the_other(cells, preset, other, tmp_path):
    adata, (own, others) = cells[::20, :30], (asdict(pt.DGAN.presets[name]) for name in (preset, other))
    for name, value in others.items() - own.items():
        model = fit(adata, max_epochs=1, setup={"batch_key": "batch"}, preset=preset, **{name: value})
        assert model.get_latent_representation().std(axis=0).max() > 0, name
        model.save(tmp_path / name)
        denoised = pt.DGAN.load(tmp_path / name).get_denoised(adata.copy())
        assert np.isfinite(denoised).all() and np.array_equal(denoised, model.get_denoised()), name


def test_paper_preset_has_the_published_layers(cells):
    with pytest.warns(UserWarning, match="no better"):
        vae = fit(cells, max_epochs=1, preset="paper").module.vae
    n_genes = cells.n_vars
    layers = [(n_genes, 1000), (1000, 2 * 500), (500, 1000), (1000, n_genes)]
    assert sum(weights.numel() for weights in vae.parameters()) == sum((a + 1) * b for a, b in layers)


def test_bad_arguments_are_named(cells, model):
    for options, message in [
        ({"kl_weight": -1}, "kl_weight"),
        ({"holdout": "cells"}, "holdout"),
        ({"n_latent": 2.5}, "n_latent"),
    ]:
        with pytest.raises(ValueError, match=message):
            pt.DGAN(model.adata, **options)
    with pytest.raises(ValueError, match="library_size"):
        model.get_denoised(library_size=0)
    with pytest.raises(ValueError, match="'z' was not seen"):
        model.get_denoised(transform_batch="z")
    fresh = pt.DGAN(model.adata)
    with pytest.raises(ValueError, match="no cell of batch 'y'"):
        fresh.train(cells=cells.obs["batch"] == "x")
    with pytest.raises(ValueError, match="mask of 2 values"):
        fresh.train(cells=[True, False])
    with pytest.raises(KeyError, match="nobody"):
        fresh.train(cells=["nobody"])


def test_a_gradient_is_not_broken_into_clusters():
    """No estimate of a cell's time has less error than its posterior mean under the true gene profiles."""
    rng, grid = np.random.default_rng(0), np.linspace(-1.5, 1.5, 100)
    time, levels, slopes = rng.uniform(-1.5, 1.5, 600), rng.lognormal(0, 1, 200), rng.normal(0, 0.3, 200)
    counts = rng.poisson(levels * np.exp(np.outer(time, slopes)))
    best = special.softmax(counts @ np.log(shares(levels * np.exp(np.outer(grid, slopes)))).T, axis=1) @ grid
    latent = fit(ad.AnnData(counts)).get_latent_representation()
    position = LinearRegression().fit(latent, time).predict(latent)
    assert np.mean((position - time) ** 2) < 1.5 * np.mean((best - time) ** 2)
    assert np.histogram(position, bins=12, range=(-1.2, 1.2))[0].min() > 20
