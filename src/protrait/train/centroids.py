"""A few weighted points that stand for all cells, so that sums over cells cost the same for any number."""

from dataclasses import dataclass

import torch

_MOST_POINTS = 1024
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


@dataclass(frozen=True)
class Centroids:
    """Points `[w, 1]`, their log depths, and batches x points counts of the cells that they stand for."""

    design: torch.Tensor
    log_depths: torch.Tensor
    batch_sizes: torch.Tensor

    @classmethod
    def of(
        cls, cells: torch.Tensor, batches: torch.Tensor, n_batches: int, generator: torch.Generator
    ) -> "Centroids":
        """Summarise rows `[w, b]`, keeping each cluster's mean and the overall covariance exact."""
        points, members = cells, torch.arange(len(cells))[None]
        if len(cells) > _MOST_POINTS:
            clusters = kmeans(cells, _MOST_POINTS // 2, generator)
            centres = cluster_means(cells, clusters)
            # Centres alone lose the spread within clusters, and with it the curvature of the loss.
            spread = _typical_deviations(cells - centres[clusters], clusters)
            points = torch.cat([centres + spread, centres - spread])
            members = torch.stack([clusters, clusters + len(centres)])
        sizes = torch.bincount((batches * len(points) + members).flatten(), minlength=n_batches * len(points))
        return cls(with_level(points[:, :-1]), points[:, -1], sizes.view(n_batches, -1) / len(members))

    @property
    def sizes(self) -> torch.Tensor:
        """How many cells each point stands for."""
        return self.batch_sizes.sum(0)

    def logits(self, peaks: torch.Tensor) -> torch.Tensor:
        """Return peaks x points."""
        return torch.addmm(self.log_depths, peaks, self.design.T)

    def to(self, device: torch.device) -> "Centroids":
        """Return a copy on the device."""
        return Centroids(*(tensor.to(device) for tensor in vars(self).values()))


def with_level(embedding: torch.Tensor) -> torch.Tensor:
    """Append the fixed weight of a peak's overall level."""
    return torch.nn.functional.pad(embedding, (0, 1), value=1.0)


def _nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    squares = centres.square().sum(1)
    nearest = [
        torch.addmm(squares, block, centres.T, alpha=-2).min(1).indices for block in points.split(_BLOCK)
    ]
    return torch.cat(nearest).unique(return_inverse=True)[1]


def _typical_deviations(deviations: torch.Tensor, clusters: torch.Tensor) -> torch.Tensor:
    def root(matrix: torch.Tensor, power: float) -> torch.Tensor:
        values, axes = torch.linalg.eigh(matrix.double())
        return (axes * values.clamp(min=1e-9) ** power @ axes.T).float()

    sizes = torch.bincount(clusters)
    last = torch.zeros_like(sizes).scatter_reduce_(0, clusters, torch.arange(len(clusters)), "amax")
    picked = deviations[last]
    return picked @ root(picked.T * sizes @ picked, -0.5) @ root(deviations.T @ deviations, 0.5)
