import anndata as ad
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy import sparse

import protrait as pt
from protrait.data.counts import CountMatrix
from protrait.stats.classifiers import one_vs_rest
from protrait.stats.sampling import stratified_sample
from protrait.tl._classify import _components

QUICK = {"classifiers": ["LR", "NB"], "n_pcs": 5}


@pytest.fixture
def rna():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 40, 20])
    rates = rng.lognormal(0.5, 0.8, (3, 60))[labels] * rng.lognormal(0, 0.3, (120, 1))
    obs = pd.DataFrame({"type": np.array(["T", "B", "$NK$"])[labels]}, index=[f"c{i}" for i in range(120)])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates)), obs)


def test_all_seven_and_their_vote_find_planted_types(rna):
    scores = pt.tl.classify(rna, "type", ensemble=True, n_pcs=5)
    assert list(scores.index) == ["LR", "SVM", "RF", "NB", "KNN", "DT", "GB", "ensemble"]
    assert list(scores) == ["accuracy", "auroc"] and (scores > 0.9).all(axis=None)

    bars, curves, _ = pt.pl.classification({"raw": scores, "again": scores.iloc[:2]}, label="$NK$")
    assert [bar.get_height() for bar in bars.containers[0]] == list(scores["accuracy"])
    assert len(curves.get_legend().get_texts()) == 8
    bars.figure.canvas.draw()


def test_random_labels_score_at_chance(rna):
    rna.obs["coin"] = np.random.default_rng(1).choice(["a", "b"], 120)
    scores = pt.tl.classify(rna, "coin", classifiers=["KNN", "DT"], test_size=0.5)
    assert (abs(scores - 0.5) < 0.2).all(axis=None)


def test_test_cells_do_not_shape_the_features(rna):
    train, counts = np.arange(120) % 3 > 0, rna.X.toarray()
    before = _components(CountMatrix(counts), train, 20, 5, 0)
    counts[~train, :5] += 500
    np.testing.assert_array_equal(_components(CountMatrix(counts), train, 20, 5, 0)[train], before[train])


def test_named_test_cells_are_the_ones_scored(rna):
    held_out = rna.obs_names[::4]
    rna.obs.loc[held_out, "type"] = rna.obs.loc[held_out, "type"].map({"T": "B", "B": "$NK$", "$NK$": "T"})
    assert (pt.tl.classify(rna, "type", test_cells=held_out, **QUICK)["accuracy"] < 0.1).all()


def test_depth_storage_and_container_do_not_matter(rna):
    rna.obs["type"] = np.random.default_rng(0).permutation(rna.obs["type"].to_numpy())
    rna.layers["denoised"] = rna.X.toarray() * np.resize([0.5, 0.25, 2], (120, 1))
    expected = pt.tl.classify(rna, "type", **QUICK)
    found = pt.tl.classify(MuData({"rna": rna}), "type", layer="denoised", mod="rna", **QUICK)
    pd.testing.assert_frame_equal(found, expected)


def test_unlabelled_cells_and_rare_labels_are_left_out(rna):
    rna.obs.loc[["c0", "c1"], "type"], rna.obs.loc["c2", "type"] = "rare", None
    with pytest.warns(UserWarning, match="'rare'"):
        scores = pt.tl.classify(rna, "type", **QUICK)
    assert set(scores.attrs["roc"]["LR"]) == {"T", "B", "$NK$"} and (scores["accuracy"] == 1).all()


def test_bad_input_is_named(rna):
    with pytest.raises(KeyError, match="'XGB'"):
        pt.tl.classify(rna, "type", classifiers=["XGB"])
    with pytest.raises(ValueError, match="two labels or more"):
        pt.tl.classify(rna[:60], "type")
    rna.X = rna.X.toarray() - 1
    with pytest.raises(ValueError, match="non-negative"):
        pt.tl.classify(rna, "type")


def test_the_split_keeps_each_labels_share():
    labels = np.repeat([0, 1, -1, 2], [100, 10, 7, 2])
    rows = stratified_sample(labels, 0.3, np.random.default_rng(0), fewest=2)
    assert np.bincount(labels[rows]).tolist() == [30, 3, 2]


def test_auroc_is_the_share_of_rightly_ordered_pairs():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(0, 3, 90), rng.random((90, 3))
    shares = [np.mean(p[labels == i][:, None] > p[labels != i]) for i, p in enumerate(probabilities.T)]
    assert one_vs_rest(labels, probabilities)[0] == pytest.approx(np.mean(shares))
