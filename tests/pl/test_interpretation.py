import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.special import expit

import protrait as pt
from protrait.pl._logo import draw_logo

HOSTILE = r"$\notmath{$"


@pytest.fixture(scope="module")
def atac(scored_multiome):
    atac = scored_multiome["atac"].copy()
    atac.obs["type"] = atac.obs["cell_type"].cat.rename_categories({"B": HOSTILE})
    atac.obsm["X_umap"] = np.random.default_rng(0).random((atac.n_obs, 2))
    return atac


@pytest.fixture(scope="module")
def gata_site(atac):
    return atac.uns["truth"]["sites"].query("motif == 'GATA1' and strand == '+'").iloc[0]


def drawn(axes):
    np.ravel(axes)[0].figure.canvas.draw()
    return axes


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_letters_stack_by_size_on_either_side_of_the_axis():
    ax = plt.subplot()
    draw_logo(ax, np.array([[2.0, 1.0, -0.5, -1.0]]), start=10)
    boxes = {patch.get_label(): patch.get_path().get_extents() for patch in ax.patches}
    spans = [(boxes[base].y0, boxes[base].y1) for base in "ACGT"]
    np.testing.assert_allclose(spans, [(1, 3), (0, 1), (-0.5, 0), (-1.5, -0.5)], atol=1e-6)
    np.testing.assert_allclose(boxes["A"].intervalx, [9.5, 10.5])


def test_the_embedding_shows_each_cells_activity(atac):
    first, second = drawn(pt.pl.tf_activity(atac, ["gata1", "MA0466"]))
    assert (first.get_title(), second.get_title()) == ("GATA1", "CEBPB")
    dots = first.collections[0]
    strongest = atac.obsm["tf_activity"]["GATA1"].to_numpy().argmax()
    np.testing.assert_allclose(dots.get_offsets()[dots.get_array().argmax()], atac.obsm["X_umap"][strongest])


def test_the_heatmap_and_violins_show_the_groups(atac):
    by_type = atac.obsm["tf_activity"][["GATA1", "EBF1"]].groupby(atac.obs["type"], observed=True)
    ax = plt.subplot()
    assert drawn(pt.pl.tf_activity(atac, ["GATA1", "EBF1"], groupby="type", ax=ax)) is ax
    np.testing.assert_allclose(ax.images[0].get_array(), by_type.mean().T)
    violins = drawn(pt.pl.tf_activity(atac, "EBF1", groupby="type", kind="violin"))
    boxes = [line.get_ydata() for line in violins.lines if np.ptp(line.get_xdata()) > 0]
    medians = [heights[0] for heights in boxes[:-1] if len(heights) == 2]
    np.testing.assert_allclose(medians, by_type.median()["EBF1"])
    assert "INVENTED" in texts(pt.pl.tf_activity(atac, groupby="type").get_yticklabels())


def test_bad_requests_name_the_fix(atac):
    with pytest.raises(KeyError, match="GATA1"):
        pt.pl.tf_activity(atac, "GATTA1")
    with pytest.raises(KeyError, match=r"sc\.tl\.umap"):
        pt.pl.tf_activity(atac, "GATA1", basis="tsne")
    with pytest.raises(ValueError, match="groupby"):
        pt.pl.tf_activity(atac, "GATA1", kind="violin")
    with pytest.raises(TypeError, match=r"pt\.tl\.rank_tfs"):
        pt.pl.rank_tfs(atac)


def test_ranks_show_one_motif_for_each_family(atac):
    axes = drawn(pt.pl.rank_tfs(pt.tl.rank_tfs(atac, "type"), groups=["Ery", HOSTILE], ax=plt.subplot()))
    leaders = texts(axes[0].get_yticklabels())
    assert leaders[0] in {"GATA1", "GATA2"}
    assert not {"GATA1", "GATA2"} <= set(leaders)


def test_links_name_the_planted_genes_on_their_sides(scored_multiome):
    ax = drawn(pt.pl.link_tfs(pt.tl.link_tfs(scored_multiome)))
    sides = {text.get_text(): np.sign(text.xy[0]) for text in ax.texts}
    assert (sides["GATA1"], sides["ZEB1"]) == (1, -1)


def test_ism_finds_and_labels_a_planted_site(atac, gata_site, trained_protrait):
    region = f"{gata_site['chrom']}:{gata_site['start'] - 20}-{gata_site['end'] + 20}"
    scores = pt.tl.ism(atac, trained_protrait, region, groupby="type", specific=True)
    logo, _, heatmap = drawn(pt.pl.ism(scores, groups=["Ery", HOSTILE], width=30))
    assert logo.get_xlim()[0] < gata_site["start"] < gata_site["end"] <= logo.get_xlim()[1] + 0.5
    assert pt.get.motifs(texts(logo.texts)[0]).popitem()[1].family == "GATA1"
    assert heatmap.images[0].get_array().shape == (4, 30)
    per_cell = pt.tl.ism(atac, trained_protrait, region)
    assert pt.pl.ism(per_cell, heatmap=False).get_ylabel() == "1,000 cells"
    assert pt.pl.ism(scores.sel(group="Ery"), heatmap=False).get_ylabel() == "Ery"


def test_a_variant_shows_ref_beside_alt(atac, gata_site, trained_protrait):
    options = {"genome": atac.uns["genome"], "groupby": "type"}
    variant = f"{gata_site['chrom']}:{gata_site['start'] + 5}:G"
    effects = pt.tl.variant_effects(atac, trained_protrait, variant, n_background=10, **options)
    bars = drawn(pt.pl.variant_effect(effects))
    expected = expit(effects[["ref_logit", "alt_logit"]].to_numpy().T.ravel())
    np.testing.assert_allclose([bar.get_height() for bar in bars.patches], expected)
    ref, alt = drawn(
        pt.pl.variant_effect(pt.tl.variant_ism(atac, trained_protrait, effects, **options), groups=["Ery"])
    )
    assert pt.get.motifs(texts(ref.texts)[0]).popitem()[1].family == "GATA1"
    assert texts(alt.texts) != texts(ref.texts)


def test_the_default_motifs_mark_different_types(scored_multiome):
    atac = scored_multiome["atac"]
    axes = pt.pl.tf_activity(atac, groupby="cell_type", kind="violin")
    shown = atac.obsm["tf_activity"][[ax.get_title() for ax in axes]]
    assert shown.groupby(atac.obs["cell_type"], observed=True).mean().idxmax().nunique() == 6
