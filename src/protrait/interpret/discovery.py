"""From mutagenesis scores to motifs, through TF-MoDISco and Tomtom."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from protrait.seq.motif import Motif
from protrait.seq.scan import one_hot

# Windows are narrower than the library's defaults, which suit base-resolution models of ChIP data.
_SETTINGS = {
    "sliding_window_size": 11,
    "flank_size": 5,
    "trim_to_window_size": 20,
    "initial_flank_to_add": 3,
    "target_seqlet_fdr": 0.05,
    "n_leiden_runs": 2,
}
# TF-MoDISco's patterns have idle flanks. Trimming ends at this share of the strongest position's score.
_WEAKEST_KEPT_POSITION = 0.2


class Pattern(NamedTuple):
    """Bases that recur where the scores are large. `sign` is 1 if they open chromatin, else -1."""

    motif: Motif
    sign: int
    n_sites: int
    score: float


def find_patterns(
    tfmodisco: ModuleType, codes: np.ndarray, scores: np.ndarray, min_sites: int
) -> list[Pattern]:
    """Cluster the high-scoring stretches of sequences x positions x 4 scores; strongest in total first."""
    if not scores.any():
        return []
    found = tfmodisco.TFMoDISco(
        one_hot(codes),
        scores.astype(np.float32),
        min_metacluster_size=min_sites,
        final_min_cluster_size=min_sites,
        **_SETTINGS,
    )
    patterns = [_trimmed(one, sign) for sign, some in zip((1, -1), found, strict=True) for one in some or []]
    return sorted(patterns, key=lambda pattern: -pattern.n_sites * abs(pattern.score))


def best_matches(queries: Sequence[Motif], known: Sequence[Motif]) -> tuple[np.ndarray, np.ndarray]:
    """Return for each query the index of its best match by Tomtom, and that match's p-value."""
    from memelite import tomtom

    p_values = tomtom(*([motif.probabilities.T.copy() for motif in some] for some in (queries, known)))[0]
    return p_values.argmin(axis=1), p_values.min(axis=1)


def _trimmed(seqlet_set: Any, sign: int) -> Pattern:
    contributions = seqlet_set.contrib_scores.sum(axis=1)
    strong = np.flatnonzero(np.abs(contributions) >= _WEAKEST_KEPT_POSITION * np.abs(contributions).max())
    core = slice(strong[0], strong[-1] + 1)
    # A position can be N in every site.
    motif = Motif("", "", seqlet_set.sequence[core] + 1e-9)
    return Pattern(motif, sign, len(seqlet_set.seqlets), float(contributions[core].sum()))
