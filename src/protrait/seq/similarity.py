"""How alike motifs are, and families of near-copies."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from protrait.seq.motif import Motif

# The families in the shipped JASPAR table were cut here, and users' motifs must be grouped alike.
FAMILY_SIMILARITY = 0.8


def similarity(queries: Sequence[Motif], targets: Sequence[Motif]) -> np.ndarray:
    """Return queries x targets cosines of the departures from uniform DNA, at the best offset and strand.

    Positions outside the overlap count as uniform, so a half-site is only partly like its dimer.
    """
    query, best = _unit_profiles(queries), np.zeros((len(queries), len(targets)), dtype=np.float32)
    for target in _unit_profiles(targets), _unit_profiles([m.reverse_complement() for m in targets]):
        for offset in range(4 - target.shape[1], query.shape[1], 4):
            left, right = query[:, max(offset, 0) :], target[:, max(-offset, 0) :]
            overlap = min(left.shape[1], right.shape[1])
            np.maximum(best, left[:, :overlap] @ right[:, :overlap].T, out=best)
    return np.minimum(best, 1)


def family_heads(similarities: np.ndarray) -> np.ndarray:
    """Group motifs by average linkage; return for each the index of its family's most typical member."""
    heads = np.arange(len(similarities))
    if len(heads) < 2:
        return heads
    tree = linkage(squareform(1 - similarities, checks=False), "average")
    labels = fcluster(tree, 1 - FAMILY_SIMILARITY, "distance")
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        # Rounding lets the first of two tied members win on every machine.
        heads[members] = members[similarities[np.ix_(members, members)].mean(axis=1).round(4).argmax()]
    return heads


def _unit_profiles(motifs: Sequence[Motif]) -> np.ndarray:
    profiles = np.zeros((len(motifs), 4 * max(map(len, motifs))), dtype=np.float32)
    for profile, motif in zip(profiles, motifs, strict=True):
        profile[: 4 * len(motif)] = motif.probabilities.ravel() - 0.25
    return profiles / np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), 1e-9)
