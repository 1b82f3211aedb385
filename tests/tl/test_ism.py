import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import roc_auc_score

import protrait as pt
from protrait.seq.alphabet import decode


@pytest.fixture
def atac(multiome):
    return multiome["atac"]


@pytest.mark.parametrize("dna", ["ttAGATAAGgrNc", "CAGATAAGGT"])
def test_scores_equal_brute_force_through_predict(dna, atac, trained_protrait, predicted_logits):
    mutants = [dna[:at] + base + dna[at + 1 :] for at in range(len(dna)) for base in "ACGT"]
    logits = predicted_logits(mutants).reshape(-1, len(dna), 4)
    expected = logits - logits.mean(axis=2, keepdims=True)
    scores = pt.tl.ism(atac, trained_protrait, dna)
    assert scores.dims == ("cell", "position", "base")
    np.testing.assert_allclose(scores, expected, atol=1e-4)

    grouped = pt.tl.ism(atac, trained_protrait, dna, groupby="cell_type", specific=True)
    in_group = (atac.obs["cell_type"] == "Ery").to_numpy()
    np.testing.assert_allclose(
        grouped.sel(group="Ery"), expected[in_group].mean(0) - expected.mean(0), atol=1e-4
    )


def test_a_peak_its_coordinates_and_its_dna_agree(atac, trained_protrait):
    peak, options = atac.var.iloc[5], {"groupby": "cell_type"}
    centre = (peak["start"] + peak["end"]) // 2
    by_name = pt.tl.ism(atac, trained_protrait, peak.name, width=21, **options)
    by_place = pt.tl.ism(atac, trained_protrait, f"1:{centre - 10:,}-{centre + 11:,}", **options)
    by_dna = pt.tl.ism(atac, trained_protrait, decode(atac.varm["sequence"][5]), width=21, **options)
    xr.testing.assert_allclose(by_name, by_place)
    np.testing.assert_allclose(by_name, by_dna)
    assert (by_name.attrs["chrom"], by_name["position"][0], by_dna["position"][0]) == (
        "chr1",
        centre - 10,
        662,
    )


def test_planted_sites_stand_out(atac, trained_protrait):
    truth = atac.uns["truth"]
    sites = truth["sites"].join(truth["motifs"]["cell_type"], on="motif").query("cell_type != 'all'")
    importances, is_site = [], []
    for peak, group in sites.groupby("cell_type")[["peak", "cell_type"]].head(3).drop_duplicates().to_numpy():
        scores = pt.tl.ism(atac, trained_protrait, peak, groupby="cell_type", specific=True, width=300)
        own = sites[(sites["peak"] == peak) & (sites["cell_type"] == group)]
        importances += list(scores.where(scores["base"] == scores["ref"]).sum("base").sel(group=group).values)
        is_site += [((own["start"] <= at) & (at < own["end"])).any() for at in scores["position"].values]
    assert roc_auc_score(is_site, importances) > 0.9


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ("GATA1", "neither a peak"),
        ("", "neither a peak"),
        ("chr1:100-5000", "wider than"),
        ("chr99:100-200", "no contig"),
        ("chr1:90000000-90000100", "build"),
        ("chr1:200-100", "empty"),
    ],
)
def test_a_bad_region_names_the_cause(region, cause, atac, trained_protrait):
    with pytest.raises(ValueError, match=cause):
        pt.tl.ism(atac, trained_protrait, region)
