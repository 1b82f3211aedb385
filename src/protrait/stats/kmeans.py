"""K-means that gives rare groups a cluster."""

import torch

_SEEDING_POINTS = 50_000
_BLOCK = 8192


def kmeans(
    points: torch.Tensor, n_clusters: int, generator: torch.Generator, *, rounds: int = 4
) -> torch.Tensor:
    """Return each point's cluster, numbered without gaps. Seeds favour far points, so rare groups get one."""
    pool = points[:: len(points) // _SEEDING_POINTS + 1]
    squares = pool.square().sum(1)
    distances, seeds = torch.full((len(pool),), 1e20), []
    for _ in range(n_clusters):
        ticket = torch.rand(1, generator=generator) * distances.sum()
        seed = pool[torch.searchsorted(distances.cumsum(0), ticket).clamp(max=len(pool) - 1)][0]
        distances = torch.minimum(distances, (squares - 2 * (pool @ seed) + seed @ seed).clamp(min=0))
        seeds.append(seed)
    centres = torch.stack(seeds)
    for _ in range(rounds):
        centres = cluster_means(pool, _nearest(pool, centres))
    return _nearest(points, centres)


def cluster_means(points: torch.Tensor, clusters: torch.Tensor) -> torch.Tensor:
    """Return each cluster's mean."""
    sizes = torch.bincount(clusters)
    return points.new_zeros(len(sizes), points.shape[1]).index_add_(0, clusters, points) / sizes[
        :, None
    ].clamp(min=1)


def _nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    squares = centres.square().sum(1)
    nearest = [
        torch.addmm(squares, block, centres.T, alpha=-2).min(1).indices for block in points.split(_BLOCK)
    ]
    return torch.cat(nearest).unique(return_inverse=True)[1]
