import numpy as np
import pytest

from protrait.stats.agreement import label_score
from protrait.stats.layout import umap_layout
from protrait.stats.neighbors import as_graph, nearest_neighbors


def lay_out(points, seed=0):
    return umap_layout(points, as_graph(*nearest_neighbors(points, 9)), seed=seed)


def test_separates_groups_that_two_components_cannot():
    labels = np.arange(300) % 10
    points = 8 * np.eye(10)[labels] + np.random.default_rng(0).normal(size=(300, 10))
    assert label_score(lay_out(points), labels, 10, seed=0) > 0.95


@pytest.mark.parametrize("points", [np.zeros((12, 3)), np.arange(40.0)[:, None] // 20])
def test_is_finite_and_repeatable_on_identical_points(points):
    layout = lay_out(points)
    assert layout.shape == (len(points), 2)
    assert np.isfinite(layout).all()
    np.testing.assert_array_equal(layout, lay_out(points))
