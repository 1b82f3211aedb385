import pytest

from protrait.genome.regions import contig_key, match_region, parse_region, parse_regions


@pytest.mark.parametrize(
    "name",
    [
        "chr1:1000-1600",
        "chr1-1000-1600",
        "chr1_1000_1600",
        "chr1:1,000-1,600",
        "chr1:1000:1600",
        " chr1\t1000\t1600\n",
        "chr1: 1000 - 1600",
        "chr1:1000\u20131600",
    ],
)
def test_spellings_of_one_peak(name):
    assert parse_region(name) == ("chr1", 1000, 1600)


@pytest.mark.parametrize(
    "contig", ["chr11_KI270721v1_random", "scaffold_12", "HLA-A*01:01", "GL000194.1", "2"]
)
@pytest.mark.parametrize("pattern", ["{}_1_900", "{}:1-900", "{}-1-900"])
def test_contig_names_may_hold_separators(contig, pattern):
    assert parse_region(pattern.format(contig)) == (contig, 1, 900)


@pytest.mark.parametrize("name", ["GATA1", "chr1:100", "chr1:1,00-200", "chr1:1.5-9", "ACGT", ":1-2", ""])
def test_other_text_is_no_region(name):
    assert match_region(name) is None
    with pytest.raises(ValueError, match="not a region"):
        parse_region(name)


def test_a_reversed_region_is_refused():
    with pytest.raises(ValueError, match="chr1:600-100"):
        parse_region("chr1:600-100")


def test_aliases_share_a_key_and_others_do_not():
    pairs = [("2L", "chr2L"), ("MT", "chrM"), ("Chr1", "1"), ("KI270721.1", "chr11_KI270721v1_random")]
    pairs += [("GL000220.1", "chrUn_gl000220"), ("11", "chr11")]
    assert all(contig_key(one) == contig_key(other) for one, other in pairs)
    assert len({contig_key(one) for one, _ in pairs}) == len(pairs)


@pytest.mark.parametrize("name", ["chr1:100-600", "chr1-100-600"])
def test_a_repeated_peak_keeps_its_place_once_made_unique(name):
    assert parse_regions([name, f"{name}-1"]) == [("chr1", 100, 600)] * 2
