from collections import Counter
from itertools import product

import numpy as np
from scipy import stats

from protrait.seq.alphabet import decode, reverse_complement
from protrait.seq.composition import kmer_frequencies, paired_p_value


def test_frequencies_match_counting_words_on_both_strands():
    rows = np.random.default_rng(0).integers(0, 5, (5, 60), dtype=np.uint8)
    for row, found in zip(rows, kmer_frequencies(rows, 3), strict=True):
        text = f"{decode(row)}N{decode(reverse_complement(row))}"
        words = Counter(text[i : i + 3] for i in range(len(text)))
        counts = np.array([words["".join(word)] for word in product("ACGT", repeat=3)])
        np.testing.assert_allclose(found, counts / counts.sum())


def test_p_values_are_uniform_without_a_difference():
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(60):
        one, other = (kmer_frequencies(rng.integers(0, 4, (400, 30)), 2) for _ in range(2))
        p_values.append(paired_p_value(one - other))
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_one_column_gives_the_p_value_of_a_t_test():
    differences = np.random.default_rng(0).normal(0.02, 1, 20_000)
    expected = stats.ttest_1samp(differences, 0).pvalue
    assert abs(paired_p_value(np.c_[differences, -differences]) / expected - 1) < 0.01
