"""The motifs that best explain a track of per-base scores."""

from typing import NamedTuple

import numpy as np

from protrait.seq.motif import Motif
from protrait.seq.scan import by_width, match_threshold, one_hot, slide

# A site's share of the tallest letter. Without it, faint noise gets labels.
_FAINTEST_SITE = 0.3
# The cosine between scores and motif: 0.87 at best, and under 0.4 where one base holds all of the score.
_LOOSEST_FIT = 0.62


class Hit(NamedTuple):
    """A motif's site, by offsets into the track."""

    motif: Motif
    start: int
    end: int
    strength: float


def explaining_hits(
    codes: np.ndarray, importance: np.ndarray, motifs: list[Motif], n: int, *, tallest: float
) -> list[Hit]:
    """Return up to `n` separate sites that match their motif and whose informative bases score highest.

    `tallest` is the largest importance in this track and in those shown beside it.
    """
    bases = one_hot(codes)
    candidates = []
    for width, columns in by_width(motifs).items():
        if width > len(codes):
            continue
        some = [motifs[column] for column in columns]
        matches = slide(bases, np.stack([m.log_odds() for m in some])) >= [match_threshold(m) for m in some]
        profiles = np.stack([motif.probabilities - 0.25 for motif in some])
        profiles /= np.maximum(np.linalg.norm(profiles, axis=(1, 2), keepdims=True), 1e-9)
        strengths = np.abs(slide(bases * importance[:, None], profiles))
        norms = np.sqrt(np.convolve(importance**2, np.ones(width), "valid"))
        fits = strengths > _LOOSEST_FIT * norms[:, None, None]
        candidates += [
            Hit(some[index], int(start), int(start) + width, float(strengths[start, strand, index]))
            for start, strand, index in zip(*np.nonzero(matches & fits), strict=True)
        ]
    hits: list[Hit] = []
    for hit in sorted(candidates, key=lambda hit: -hit.strength):
        is_tall = np.abs(importance[hit.start : hit.end]).max() >= _FAINTEST_SITE * tallest
        if is_tall and all(hit.end <= other.start or hit.start >= other.end for other in hits):
            hits.append(hit)
    return hits[:n]
