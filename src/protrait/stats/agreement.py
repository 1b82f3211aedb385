"""How well clusters and embeddings agree with known labels, which are integer codes."""

import numpy as np
from sklearn import config_context, metrics

from protrait.stats.neighbors import nearest_neighbors
from protrait.stats.sampling import MOST_SAMPLED_CELLS


def cluster_agreement(labels: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """Return the ARI, AMI, v-score and Fowlkes-Mallows index."""
    return {
        "ari": float(metrics.adjusted_rand_score(labels, clusters)),
        "ami": float(metrics.adjusted_mutual_info_score(labels, clusters)),
        "v_score": float(metrics.v_measure_score(labels, clusters)),
        "fmi": float(metrics.fowlkes_mallows_score(labels, clusters)),
    }


def label_score(points: np.ndarray, labels: np.ndarray, k: int = 50, *, seed: int = 0) -> float:
    """Return the share of each point's `k` nearest neighbours that carry its label."""
    rows = _scored_rows(len(points), seed)
    neighbors, _ = nearest_neighbors(points, k, rows=rows)
    return float(np.mean(labels[neighbors] == labels[rows, None]))


def silhouette(points: np.ndarray, labels: np.ndarray, *, seed: int = 0) -> float:
    """Return the labels' mean silhouette width, among a sample of the points if they are many."""
    rows = _scored_rows(len(points), seed)
    if not 1 < len(np.unique(labels[rows])) < len(rows):
        return float("nan")
    with config_context(working_memory=32):
        return float(metrics.silhouette_score(points[rows], labels[rows]))


def _scored_rows(n_points: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(n_points)[:MOST_SAMPLED_CELLS])
