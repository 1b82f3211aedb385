"""Seeded Louvain clustering."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import igraph
import numpy as np
from scipy import sparse


def louvain(graph: sparse.csr_matrix, *, resolution: float = 1.0, seed: int = 0) -> np.ndarray:
    """Cluster a symmetric weighted graph. Clusters are numbered from the largest down."""
    if not 0 < resolution < np.inf:
        raise ValueError(f"`resolution` must be a positive number, got {resolution!r}.")
    return _communities(_as_igraph(graph), resolution, seed)


def louvain_with_count(graph: sparse.csr_matrix, n_clusters: int, *, seed: int = 0) -> np.ndarray:
    """Cluster at the resolution that comes nearest to giving `n_clusters` clusters."""
    network, low, high, tried = _as_igraph(graph), 0.005, 20.0, []
    for _ in range(14):
        resolution = (low * high) ** 0.5
        tried.append(_communities(network, resolution, seed))
        n_found = tried[-1].max() + 1
        if n_found == n_clusters:
            break
        low, high = (resolution, high) if n_found < n_clusters else (low, resolution)
    return min(tried, key=lambda clusters: abs(clusters.max() + 1 - n_clusters))


@contextmanager
def seeded_igraph(seed: int) -> Iterator[None]:
    """Give igraph a generator of its own for the block."""
    igraph.set_random_number_generator(random.Random(seed))
    try:
        yield
    finally:
        igraph.set_random_number_generator(random)


def _as_igraph(graph: sparse.csr_matrix) -> igraph.Graph:
    edges = sparse.triu(graph, k=1, format="coo")
    network = igraph.Graph(n=graph.shape[0], edges=np.column_stack([edges.row, edges.col]).astype(np.int64))
    network.es["weight"] = edges.data.tolist()
    return network


def _communities(network: igraph.Graph, resolution: float, seed: int) -> np.ndarray:
    with seeded_igraph(seed):
        clusters = np.array(network.community_multilevel(weights="weight", resolution=resolution).membership)
    by_size = np.argsort(-np.bincount(clusters), kind="stable")
    return np.argsort(by_size)[clusters]
