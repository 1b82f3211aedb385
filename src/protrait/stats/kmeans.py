"""K-means, for code that may not need scikit-learn. SciPy's takes 75 times as long for 512 clusters."""

import torch
from torch import Tensor

# Enough for a group of one point in a thousand to be seen 50 times.
_MOST_POINTS = 50_000


def kmeans(points: Tensor, n_clusters: int, generator: torch.Generator) -> Tensor:
    """Return each point's cluster, numbered without gaps. Seeds favour far points, so rare groups get one."""
    pool = points[:: len(points) // _MOST_POINTS + 1]
    squares = pool.square().sum(1)
    distances, seeds = torch.full((len(pool),), 1e20), []
    for _ in range(n_clusters):
        ticket = torch.rand(1, generator=generator) * distances.sum()
        seed = pool[torch.searchsorted(distances.cumsum(0), ticket).clamp(max=len(pool) - 1)][0]
        distances = torch.minimum(distances, (squares - 2 * (pool @ seed) + seed @ seed).clamp(min=0))
        seeds.append(seed)
    centres = torch.stack(seeds)
    for _ in range(4):
        centres = cluster_means(pool, _nearest(pool, centres))
    return _nearest(points, centres)


def cluster_means(points: Tensor, clusters: Tensor) -> Tensor:
    """Return each cluster's mean."""
    sizes = torch.bincount(clusters).clamp(min=1)
    return points.new_zeros(len(sizes), points.shape[1]).index_add_(0, clusters, points) / sizes[:, None]


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    nearest = [torch.cdist(block, centres).min(1).indices for block in points.split(_MOST_POINTS)]
    return torch.cat(nearest).unique(return_inverse=True)[1]
