import numpy as np

from protrait.stats.pooling import neighbour_pools, pooled_correlation


def test_pools_are_equal_in_size_and_hold_neighbours():
    rng = np.random.default_rng(0)
    blob = rng.integers(4, size=1003)
    pools = neighbour_pools(10 * np.eye(4)[blob] + rng.standard_normal((1003, 4)), 40)
    assert len(np.bincount(pools)) == 40
    assert set(np.bincount(pools)) <= {25, 26}
    assert np.mean([np.bincount(blob[pools == pool]).max() / 25 for pool in range(40)]) > 0.9


def test_correlation_follows_the_share_of_counts_and_not_the_depth():
    rng = np.random.default_rng(0)
    signal, depth = rng.standard_normal((2, 60, 1))
    rates = np.hstack([np.exp(signal), np.exp(-signal), np.ones((60, 50))])
    counts = rng.poisson(500 * rates * np.exp(depth / 2))
    signals = np.hstack([signal, signal, depth, np.ones((60, 1))])
    r, p_values = pooled_correlation(signals, counts, np.array([0, 1, 2, 0]))
    assert r[0] > 0.99 and r[1] < -0.99 and p_values[2] > 0.05
    assert (r[3], p_values[3]) == (0, 1)
