import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import protrait as pt
from protrait.interpret.insertion import Insertions
from protrait.seq.alphabet import decode
from protrait.seq.motif import Motif
from protrait.seq.similarity import similarity

QUICK = {"n_backgrounds": 6, "n_reference": 2}


@pytest.fixture
def atac(multiome):
    return multiome["atac"].copy()


@pytest.fixture(scope="module")
def ranks(scored_multiome):
    return pt.tl.rank_tfs(scored_multiome, "cell_type", mod="atac")


def test_activity_equals_brute_force_through_predict(atac, trained_protrait, predicted_logits, monkeypatch):
    seen, draw = [], Insertions.inserts
    monkeypatch.setattr(Insertions, "inserts", lambda self, motif: seen.append(self) or draw(self, motif))
    pt.tl.tf_activity(atac, trained_protrait, ["gata1", "CTCF"], **QUICK)
    for label, motif in pt.get.motifs(["gata1", "CTCF"]).items():
        controls, sites, _ = draw(seen[0], motif)
        assert (np.sort(sites) == np.sort(controls)).all()
        logits = []
        for inserts in sites, controls:
            sequences = seen[0].backgrounds.copy()
            sequences[:, 672 - len(motif) // 2 :][:, : len(motif)] = inserts
            logits.append(predicted_logits(map(decode, sequences)))
        change = (logits[0] - logits[1]).mean(axis=1)
        np.testing.assert_allclose(atac.obsm["tf_activity"][label], change - change.mean(), atol=1e-4)


def test_a_score_ignores_which_other_cells_and_motifs_are_there(atac, trained_protrait):
    some = atac[[40, 3, 7]].copy()
    pt.tl.tf_activity(atac, trained_protrait, ["EBF1", "GATA1"], **QUICK)
    pt.tl.tf_activity(some, trained_protrait, "GATA1", **QUICK)
    expected = atac.obsm["tf_activity"].loc[some.obs_names, ["GATA1"]]
    pd.testing.assert_frame_equal(some.obsm["tf_activity"], expected, atol=1e-5)


def test_the_reference_is_scored_again_only_if_the_model_changed(atac, trained_protrait, monkeypatch):
    drawn, draw, nulls = [], Insertions.inserts, []
    monkeypatch.setattr(Insertions, "inserts", lambda self, motif: drawn.append(motif) or draw(self, motif))
    norm = trained_protrait.encoder.stem.norm
    for changed, n_scored in (False, 3), (False, 1), (True, 3):
        drawn.clear()
        if changed:
            monkeypatch.setitem(norm._buffers, "running_mean", norm.running_mean + 0.1)
        pt.tl.tf_activity(atac, trained_protrait, "GATA1", rng=41, **QUICK)
        nulls.append(atac.uns["tf_activity"]["effects"]["null"])
        assert len(drawn) == n_scored
    np.testing.assert_array_equal(nulls[0], nulls[1])
    assert not np.allclose(nulls[0], nulls[2])


def test_each_planted_motif_leads_its_type(ranks, multiome):
    planted = multiome["atac"].uns["truth"]["motifs"].query("role != 'constant'")
    rows = ranks.set_index(["motif", "group"]).loc[list(planted["cell_type"].items())]
    assert (rows["family_rank"] == 1).all()
    assert (rows["effect_size"] > 4 * rows["standard_error"]).all()
    assert (rows["p_value"] < 0.01).all()
    assert ranks.query("motif in ['GATA1', 'GATA2']")["family"].nunique() == 1


def test_unrelated_motifs_seldom_pass(ranks, multiome):
    planted = [Motif("", "", matrix) for matrix in multiome["atac"].uns["truth"]["matrices"].values()]
    scored = pt.get.motifs(ranks.query("motif != 'INVENTED'")["motif"].unique())
    unrelated = np.array(list(scored))[similarity(list(scored.values()), planted).max(axis=1) < 0.6]
    assert len(unrelated) > 40
    assert (ranks[ranks["motif"].isin(unrelated)]["fdr"] < 0.05).mean() <= 0.05


def test_groups_that_differ_only_in_depth_have_no_significant_motif(scored_multiome):
    atac = scored_multiome["atac"].copy()
    depth = pd.Series(np.ravel(atac.X.sum(axis=1)), atac.obs_names)
    atac.obs["deep"] = depth > depth.groupby(atac.obs["cell_type"], observed=True).transform("median")
    assert pt.tl.rank_tfs(atac, "deep")["fdr"].min() > 0.05


def test_results_survive_a_file_whatever_the_names(atac, trained_protrait, tmp_path):
    (tmp_path / "m.motif").write_text(">GATA\tGata(Zf)/K562 <b>\t5\n0 0 1 0\n1 0 0 0\n0 0 0 1\n1 0 0 0\n")
    atac.obs["group"] = atac.obs["cell_type"].cat.rename_categories(lambda name: f"={name}/+")
    pt.tl.tf_activity(atac, trained_protrait, tmp_path / "m.motif", **QUICK)
    atac.uns["ranks"] = pt.tl.rank_tfs(atac, "group")
    atac.write_h5ad(tmp_path / "atac.h5ad")
    back = anndata.read_h5ad(tmp_path / "atac.h5ad")
    assert list(back.obsm["tf_activity"]) == ["Gata(Zf)|K562 <b>"]
    np.testing.assert_array_equal(
        pt.tl.rank_tfs(back, "group")["effect_size"], back.uns["ranks"]["effect_size"]
    )


def test_a_failed_call_writes_nothing(atac, trained_protrait):
    with pytest.raises(KeyError, match="GATA1"):
        pt.tl.tf_activity(atac, trained_protrait, ["CEBPB", "GATTA1"])
    with pytest.raises(ValueError, match="n_backgrounds"):
        pt.tl.tf_activity(atac, trained_protrait, "GATA1", n_backgrounds=0)
    with pytest.raises(TypeError, match="PROTRAIT"):
        pt.tl.tf_activity(atac, ["GATA1"])
    with pytest.raises(KeyError, match=r"pt\.tl\.tf_activity"):
        pt.tl.rank_tfs(atac, "cell_type")


def test_a_model_no_better_than_its_baseline_says_so(atac, trained_protrait, monkeypatch):
    monkeypatch.setattr(type(trained_protrait), "sequence_beats_baseline", False)
    with pytest.warns(UserWarning, match="baseline"):
        pt.tl.tf_activity(atac, trained_protrait, "GATA1", **QUICK)
    with pytest.warns(UserWarning, match="baseline"):
        assert not pt.tl.rank_tfs(atac, "cell_type").attrs["beats_baseline"]
    with pytest.warns(UserWarning, match="baseline"):
        assert not pt.tl.ism(atac, trained_protrait, "ACGTACGT").attrs["beats_baseline"]


def test_scanpy_takes_the_activity(scored_multiome):
    activity = pt.get.tf_activity(scored_multiome, mod="atac")
    means = sc.get.obs_df(activity, ["GATA1", "cell_type"]).groupby("cell_type", observed=True).mean()
    assert means["GATA1"].idxmax() == "Ery"
    assert activity.var.loc["GATA1", "id"] == "MA0035.5"
