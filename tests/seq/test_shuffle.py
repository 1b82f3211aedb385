from collections import Counter
from itertools import pairwise, permutations

import numpy as np
import pytest
from scipy.stats import chisquare

from protrait.seq.alphabet import decode, encode
from protrait.seq.shuffle import dinucleotide_shuffle, scrambling_orders


@pytest.mark.parametrize("letters", ["ACAGTACGAT", "AACAGACTAA", "CANACNNAAC"])
def test_the_shuffle_is_uniform_over_every_valid_sequence(letters):
    pairs = Counter(pairwise(letters))
    candidates = {letters[0] + "".join(middle) + letters[-1] for middle in permutations(letters[1:-1])}
    valid = {candidate for candidate in candidates if Counter(pairwise(candidate)) == pairs}
    rng = np.random.default_rng(0)
    drawn = Counter(decode(dinucleotide_shuffle(encode(letters), rng)) for _ in range(100 * len(valid)))
    assert len(valid) > 5
    assert set(drawn) == valid
    assert chisquare(list(drawn.values())).pvalue > 0.001


def test_any_sequence_keeps_its_dinucleotides():
    rng = np.random.default_rng(0)
    for length in [0, 1, 2, 3, *rng.integers(4, 1500, 30)]:
        codes = rng.choice(5, length, p=rng.dirichlet([0.5] * 5)).astype(np.uint8)
        assert Counter(pairwise(dinucleotide_shuffle(codes, rng))) == Counter(pairwise(codes))


def test_scrambles_seldom_gain_a_cpg():
    sites = np.tile(encode("TCCCCAGGGGA"), (200, 1))
    orders = scrambling_orders(sites, np.random.default_rng(0))
    assert (np.sort(orders) == np.arange(11)).all()
    scrambles = [decode(site[order]) for site, order in zip(sites, orders, strict=True)]
    assert len(set(scrambles)) > 150
    assert np.mean(["CG" in scramble for scramble in scrambles]) < 0.15
