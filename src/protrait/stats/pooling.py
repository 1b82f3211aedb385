"""Correlation over separate, equal-sized pools of neighbouring cells."""

import numpy as np
from scipy.stats import pearsonr

# A median over fewer genes would follow the markers among them.
_FEWEST_COMMON_GENES = 30


def neighbour_pools(points: np.ndarray, n_pools: int) -> np.ndarray:
    """Return each point's pool, from cutting the cloud across its longest axis again and again.

    No point is in two pools, so their noise is independent.
    """
    pools, n_left = np.zeros(len(points), dtype=np.int64), n_pools // 2
    if n_left:
        centred = points - points.mean(axis=0)
        axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        order = np.argsort(centred @ (axis * np.sign(axis[np.abs(axis).argmax()])), kind="stable")
        left, right = np.split(order, [len(points) * n_left // n_pools])
        pools[left] = neighbour_pools(points[left], n_left)
        pools[right] = n_left + neighbour_pools(points[right], n_pools - n_left)
    return pools


def pooled_correlation(signals: np.ndarray, counts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return Pearson's r, and its p-value, of each column of pools x `signals` with its column of `counts`.

    Counts are logged at a common depth. Where either side is constant, r is 0 and the p-value is 1.
    """
    logs = np.log1p(counts[:, columns] / _size_factors(counts)[:, None])
    varies = (np.ptp(signals, axis=0) > 0) & (np.ptp(logs, axis=0) > 0)
    result = np.tile([[0.0], [1.0]], len(columns))
    result[:, varies] = pearsonr(signals[:, varies], logs[:, varies], axis=0)
    return result


def _size_factors(counts: np.ndarray) -> np.ndarray:
    """Return each pool's depth, near 1. Totals alone would let a few marker genes push all others down."""
    logs = np.log(counts[:, (counts > 0).all(axis=0)])
    if logs.shape[1] < _FEWEST_COMMON_GENES:
        logs = np.log(np.maximum(counts.sum(axis=1, keepdims=True), 1))
    return np.exp(np.median(logs - logs.mean(axis=0), axis=1))
