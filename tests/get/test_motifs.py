import pytest

import protrait as pt


def test_names_are_their_own_labels_in_order():
    motifs = pt.get.motifs(["MA0139", "gata1", "GATA1"])
    assert [(label, m.name) for label, m in motifs.items()] == [
        ("MA0139", "CTCF"),
        ("gata1", "GATA1"),
        ("GATA1", "GATA1"),
    ]


def test_every_default_label_is_unique_and_finds_its_motif_again():
    motifs = pt.get.motifs()
    assert len(motifs) == 1019
    assert pt.get.motifs(list(motifs)) == motifs


def test_a_file_keeps_motifs_whose_names_repeat_or_hold_slashes(tmp_path):
    path = tmp_path / "known.motif"
    path.write_text("".join(f">ID\t{name}\t5\n1 0 0 0\n" for name in ["a/b", "a/b", "a/b", "_index"]))
    assert list(pt.get.motifs(str(path))) == ["a|b", "a|b_ID", "a|b_ID_2", "_index_ID"]


@pytest.mark.parametrize(
    ("source", "error"), [([], ValueError), (["GATA1"] * 2, ValueError), ("absent.meme", FileNotFoundError)]
)
def test_a_bad_source_is_refused(source, error):
    with pytest.raises(error):
        pt.get.motifs(source)
