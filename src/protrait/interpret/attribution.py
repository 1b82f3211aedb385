"""Which motif a variant breaks or makes."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from protrait.interpret.alleles import Change, window
from protrait.interpret.insertion import Insertions
from protrait.seq.motif import Motif
from protrait.seq.scan import by_width, match_threshold, one_hot, slide

# A motif must gain or lose this share of a site, and explain this share of the effect. Near 0, every random
# variant names a motif, and no more broken sites are named right.
_SMALLEST_SHARE = 0.2


class MotifAttribution:
    """Explains an effect by a change in how well a motif matches, times what that motif does in the group.

    Nearly every base lies in a match to some motif, so the match alone would name motifs that the cells
    ignore. `insertions` must give a logit for each group.
    """

    def __init__(self, motifs: list[Motif], insertions: Insertions, n_groups: int) -> None:
        self._motifs, self._insertions = motifs, insertions
        self._site_effects = np.full((len(motifs), n_groups), np.nan, dtype=np.float32)
        self._thresholds = np.array([match_threshold(motif) for motif in motifs], dtype=np.float32)
        self._log_odds = [
            (columns, np.stack([motifs[column].log_odds() for column in columns]))
            for columns in by_width(motifs).values()
        ]

    def explain(self, changes: Sequence[Change], effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return changes x groups: the motif's index, and 1 if its site is made or 0 if broken; else -1."""
        gains = self._occupancy(changes, [change.alt for change in changes])
        gains -= self._occupancy(changes, [change.ref for change in changes])
        gains[np.abs(gains) < _SMALLEST_SHARE] = 0
        for index in np.flatnonzero(gains.any(axis=0) & np.isnan(self._site_effects[:, 0])):
            self._site_effects[index] = self._insertions.effects(self._motifs[index])[0].mean(axis=0)

        motif, is_made = np.full((2, *effects.shape), -1)
        for group, site_effects in enumerate(np.nan_to_num(self._site_effects).T):
            explained = gains * site_effects * np.sign(effects[:, group, None])
            rows = np.flatnonzero(explained.max(axis=1) > _SMALLEST_SHARE * np.abs(effects[:, group]))
            motif[rows, group] = explained[rows].argmax(axis=1)
            is_made[rows, group] = gains[rows, motif[rows, group]] > 0
        return motif, is_made

    def _occupancy(self, changes: Sequence[Change], alleles: list[np.ndarray]) -> np.ndarray:
        """Return changes x motifs, from 0 to 1, for the best match that overlaps each allele."""
        best = np.empty((len(changes), len(self._motifs)), dtype=np.float32)
        lengths = np.array([len(allele) for allele in alleles])
        reach = max(map(len, self._motifs))
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            tracks = one_hot(
                np.stack([window(changes[row], alleles[row], length + 2 * reach) for row in rows.tolist()])
            )
            for columns, matrices in self._log_odds:
                margin = reach - matrices.shape[1] + 1
                best[np.ix_(rows, columns)] = slide(tracks[:, margin:-margin], matrices).max(axis=(1, 2))
        return expit(np.log(2) * (best - self._thresholds))
