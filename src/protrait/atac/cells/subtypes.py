"""Components that show only within one cluster of cells.

The noise edge rises with the number of cells, so it can hide a small subtype that stands out among its kin.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from protrait.atac.cells.depth_null import DepthNull
from protrait.atac.cells.spectrum import Components, Residuals, pearson_weights
from protrait.atac.open_peaks import OpenPeaks
from protrait.stats.kmeans import kmeans

# The clusters' mean size is at least this; among fewer cells, the noise edge of all hides little.
_FEWEST_CELLS = 1000
# A cluster is searched in memory, so a larger one is sampled.
_MOST_ENTRIES = 2e7
# Sought in each cluster, of which some only repeat the known ones.
_N_COMPONENTS = 4
# Below this cosine with its truth, a find is mostly noise that crossed the edge in one of many clusters.
_LEAST_RELIABILITY = 0.6
# A find that owes more of its variance to the known components would count them twice.
_MOST_KNOWN = 0.3


@dataclass(frozen=True)
class Subtypes:
    """Weights on the peaks, and how much of each cell's sum of them comes from its own part in the fit."""

    loadings: torch.Tensor
    own_parts: torch.Tensor
    reliability: torch.Tensor

    def components(self, matrix: OpenPeaks, null: DepthNull, used: torch.Tensor) -> Components:
        """Return every cell's place on these components."""
        loadings, sums = self.loadings, self.own_parts
        if len(self.reliability):
            sums = Residuals(matrix, null, used).dot(loadings) * null.depths.sqrt()[:, None] - self.own_parts
        return Components(loadings, sums, self.reliability)


class _Find(NamedTuple):
    reliability: float
    loadings: torch.Tensor
    cells: torch.Tensor
    own_parts: torch.Tensor


def find_subtypes(
    matrix: OpenPeaks,
    null: DepthNull,
    used: torch.Tensor,
    known: torch.Tensor,
    order: torch.Tensor,
    generator: torch.Generator,
    *,
    most: int,
) -> Subtypes:
    """Cluster the cells by their `known` components, and return up to `most` new ones from the clusters."""
    n_clusters, found = min(known.shape[1] + 1, len(known) // _FEWEST_CELLS), []
    if n_clusters > 1 and most > 0:
        clusters = kmeans(torch.nn.functional.normalize(known[order]), n_clusters, generator)
        for members in order[clusters.argsort(stable=True)].split(clusters.bincount().tolist()):
            if len(members) >= _FEWEST_CELLS / 2:
                sample = members[null.n_open[members].cumsum(0) <= _MOST_ENTRIES]
                found += _within(matrix, null, used, known, sample, generator)
    found = sorted(found, key=lambda find: -find.reliability)[:most]
    loadings, own_parts = torch.zeros(matrix.shape[1], len(found)), torch.zeros(len(known), len(found))
    for column, find in enumerate(found):
        loadings[:, column], own_parts[find.cells, column] = find.loadings, find.own_parts
    return Subtypes(loadings, own_parts, torch.tensor([find.reliability for find in found]))


def _within(
    matrix: OpenPeaks,
    whole_null: DepthNull,
    used: torch.Tensor,
    known: torch.Tensor,
    sample: torch.Tensor,
    generator: torch.Generator,
) -> list[_Find]:
    """Return the components among these cells that the known ones lack."""
    cells, places = sample.sort()
    part = matrix.subset(cells.numpy())
    null = DepthNull.fit(part, used)
    # Peaks that few of these cells show would get too much weight from their own frequency.
    weights = pearson_weights((null.frequencies + whole_null.frequencies) / 2) * used
    residuals = Residuals(part, null, weights)
    spectrum = residuals.spectrum(torch.randn(len(cells), _N_COMPONENTS, generator=generator)[places])
    found = spectrum.components(residuals)
    own_parts = residuals.dot(spectrum.peaks) * null.depths.sqrt()[:, None] - found.sums
    known_axes = torch.linalg.qr(torch.column_stack([known[cells], null.depths.sqrt()])).Q
    is_new = (known_axes.T @ spectrum.cells).square().sum(0) < _MOST_KNOWN
    return [
        _Find(float(found.reliability[index]), found.loadings[:, index], cells, own_parts[:, index])
        for index in range(spectrum.n_above_noise)
        if found.reliability[index] > _LEAST_RELIABILITY and is_new[index]
    ]
