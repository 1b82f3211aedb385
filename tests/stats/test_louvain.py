import random

import numpy as np
from scipy import sparse

from protrait.stats.louvain import louvain, louvain_with_count
from protrait.stats.neighbors import connectivities, nearest_neighbors


def unstructured_graph():
    return connectivities(*nearest_neighbors(np.random.default_rng(0).random((400, 2)), 10))


def test_cliques_are_found_and_numbered_by_size():
    graph = sparse.block_diag([sparse.csr_matrix(np.ones((n, n))) for n in (5, 20, 10)], format="csr")
    np.testing.assert_array_equal(louvain(graph), np.repeat([2, 0, 1], [5, 20, 10]))


def test_weights_decide():
    weights = np.full((12, 12), 0.01)
    weights[:7, :7] = weights[7:, 7:] = 1
    np.testing.assert_array_equal(louvain(sparse.csr_matrix(weights)), np.repeat([0, 1], [7, 5]))


def test_the_seed_alone_decides_and_global_state_is_untouched():
    graph, state = unstructured_graph(), random.getstate()
    first = louvain(graph, seed=1)
    assert random.getstate() == state
    random.random()
    np.testing.assert_array_equal(louvain(graph, seed=1), first)
    assert (louvain(graph, seed=2) != first).any()


def test_resolution_sets_the_number_of_clusters():
    graph = unstructured_graph()
    assert louvain(graph, resolution=0.1).max() < louvain(graph).max() < louvain(graph, resolution=5).max()
    assert louvain_with_count(graph, 6).max() == 5
