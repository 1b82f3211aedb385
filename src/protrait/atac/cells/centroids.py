"""A few weighted points that stand for all cells, so that sums over cells cost the same for any number."""

from dataclasses import dataclass

import torch

from protrait.atac.interfaces import CellWeights
from protrait.data.design import Design
from protrait.stats.kmeans import cluster_means, kmeans

_MOST_POINTS = 1024


@dataclass(frozen=True)
class Centroids:
    """Points `[w, 1]`, their log depths, and batches x points counts of the cells that they stand for."""

    design: torch.Tensor
    log_depths: torch.Tensor
    batch_sizes: torch.Tensor

    @classmethod
    def of(cls, weights: CellWeights, design: Design, generator: torch.Generator) -> "Centroids":
        """Summarise the cells, keeping each cluster's mean and the overall covariance exact."""
        cells, batches, n_batches = (
            torch.column_stack([weights.w, weights.b]),
            torch.from_numpy(design.batches),
            design.n_batches,
        )
        points, members = cells, torch.arange(len(cells))[None]
        if len(cells) > _MOST_POINTS:
            clusters = kmeans(cells, _MOST_POINTS // 2, generator)
            centres = cluster_means(cells, clusters)
            # Centres alone lose the spread within clusters, and with it the curvature of the loss.
            spread = _typical_deviations(cells - centres[clusters], clusters)
            points = torch.cat([centres + spread, centres - spread])
            members = torch.stack([clusters, clusters + len(centres)])
        sizes = torch.bincount((batches * len(points) + members).flatten(), minlength=n_batches * len(points))
        w, b = points.split([weights.w.shape[1], 1], dim=1)
        return cls(CellWeights(w, b[:, 0]).with_level(), b[:, 0], sizes.view(n_batches, -1) / len(members))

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


def _typical_deviations(deviations: torch.Tensor, clusters: torch.Tensor) -> torch.Tensor:
    def root(matrix: torch.Tensor, power: float) -> torch.Tensor:
        values, axes = torch.linalg.eigh(matrix.double())
        return (axes * values.clamp(min=1e-9) ** power @ axes.T).float()

    sizes = torch.bincount(clusters)
    last = torch.zeros_like(sizes).scatter_reduce_(0, clusters, torch.arange(len(clusters)), "amax")
    picked = deviations[last]
    return picked @ root(picked.T * sizes @ picked, -0.5) @ root(deviations.T @ deviations, 0.5)
