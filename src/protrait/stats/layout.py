"""A UMAP layout that starts at once, where umap-learn first compiles for about a minute."""

import igraph
import numpy as np
from scipy import sparse

from protrait.stats.louvain import seeded_igraph

# Five times as many epochs take four times as long, and raise trustworthiness by 0.002 at most.
_EPOCHS = 40
# With igraph's 0.01, fewer neighbours stay together.
_MIN_DIST = 0.3
# About the size of a finished layout. From a random or unscaled start, far distances are kept worse.
_START_RADIUS = 10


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
    with seeded_igraph(seed):
        layout = network.layout_umap(
            dist=edges.data.tolist(), seed=start.tolist(), min_dist=_MIN_DIST, epochs=_EPOCHS
        )
    return np.array(layout.coords, dtype=np.float32)
