import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

from protrait.stats.neighbors import connectivities, nearest_neighbors


@pytest.mark.parametrize("n_dims", [2, 20])
def test_neighbors_match_sorted_distances(n_dims):
    points = np.random.default_rng(0).normal(size=(80, n_dims))
    all_distances = cdist(points, points)
    indices, distances = nearest_neighbors(points, 7)
    np.testing.assert_array_equal(indices, np.argsort(all_distances)[:, 1:8])
    np.testing.assert_allclose(distances, np.sort(all_distances)[:, 1:8])
    rows = np.array([3, 70])
    np.testing.assert_array_equal(nearest_neighbors(points, 7, rows=rows)[0], indices[rows])


@pytest.mark.slow
def test_approximate_neighbors_are_nearly_the_exact_ones(monkeypatch):
    rng = np.random.default_rng(0)
    points = (3 * rng.normal(size=(5, 20))[np.arange(3000) % 5] + rng.normal(size=(3000, 20))).astype(
        np.float32
    )
    exact, _ = nearest_neighbors(points, 14)
    monkeypatch.setattr("protrait.stats.neighbors.MOST_EXACT_PAIRS", 0)
    monkeypatch.delattr("protrait.stats.neighbors.NearestNeighbors")
    indices, distances = nearest_neighbors(points, 14)
    # Losing one neighbour of each 14 would give 0.93.
    assert (indices[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.98
    np.testing.assert_allclose(
        distances, np.linalg.norm(points[indices] - points[:, None], axis=2), rtol=1e-4
    )
    assert (np.diff(distances) >= 0).all()


def test_identical_points_are_never_their_own_neighbours():
    indices, distances = nearest_neighbors(np.ones((30, 8)), 4)
    assert (indices != np.arange(30)[:, None]).all()
    assert (connectivities(indices, distances).data == 1).all()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_connectivities_follow_the_umap_formula(scale):
    indices, distances = nearest_neighbors(np.random.default_rng(1).normal(size=(60, 5)), 14)
    directed = np.zeros((60, 60))
    for row, excess in enumerate(distances - distances[:, :1]):
        bandwidth = brentq(lambda s, excess=excess: np.exp(-excess / s).sum() - np.log2(15), 1e-6, 1e3)
        directed[row, indices[row]] = np.exp(-excess / bandwidth)
    expected = directed + directed.T - directed * directed.T
    np.testing.assert_allclose(connectivities(indices, scale * distances).toarray(), expected, atol=1e-4)
