import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import protrait as pt
from protrait.genome.reference import Genome
from protrait.seq.alphabet import decode

OTHER_BASE = {"A": "C", "C": "A", "G": "T", "T": "G"}


@pytest.fixture(scope="module")
def chr1(multiome):
    with Genome(multiome.uns["genome"]) as genome:
        return decode(genome.fetch(["chr1"], [0], genome.lengths["chr1"])[0])


@pytest.fixture(scope="module")
def score(multiome, trained_protrait):
    options = {"genome": multiome.uns["genome"], "groupby": "cell_type", "n_background": 20}
    return lambda variants, **more: pt.tl.variant_effects(
        multiome["atac"], trained_protrait, variants, **options | more
    )


def test_effects_equal_brute_force_through_predict(score, chr1, multiome, predicted_logits):
    at, shifts = 1200, (-5, 4)
    base, left = chr1[at], chr1[: at + 1]
    # Each allele as the VCF writes it, then the reference and the alternative sequence with their centres.
    cases = [
        ((base, OTHER_BASE[base]), (chr1, at), (chr1[:at] + OTHER_BASE[base] + chr1[at + 1 :], at)),
        ((chr1[at : at + 4], base), (chr1, at + 2), (left + chr1[at + 4 :], at + 1)),
        ((base, base + "GATAA"), (chr1, at + 1), (left + "GATAA" + chr1[at + 1 :], at + 3)),
    ]
    table = score([f"chr1:{at + 1}:{ref}:{alt}" for (ref, alt), _, _ in cases], shifts=shifts)
    in_group = (multiome["atac"].obs["cell_type"] == "Ery").to_numpy()
    for effect, (_, *alleles) in zip(table.query("group == 'Ery'")["effect"], cases, strict=True):
        ref, alt = (
            predicted_logits(dna[centre + s - 672 : centre + s + 672] for s in shifts)[in_group].mean()
            for dna, centre in alleles
        )
        assert effect == pytest.approx(alt - ref, abs=1e-4)


def test_variants_that_break_sites_outrank_others_and_name_the_motif(score, chr1, multiome):
    truth = multiome["atac"].uns["truth"]
    sites = truth["sites"].query("chrom == 'chr1' and motif == 'GATA1'").head(15)
    # The middle of TATC, and a base between the slots that hold sites.
    inside = np.where(sites["strand"] == "+", sites["start"] + 4, sites["end"] - 5)
    outside = multiome["atac"].var.loc[sites["peak"], "start"].to_numpy() + 250 - 1
    places = np.concatenate([inside, outside])
    variants = pd.DataFrame({"chrom": "1", "pos": places + 1, "alt": [OTHER_BASE[chr1[at]] for at in places]})
    table = score(variants, n_background=100).query("group == 'Ery'")
    assert roc_auc_score([1] * 15 + [0] * 15, -table["effect"]) > 0.95
    assert table["percentile"][:15].median() > 90 > table["percentile"][15:].median()
    assert list(table["peak"]) == 2 * list(sites["peak"])
    broken = table[:15].query("motif_change == 'broken'")["motif"]
    assert sum(pt.get.motifs(name)[name].family == "GATA1" for name in broken) >= 10


def test_each_allele_has_one_score_in_input_order(score, chr1, tmp_path):
    base, second = chr1[1199], chr1[1200]
    alt = OTHER_BASE[base]
    rows = [
        ("chr1", 1200, base, f"{alt},{base}"),
        ("chr1", 1200, alt, base),
        ("chrUn", 5, "A", "C"),
        ("chr1", 1200, base, "<DEL>"),
        ("chr1", 10**9, "A", "C"),
        ("chr1", 1200, base + second, alt + second),
        ("chr1", 1200, base.lower(), alt),
    ]
    with pytest.warns(UserWarning, match="1 ref_mismatch"):
        table = score(pd.DataFrame(rows, columns=["chrom", "pos", "ref", "alt"]))
    one = table.query("group == 'B'").reset_index(drop=True)
    failures = ["ref_mismatch", "unknown_contig", "unsupported_allele", "past_contig_end"]
    assert list(one["status"]) == ["scored", "scored", *failures, "scored", "scored"]
    assert one["effect"][2:6].isna().all()
    assert one["effect"][1] == pytest.approx(0, abs=1e-6)
    alone = score(f"chr1:1200:{alt}").query("group == 'B'").iloc[0]
    assert alone["ref"] == base
    np.testing.assert_allclose(one["effect"][[0, 6, 7]], alone["effect"], atol=1e-5)
    assert one["percentile"][0] == alone["percentile"]
    anndata.AnnData(uns={"effects": table}).write_h5ad(tmp_path / "effects.h5ad")
    np.testing.assert_array_equal(
        anndata.read_h5ad(tmp_path / "effects.h5ad").uns["effects"]["effect"], table["effect"]
    )


def test_many_wrong_refs_ask_about_the_build(score, chr1):
    zero_based = [f"chr1:{at}:{chr1[at]}:{OTHER_BASE[chr1[at]]}" for at in range(1000, 1020)]
    with pytest.raises(ValueError, match=r"build.*count from 1"):
        score(zero_based)
    with pytest.raises(ValueError, match="none of the variants' contigs"):
        score("scaffold9:10:A:C")
    with pytest.warns(UserWarning, match="ref_mismatch"):
        assert score(zero_based, strict=False)["effect"].isna().mean() > 0.5


def test_peaks_of_another_build_are_not_named(score):
    other = pt.datasets.simulated_multiome(n_cells=12, n_peaks=50, n_genes=50, rng=5).uns["genome"]
    with pytest.warns(UserWarning, match="`peak` is left empty"):
        table = score("chr1:1200:A", genome=other)
    assert table["peak"].isna().all()


def test_a_deletion_overlaps_the_peak_that_it_reaches_into(score, chr1, multiome):
    peak = multiome["atac"].var.iloc[0]
    first = peak["start"] - 2
    table = score([f"chr1:{first + 1}:{chr1[first : first + n]}:{chr1[first]}" for n in (2, 3)])
    assert list(table.query("group == 'B'")["peak"].notna()) == [False, True]


def test_the_logos_of_both_alleles_hold_the_variants_effect(score, chr1, multiome, trained_protrait):
    ref, alt = chr1[1199], OTHER_BASE[chr1[1199]]
    name = f"chr1:1200:{ref}:{alt}"
    scores = pt.tl.variant_ism(
        multiome["atac"], trained_protrait, name, genome=multiome.uns["genome"], groupby="cell_type"
    )
    centre = scores.sel(position=0)
    assert list(centre["ref"].values) == [ref, alt]
    effect = (centre.sel(base=alt) - centre.sel(base=ref)).sel(allele="ref")
    np.testing.assert_allclose(effect, score(name, shifts=[0])["effect"], atol=1e-4)
