"""One shift for each batch, from cells that have a counterpart in the other batches."""

import torch

from protrait.stats.kmeans import cluster_means

# A mean shift needs no more cells than this on either side, and the cost is its square.
_MOST_CELLS = 1000
# With more neighbours, a small type that one batch alone holds finds partners in other types.
_N_NEIGHBOURS = 10
# Mutual neighbours lie on the near edges of two groups, so a round closes only a part of the gap.
_N_ROUNDS = 15
# A batch with this many cells gets half of its estimated shift, or a tiny batch would lose its types.
_PRIOR_CELLS = 3


def batch_shifts(scores: torch.Tensor, batches: torch.Tensor, n_batches: int) -> torch.Tensor:
    """Return batches x latent shifts that bring mutual nearest neighbours together.

    Matching batch means instead would mistake a type that only one batch holds for a batch effect.
    The cells must be in random order.
    """
    shifts = torch.zeros(n_batches, scores.shape[1])
    present = batches.unique().tolist()
    if len(present) < 2:
        return shifts
    sizes = torch.bincount(batches, minlength=n_batches)
    trust = sizes / (sizes + _PRIOR_CELLS)
    means = cluster_means(scores, batches)
    shifts[: len(means)] = means * trust[: len(means), None]
    own = {batch: (batches == batch).nonzero()[:_MOST_CELLS, 0] for batch in present}
    others = {batch: (batches != batch).nonzero()[:_MOST_CELLS, 0] for batch in present}
    for _ in range(_N_ROUNDS):
        for batch in present:
            cells, reference = (scores[rows] - shifts[batches[rows]] for rows in (own[batch], others[batch]))
            shifts[batch] += trust[batch] * _gap(cells, reference)
    return shifts - sizes / sizes.sum() @ shifts


def _gap(cells: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    distances = torch.cdist(cells, reference)
    near, partners = distances.topk(min(_N_NEIGHBOURS, len(reference)), largest=False)
    reach = distances.topk(min(_N_NEIGHBOURS, len(cells)), dim=0, largest=False).values[-1]
    return (cells[:, None] - reference[partners])[near <= reach[partners]].mean(0)
