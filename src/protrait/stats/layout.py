"""A UMAP layout that starts at once, where umap-learn first compiles for about a minute."""

import igraph
import numpy as np
from scipy import sparse

from protrait.stats.louvain import seeded_igraph

_MIN_DIST, _START_RADIUS = 0.3, 10
# Many points give each region many updates an epoch, so they need fewer epochs.
_POINT_EPOCHS, _FEWEST_EPOCHS, _MOST_EPOCHS = 500_000, 40, 200


def umap_layout(points: np.ndarray, distances: sparse.csr_matrix, *, seed: int = 0) -> np.ndarray:
    """Return igraph's UMAP of a neighbour graph, started from the points' two leading components."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1))).astype(np.float64)
    start = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    start *= _START_RADIUS / max(np.abs(start).max(), 1e-30)
    # Identical points would feel no force, and a line would stay a line.
    start += np.random.default_rng(seed).normal(0, 0.01, start.shape)
    edges = distances.tocoo()
    network = igraph.Graph(
        len(points), np.column_stack([edges.row, edges.col]).astype(np.int64), directed=True
    )
    epochs = int(np.clip(_POINT_EPOCHS // len(points), _FEWEST_EPOCHS, _MOST_EPOCHS))
    with seeded_igraph(seed):
        layout = network.layout_umap(
            dist=edges.data.tolist(), seed=start.tolist(), min_dist=_MIN_DIST, epochs=epochs
        )
    return np.array(layout.coords, dtype=np.float32)
