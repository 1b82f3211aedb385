import numpy as np

from protrait.io.jaspar import find_motifs, jaspar
from protrait.seq.alphabet import encode
from protrait.seq.hits import explaining_hits


def test_only_the_sites_that_score_are_named():
    gata, cebp, ebf = find_motifs(["GATA1", "CEBPB", "EBF1"])
    codes, importance = np.random.default_rng(0).integers(4, size=150, dtype=np.uint8), np.zeros(150)
    for motif, start, height in (gata.reverse_complement(), 20, 1.0), (cebp, 60, -0.6), (ebf, 110, 0):
        codes[start : start + len(motif)] = encode(motif.consensus)
        importance[start : start + len(motif)] = height * motif.information
    first, second = explaining_hits(codes, importance, jaspar(), 5, tallest=2)
    assert (first.motif.family, second.motif.family) == (gata.family, cebp.family)
    assert abs(first.start - 20) <= 2
    assert abs(second.start - 60) <= 2
