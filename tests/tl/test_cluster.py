import anndata as ad
import numpy as np
import pandas as pd
import pytest
from mudata import MuData

import protrait as pt


@pytest.fixture
def blobs():
    labels = np.repeat([0, 1, 2], [90, 70, 60])
    points = np.random.default_rng(0).normal(size=(220, 10)) + 12 * np.eye(10)[labels]
    obs = pd.DataFrame({"type": np.array(["a", "b", "c"])[labels]}, index=[f"c{i}" for i in range(220)])
    return ad.AnnData(points, obs, obsm={"X_test": points})


def test_clusters_are_the_planted_groups_and_survive_saving(blobs, tmp_path):
    pt.tl.cluster(blobs, use_rep="X_test", resolution=0.5)
    blobs.write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    assert list(loaded.obs["louvain"]) == list(np.repeat(["0", "1", "2"], [90, 70, 60]))


def test_scanpy_takes_the_graph(blobs):
    import scanpy as sc

    pt.tl.cluster(blobs, use_rep="X", resolution=2)
    assert sc.Neighbors(blobs).n_neighbors == 15
    sc.tl.paga(blobs, groups="louvain")
    types = blobs.obs.groupby("louvain", observed=True)["type"].first().to_numpy()
    one, other = blobs.uns["paga"]["connectivities"].nonzero()
    assert len(one) and (types[one] == types[other]).all()


def test_mudata_with_labels_only_in_the_global_obs(blobs):
    labels = blobs.obs.pop("type")
    mdata = MuData({"peaks": blobs})
    mdata.obs["type"] = labels
    pt.tl.cluster(mdata, use_rep="X_test", resolution=0.5, mod="peaks", rng=np.random.default_rng(0))
    assert mdata["peaks"].obs["louvain"].nunique() == 3
    assert pt.tl.score_embedding(mdata, use_rep="X_test", label_key="type", mod="peaks")["label_score"] == 1


def test_scores_leave_out_unlabelled_cells_and_change_nothing(blobs):
    blobs.obs.loc[blobs.obs_names[::15], "type"] = None
    blobs.obsm["X_test"][::15] = np.nan
    scores = pt.tl.score_embedding(blobs, use_rep="X_test", label_key="type", resolution="match")
    assert scores.drop("silhouette").to_dict() == pytest.approx(
        dict.fromkeys(["ari", "ami", "v_score", "fmi", "label_score"], 1)
    )
    assert 0.6 < scores["silhouette"] < 0.9
    assert list(blobs.obs) == ["type"] and not blobs.obsp


def test_shuffled_labels_score_at_chance(blobs):
    blobs.obs["type"] = np.random.default_rng(0).permutation(blobs.obs["type"].to_numpy())
    scores = pt.tl.score_embedding(blobs, use_rep="X_test", label_key="type")
    assert abs(scores["ari"]) < 0.03 and scores["label_score"] == pytest.approx(0.34, abs=0.03)


def test_fewer_cells_than_neighbours(blobs):
    few = blobs[85:95].copy()
    pt.tl.cluster(few, use_rep="X_test")
    assert pd.crosstab(few.obs["louvain"], few.obs["type"]).min(axis=1).max() == 0


def test_bad_input_is_named_and_leaves_no_trace(blobs):
    with pytest.raises(KeyError, match=r"X_pca.*X_test"):
        pt.tl.cluster(blobs, use_rep="X_pca")
    with pytest.raises(ValueError, match="resolution"):
        pt.tl.cluster(blobs, use_rep="X_test", resolution=-1)
    blobs.obsm["X_test"][7, 2] = np.inf
    with pytest.raises(ValueError, match="'c7'"):
        pt.tl.cluster(blobs, use_rep="X_test")
    assert not blobs.obsp and not blobs.uns
