import numpy as np
import pytest

from protrait.seq.motif import Motif

COUNTS = [[8, 0, 0, 0], [1, 1, 1, 1], [0, 3, 1, 0]]


def test_counts_become_probabilities_bits_and_log_odds():
    motif = Motif("m", "m", COUNTS)
    np.testing.assert_allclose(motif.probabilities[2], [0, 0.75, 0.25, 0])
    np.testing.assert_allclose(motif.information, [2, 0, 1.18872], atol=1e-5)
    np.testing.assert_allclose(motif.log_odds(0.25)[:2], np.log2([[2.5, 0.5, 0.5, 0.5], [1, 1, 1, 1]]))


def test_reverse_complement_reads_the_other_strand():
    assert Motif("m", "m", np.eye(4)[[0, 0, 2, 1]]).reverse_complement().consensus == "GCTT"


def test_cropping_keeps_the_informative_stretch():
    motif = Motif("m", "m", [[1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 1]])
    assert motif.cropped(2).consensus == "GT"
    assert len(motif.cropped(9)) == 5


def test_sampled_sites_follow_the_probabilities():
    motif = Motif("m", "m", COUNTS)
    sites = motif.sample(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.eye(4)[sites].mean(axis=0), motif.probabilities, atol=0.015)


@pytest.mark.parametrize("matrix", [[[1, 2, 3]], [[1, -1, 1, 1]], [[0, 0, 0, 0]], [[np.nan, 1, 1, 1]], []])
def test_a_bad_matrix_is_refused_by_name(matrix):
    with pytest.raises(ValueError, match="'odd'"):
        Motif("odd", "odd", matrix)
