import numpy as np
import pytest
from Bio.Seq import Seq

from protrait.seq.alphabet import centred, decode, encode, reverse_complement


def test_case_is_ignored_and_every_other_letter_is_n():
    assert encode("ACGTNacgtn").tolist() == [0, 1, 2, 3, 4] * 2
    assert decode(encode("RYkmU-é")) == "N" * 7
    assert np.flatnonzero(encode(bytes(range(256))) != 4).tolist() == list(b"ACGTacgt")


def test_reverse_complement_matches_biopython():
    rows = np.random.default_rng(0).integers(0, 5, (6, 31), dtype=np.uint8)
    for row, other in zip(rows, reverse_complement(rows), strict=True):
        assert decode(other) == str(Seq(decode(row)).reverse_complement())


@pytest.mark.parametrize("n_bases", range(1, 9))
@pytest.mark.parametrize("length", [1, 4, 5])
def test_centred_keeps_the_middle_base_in_the_middle(n_bases, length):
    letters = "ACGTTGCA"[:n_bases]
    start = 10 + n_bases // 2 - length // 2
    assert (
        decode(centred(encode(letters), length)) == f"{'N' * 10}{letters}{'N' * 10}"[start : start + length]
    )
