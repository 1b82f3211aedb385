"""A few weighted points that stand for all cells, so that sums over cells cost the same for any number."""

from dataclasses import dataclass

import torch

from protrait.stats.kmeans import cluster_means, kmeans

_MOST_POINTS = 1024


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


def _typical_deviations(deviations: torch.Tensor, clusters: torch.Tensor) -> torch.Tensor:
    def root(matrix: torch.Tensor, power: float) -> torch.Tensor:
        values, axes = torch.linalg.eigh(matrix.double())
        return (axes * values.clamp(min=1e-9) ** power @ axes.T).float()

    sizes = torch.bincount(clusters)
    last = torch.zeros_like(sizes).scatter_reduce_(0, clusters, torch.arange(len(clusters)), "amax")
    picked = deviations[last]
    return picked @ root(picked.T * sizes @ picked, -0.5) @ root(deviations.T @ deviations, 0.5)
