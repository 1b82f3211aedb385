"""Separate, equal-sized pools of neighbouring cells."""

import numpy as np


def neighbour_pools(points: np.ndarray, size: int) -> np.ndarray:
    """Return each point's pool, from cutting the cloud across its longest axis again and again.

    There are `len(points) // size` pools, and no point is in two, so their noise is independent.
    """
    pools = np.empty(len(points), dtype=np.int64)
    parts = [(np.arange(len(points)), 0, max(len(points) // size, 1))]
    while parts:
        rows, first, n_pools = parts.pop()
        if n_pools == 1:
            pools[rows] = first
            continue
        centred = points[rows] - points[rows].mean(axis=0)
        axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        rows = rows[np.argsort(centred @ (axis * np.sign(axis[np.abs(axis).argmax()])), kind="stable")]
        n_left = n_pools // 2
        cut = len(rows) * n_left // n_pools
        parts += [(rows[:cut], first, n_left), (rows[cut:], first + n_left, n_pools - n_left)]
    return pools
