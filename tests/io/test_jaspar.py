import pytest

from protrait.io.jaspar import find_motifs, jaspar, representatives
from protrait.seq.similarity import similarity


@pytest.mark.parametrize("name", ["GATA1", "gata1", "Gata1", " GATA1 ", "MA0035", "MA0035.5", "ma0035"])
def test_every_spelling_finds_the_same_matrix(name):
    (motif,) = find_motifs([name])
    assert (motif.id, motif.consensus) == ("MA0035.5", "CTAATCT")


def test_names_resolve_within_a_taxon_to_the_lowest_id():
    assert find_motifs(["GATA1"], "plants")[0].id.startswith("MA2388")
    assert [motif.id[:6] for motif in find_motifs(["CTCF", "fos::jun"])] == ["MA0139", "MA0099"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("GATTA1", "GATA1"), ("MA0035.4", "MA0035.5"), ("WRKY38", "plants"), ("TAL1", "::TAL1")],
)
def test_an_unknown_name_gets_near_matches(name, advice):
    with pytest.raises(KeyError, match=advice):
        find_motifs([name])


def test_an_unknown_taxon_lists_the_known_ones():
    with pytest.raises(ValueError, match="vertebrates"):
        jaspar("human")


def test_representatives_cover_a_taxon_better_than_a_spread_of_its_motifs():
    motifs = jaspar("vertebrates")
    chosen = representatives("vertebrates", 64)
    assert len({motif.id for motif in chosen}) == 64
    covered = [(similarity(motifs, some).max(axis=1) > 0.8).mean() for some in (chosen, motifs[::16])]
    assert covered[0] > covered[1] + 0.05


def test_a_small_taxon_gives_all_that_it_has():
    assert len(representatives("nematodes", 256)) == len(jaspar("nematodes")) == 103
