import numpy as np

from protrait.io.jaspar import find_motifs
from protrait.seq.motif import Motif
from protrait.seq.similarity import family_heads, similarity


def naive_similarity(a, b):
    first, cosines = a.probabilities - 0.25, []
    for second in b.probabilities - 0.25, b.probabilities[::-1, ::-1] - 0.25:
        dots = sum(np.correlate(first[:, base], second[:, base], "full") for base in range(4))
        cosines.append(dots.max() / np.linalg.norm(first) / np.linalg.norm(second))
    return max(cosines)


def test_similarity_is_the_best_cosine_over_offsets_and_strands():
    rng = np.random.default_rng(0)
    motifs = [Motif("m", "m", rng.dirichlet([0.3] * 4, width)) for width in rng.integers(3, 20, 12)]
    expected = [[naive_similarity(a, b) for b in motifs[5:]] for a in motifs[:5]]
    np.testing.assert_allclose(similarity(motifs[:5], motifs[5:]), expected, atol=1e-5)


def test_near_copies_share_a_family():
    motifs = find_motifs(["GATA1", "CEBPA", "GATA2", "CEBPB", "CTCF"])
    heads = family_heads(similarity(motifs, motifs))
    assert heads[0] == heads[2] != heads[1] == heads[3] != heads[4] == 4
