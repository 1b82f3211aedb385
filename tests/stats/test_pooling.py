import numpy as np

from protrait.stats.pooling import neighbour_pools


def test_pools_are_equal_in_size_and_hold_neighbours():
    rng = np.random.default_rng(0)
    blob = rng.integers(4, size=1003)
    pools = neighbour_pools(10 * np.eye(4)[blob] + rng.standard_normal((1003, 4)), 25)
    assert len(np.bincount(pools)) == 40
    assert set(np.bincount(pools)) <= {25, 26}
    assert np.mean([np.bincount(blob[pools == pool]).max() / 25 for pool in range(40)]) > 0.9
