"""Nearest neighbours, and the weighted graph that scanpy builds from them."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

# An exact search of so many pairs takes 14 CPU seconds. The approximate one compiles once on each machine.
MOST_EXACT_PAIRS = 50_000**2


def nearest_neighbors(
    points: np.ndarray, k: int, *, rows: np.ndarray | None = None, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and Euclidean distances of each point's `k` nearest others, nearest first.

    `rows` limits which points are asked about; their neighbours still come from all points.
    """
    if not 0 < k < len(points):
        raise ValueError(f"Cannot find {k} neighbours for each of {len(points)} cells.")
    if rows is None and len(points) ** 2 > MOST_EXACT_PAIRS:
        from pynndescent import NNDescent

        index = NNDescent(points, n_neighbors=max(k + 1, 30), random_state=seed)
        indices, distances = (found[:, : k + 1] for found in index.neighbor_graph)
    else:
        # scikit-learn would use a tree up to 15 dimensions, where it takes several times as long.
        search = NearestNeighbors(n_neighbors=k + 1, algorithm="brute" if points.shape[1] > 6 else "auto")
        distances, indices = search.fit(points).kneighbors(points if rows is None else points[rows])
    is_self = indices == (np.arange(len(points)) if rows is None else rows)[:, None]
    # Among many identical points, a point may be missing from its own list.
    is_self[~is_self.any(axis=1), -1] = True
    return indices[~is_self].reshape(-1, k), distances[~is_self].reshape(-1, k)


def as_graph(indices: np.ndarray, values: np.ndarray) -> sparse.csr_matrix:
    """Return the points x points matrix that holds each neighbour's value."""
    n_points, k = indices.shape
    arrays = (values.ravel().astype(np.float32), indices.ravel().copy(), np.arange(n_points + 1) * k)
    return sparse.csr_matrix(arrays, shape=(n_points, n_points))


def connectivities(indices: np.ndarray, distances: np.ndarray) -> sparse.csr_matrix:
    """Return UMAP's symmetric edge weights, without the many seconds that importing umap takes."""
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1, keepdims=True)
    excess = np.maximum(distances - nearest, 0).astype(np.float32)
    mean_distance = np.maximum(distances.mean(axis=1, keepdims=True), 1e-30).astype(np.float32)
    # Each point's bandwidth makes its weights sum to log2 of the neighbourhood's size; bisect its logarithm.
    wanted = np.log2(indices.shape[1] + 1)
    low, high = 1e-3 * mean_distance, 1e2 * mean_distance
    for _ in range(20):
        bandwidth = np.sqrt(low) * np.sqrt(high)
        weights = np.exp(-excess / bandwidth)
        too_wide = weights.sum(axis=1, keepdims=True) > wanted
        low, high = np.where(too_wide, low, bandwidth), np.where(too_wide, bandwidth, high)
    directed = as_graph(indices, weights)
    directed.sort_indices()
    return (directed + directed.T - directed.multiply(directed.T)).tocsr()
