import numpy as np

from protrait.io.jaspar import find_motifs
from protrait.seq.alphabet import reverse_complement
from protrait.seq.scan import match_threshold, one_hot, slide


def test_sliding_sums_the_matrix_entries_on_each_strand():
    rng = np.random.default_rng(0)
    codes, matrices = rng.integers(5, size=(2, 12)).astype(np.uint8), rng.normal(size=(3, 5, 4))
    scores = slide(one_hot(codes), matrices)
    assert scores.shape == (2, 8, 2, 3)
    for row, start, strand, index in np.ndindex(scores.shape):
        site = codes[row, start : start + 5]
        site = reverse_complement(site) if strand else site
        expected = sum(matrices[index, position, base] for position, base in enumerate(site) if base < 4)
        assert abs(scores[row, start, strand, index] - expected) < 1e-5


def test_the_threshold_passes_most_sites_and_little_random_dna():
    rng = np.random.default_rng(0)
    for motif in find_motifs(["GATA1", "CTCF", "ZEB1"]):
        sites, random = motif.sample(2000, rng), rng.integers(4, size=(2000, len(motif)))
        passing = [
            (slide(one_hot(codes), motif.log_odds()[None])[:, 0, 0, 0] >= match_threshold(motif)).mean()
            for codes in (sites, random)
        ]
        assert passing[0] > 0.7
        assert passing[1] < 0.005
