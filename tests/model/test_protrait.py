import logging

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

import protrait as pt
from protrait.atac.cells.fit import fit_embedding
from protrait.atac.fit import Fit
from protrait.atac.open_peaks import OpenPeaks
from protrait.data.counts import CountMatrix
from protrait.model.sequences import peak_windows
from protrait.seq.alphabet import decode, reverse_complement
from protrait.stats.agreement import label_score

NO_GAIN = "ignore:.*no better than its baseline"


def cells_of(types, depths, *, batches=None, n_peaks=3000, contrast=0.5, seed=0):
    """Poisson counts from log-normal type profiles; a second batch has its own factor for each peak."""
    profiles, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    rates = profiles.lognormal(0, 1, n_peaks) * profiles.lognormal(0, contrast, (10, n_peaks))[types]
    obs = pd.DataFrame({"type": types.astype(str)}, index=np.arange(len(types)).astype(str))
    if batches is not None:
        rates *= profiles.lognormal(0, 0.5, (2, n_peaks))[batches]
        obs["batch"] = batches
    rates *= np.reshape(depths, (-1, 1)) / rates.sum(1, keepdims=True)
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(rates)), obs)


def counts_only(adata, **setup):
    pt.PROTRAIT.setup_anndata(adata, use_sequence=False, **setup)
    model = pt.PROTRAIT(adata)
    model.train()
    return model


def neighbours_share(embedding, labels):
    return label_score(embedding, pd.factorize(labels)[0], 15)


def test_it_recovers_the_planted_types_and_rates(trained_protrait):
    atac, denoised = trained_protrait.adata, trained_protrait.get_denoised()
    embedding, is_open = trained_protrait.get_latent_representation(), atac.X.toarray() > 0
    assert neighbours_share(embedding, atac.obs["cell_type"]) > 0.95
    assert np.abs(embedding.mean(0)).max() < 1e-4
    assert (denoised[is_open] == 1).all() and 0 < denoised[~is_open].min() <= denoised[~is_open].max() < 1

    def contrasts(matrix):
        logged = np.log(matrix / matrix.sum(1, keepdims=True))
        return (logged - logged.mean(0))[~is_open]

    odds = denoised / (1 - np.minimum(denoised, 0.99))
    odds[is_open] = np.broadcast_to((odds * ~is_open).sum(0) / (~is_open).sum(0), odds.shape)[is_open]
    assert np.corrcoef(contrasts(odds), contrasts(atac.layers["true_rate"]))[0, 1] > 0.7


def test_held_out_scores_beat_depth(trained_protrait):
    scores, history = trained_protrait.evaluate(), trained_protrait.history
    assert (scores["model"] - scores["baseline"] > 4 * scores["standard_error"]).all()
    assert trained_protrait.sequence_beats_baseline
    assert (history["peaks_seen"]["peaks_seen"].between(2600, 2700)).all()


def test_predictions_follow_the_planted_motifs_and_are_calibrated(trained_protrait):
    atac = trained_protrait.adata
    sequences = [decode(row) for row in atac.varm["sequence"][:600]]
    assert trained_protrait.predict(sequences).mean() == pytest.approx((atac.X[:, :600] > 0).mean(), rel=0.15)
    by_type, truth = trained_protrait.predict(sequences, groupby="cell_type"), atac.uns["truth"]
    has_site = atac.var_names[:600].isin(truth["sites"].query("motif == 'GATA1'")["peak"])
    assert (
        roc_auc_score(has_site, by_type.loc[truth["motifs"].loc["GATA1", "cell_type"]] / by_type.mean()) > 0.9
    )


def test_predict_takes_any_dna(trained_protrait):
    codes = trained_protrait.adata.varm["sequence"][0]
    dna = decode(codes)
    same = [dna, dna.lower(), decode(reverse_complement(codes)), f"GG{dna}CC", f"{dna[:60]}\n{dna[60:]}"]
    found = trained_protrait.predict([*same, "ACRYGT", "NNACNNGTNN"])
    np.testing.assert_allclose(found[:, :5], np.repeat(trained_protrait.predict(dna), 5, axis=1), atol=1e-5)
    np.testing.assert_allclose(found[:, 5], found[:, 6], atol=1e-6)
    assert trained_protrait.predict([]).shape == (1000, 0)
    with pytest.raises(ValueError, match="is not DNA"):
        trained_protrait.predict(["chr1:100-600"])


def test_depth_changes_neither_the_embedding_nor_group_means():
    types, is_deep = np.arange(900) % 3, np.arange(900) >= 450
    adata = cells_of(types, np.where(is_deep, 1200, 300))
    adata.obs["group"] = [f"{kind} {deep}" for kind, deep in zip(types, is_deep, strict=True)]
    model = counts_only(adata)
    centres = pd.DataFrame(model.get_latent_representation()).groupby(adata.obs["group"].to_numpy()).mean()
    for table in (centres, model.get_denoised(groupby="group")):
        by_depth, by_type = (
            np.linalg.norm(table.loc["0 True"] - table.loc[other]) for other in ("0 False", "1 True")
        )
        assert by_depth < 0.07 * by_type


def test_batches_mix_and_a_type_from_one_batch_stays_apart():
    types = np.r_[np.arange(450) % 3, np.arange(600) % 4]
    batches = (np.arange(1050) >= 450).astype(int)
    adata, shared = cells_of(types, 500, batches=batches), types < 3
    plain, corrected = (
        counts_only(adata, batch_key=key).get_latent_representation() for key in (None, "batch")
    )
    assert neighbours_share(plain[shared], batches[shared]) > 0.95
    assert neighbours_share(corrected[shared], batches[shared]) < 0.65
    assert neighbours_share(corrected, types) > 0.99


def test_transform_batch_removes_the_batchs_own_offsets():
    batches = np.arange(600) // 300
    model = counts_only(cells_of(np.arange(600) % 3, 500, batches=batches), batch_key="batch")
    own, common = (
        model.get_denoised(groupby="batch", transform_batch=to).diff().abs().sum().sum() for to in (None, 0)
    )
    assert common < 0.15 * own


def test_sequence_tells_what_a_peaks_few_counts_cannot():
    atac = pt.datasets.simulated_multiome(n_cells=90, n_peaks=2000, n_genes=50)["atac"]
    truth, errors = (
        pd.DataFrame(atac.layers["true_rate"]).groupby(atac.obs["cell_type"].to_numpy()).mean(),
        [],
    )
    for use_sequence in False, True:
        pt.PROTRAIT.setup_anndata(atac, use_sequence=use_sequence)
        model = pt.PROTRAIT(atac)
        model.train(2, enable_progress_bar=False)
        found = model.get_denoised(groupby="cell_type").loc[truth.index].to_numpy()
        ratios = np.log(-np.log1p(-found) / truth.to_numpy())
        ratios -= ratios.mean(1, keepdims=True)
        errors.append(ratios.var(0))
    gains = errors[0] - errors[1]
    # Without the prior, the two differ only by chance.
    assert gains.mean() > 5 * stats.sem(gains)


def test_a_gradient_stays_a_gradient():
    rng = np.random.default_rng(0)
    time = rng.uniform(-1, 1, 800)
    rates = rng.lognormal(-2, 1, 3000) * np.exp(time[:, None] * rng.normal(0, 0.7, 3000))
    first_axis = counts_only(
        anndata.AnnData(sparse.csr_matrix(rng.poisson(rates)))
    ).get_latent_representation()[:, 0]
    assert abs(np.corrcoef(first_axis, time)[0, 1]) > 0.93


def test_new_cells_land_among_the_training_cells_even_under_the_same_names():
    types = np.arange(600) % 6
    adata, new = (
        cells_of(kinds, 250, contrast=0.35, seed=seed) for seed, kinds in enumerate([types, types[::-1]])
    )
    model = counts_only(adata)
    old_places, new_places = model.get_latent_representation(), model.get_latent_representation(new)
    both = np.vstack([old_places, new_places])
    assert neighbours_share(both, np.r_[types, types[::-1]]) > neighbours_share(old_places, types) - 0.02
    assert neighbours_share(both, np.arange(1200) < 600) < 0.56


def test_results_follow_a_permutation_of_cells_and_peaks():
    adata, rng = cells_of(np.arange(300) % 3, 400), np.random.default_rng(0)
    cells, peaks = rng.permutation(300), rng.permutation(3000)
    expected = counts_only(adata).get_denoised()[cells][:, peaks]
    np.testing.assert_allclose(counts_only(adata[cells, peaks].copy()).get_denoised(), expected, atol=0.01)


def test_it_says_when_there_is_nothing_to_learn(multiome, caplog):
    noise = multiome["atac"][:200, :400].copy()
    noise.X = sparse.csr_matrix(np.random.default_rng(0).poisson(0.2, noise.shape))
    pt.PROTRAIT.setup_anndata(noise)
    model = pt.PROTRAIT(noise)
    with (
        caplog.at_level(logging.INFO),
        pytest.warns(UserWarning, match="denoising or predicting from sequence"),
    ):
        model.train(2, enable_progress_bar=False)
    assert not model.sequence_beats_baseline and "auroc_peak 0." in caplog.messages[-1]


@pytest.mark.filterwarnings(NO_GAIN)
def test_the_scored_embedding_never_sees_validation_peaks_or_hidden_entries(multiome, monkeypatch, capsys):
    atac, scored = multiome["atac"][:200, :400].copy(), []
    monkeypatch.setattr(Fit, "_score", lambda fit, cells, *_: scored.append((fit, cells)))
    monkeypatch.setattr(pt.PROTRAIT, "_report", lambda _: None)
    pt.PROTRAIT.setup_anndata(atac)
    pt.PROTRAIT(atac).train(1)
    assert "Training: 100%" in capsys.readouterr().err
    fit, cells = scored[0]
    changed = atac.X.toarray() * ~fit.held_out.hidden.toarray()
    changed[:, fit.sequences.validation] = changed[::-1, fit.sequences.validation]
    again = fit_embedding(
        OpenPeaks(CountMatrix(changed)), fit.fitted_peaks, fit.cell_order, n_latent=None, seed=0
    )
    found, expected = (torch.cdist(each.w, each.w) for each in (again.cells, cells))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


@pytest.mark.filterwarnings(NO_GAIN)
def test_peaks_without_sequence_are_denoised_and_missing_sequences_are_named(multiome):
    atac = multiome["atac"][:300, :500].copy()
    atac.var["has_sequence"] = np.arange(500) < 50
    pt.PROTRAIT.setup_anndata(atac)
    model = pt.PROTRAIT(atac)
    model.train(1, enable_progress_bar=False)
    assert model.get_denoised(groupby="cell_type").iloc[:, 50:].std().min() > 0
    del atac.varm["sequence"]
    with pytest.raises(KeyError, match="add_sequences"):
        pt.PROTRAIT.setup_anndata(atac)


@pytest.mark.parametrize("length", [601, 1344, 20_000])
def test_windows_of_any_length_equal_the_genomes(multiome, length):
    atac, columns = multiome["atac"][:1, :40].copy(), np.random.default_rng(0).permutation(40)
    windows = peak_windows(atac, columns, length)
    pt.pp.add_sequences(atac, multiome.uns["genome"], length=length, strict=False)
    np.testing.assert_array_equal(windows.cut(torch.arange(40)), atac.varm["sequence"][columns])
    assert len(windows.letters) < 400_000


@pytest.mark.filterwarnings(NO_GAIN)
def test_the_paper_preset_trains_cells_and_encoder_together(multiome, tmp_path):
    atac, rng = multiome["atac"][:100, :200].copy(), np.random.default_rng(0)
    # Each of two types opens the peaks that are made of its own two bases.
    types, kinds = np.arange(100) % 2, np.arange(200) % 2
    atac.varm["sequence"] = (2 * kinds[:, None] + rng.integers(2, size=(200, 200)) + 1) % 4
    atac.X = sparse.csr_matrix(
        rng.random((100, 200)) < np.where(types[:, None] == kinds, 0.9, 0.1), dtype=np.float32
    )
    pt.PROTRAIT.setup_anndata(atac)
    small = {"width": 16, "n_filters": 16, "feed_forward": 16, "embedder_width": 8}
    model = pt.PROTRAIT(atac, preset="paper", learning_rate=0.003, **small)
    model.train(8, enable_progress_bar=False, accumulate_grad_batches=2)
    # Training sees nine tenths of the open entries. Its loss is the entropy given the DNA, not that without.
    without_dna, given_dna = stats.bernoulli(0.45).entropy(), stats.bernoulli([0.81, 0.09]).entropy().mean()
    loss = model.history["train_loss"]["train_loss"].min()
    assert loss == pytest.approx(given_dna, abs=(without_dna - given_dna) / 4)
    assert model.get_latent_representation().shape == (100, 32)
    model.save(tmp_path)
    np.testing.assert_array_equal(pt.PROTRAIT.load(tmp_path, atac).predict("GATA"), model.predict("GATA"))
    with pytest.raises(ValueError, match="not in training"):
        model.get_latent_representation(multiome["atac"][100:110, :200])


def test_joint_training_learns_the_planted_types():
    atac = pt.datasets.simulated_multiome(n_cells=400, n_peaks=1500)["atac"]
    pt.PROTRAIT.setup_anndata(atac)
    model = pt.PROTRAIT(atac, joint=True, n_latent=32, direct_path=False, length=448)
    model.train(15, enable_progress_bar=False)
    assert neighbours_share(model.get_latent_representation(), atac.obs["cell_type"]) > 0.7
