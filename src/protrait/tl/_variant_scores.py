"""Each checked allele's effect, its percentile, and the motif behind it."""

from functools import partial

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from protrait import get
from protrait.genome.reference import Genome
from protrait.interpret.alleles import Change, allele_latents, flank_length, random_changes
from protrait.interpret.attribution import MotifAttribution
from protrait.interpret.insertion import Insertions
from protrait.tl._readout import Readout
from protrait.tl._variant_sites import SCORED, sequence_changes

_BLOCK_BASES, _N_MOTIF_BACKGROUNDS = 700_000, 12


class VariantScorer:
    """Scores alleles in the groups whose mean weights are given."""

    def __init__(
        self,
        readout: Readout,
        weights: np.ndarray,
        shifts: list[int],
        n_background: int,
        rng: np.random.Generator,
    ) -> None:
        self._readout, self._weights = readout, weights
        self._shifts, self._n_background = shifts, n_background
        self._flank = flank_length(readout.reader.length, shifts)
        self._block = max(_BLOCK_BASES // readout.reader.length, 1)
        # Separate streams keep a variant's scores the same whichever others come with it.
        motif_rng, *self._background_rngs = rng.spawn(3)
        motifs = get.motifs(taxon=readout.taxon)
        self.motif_labels = list(motifs)
        backgrounds = readout.sample_peaks(_N_MOTIF_BACKGROUNDS, motif_rng)
        insertions = Insertions(partial(readout.reader.estimator, weights=weights), backgrounds, motif_rng)
        self._attribution = MotifAttribution(list(motifs.values()), insertions, len(weights))

    def score(self, alleles: pd.DataFrame, genome: Genome) -> dict[str, np.ndarray]:
        """Return arrays of alleles x groups, by name."""
        shape = len(alleles), len(self._weights)
        ref, alt, percentile = np.full((3, *shape), np.nan, dtype=np.float32)
        motif, is_made = np.full((2, *shape), -1, dtype=np.int16)
        scored = np.flatnonzero(alleles["status"] == SCORED)
        for start in tqdm(
            range(0, len(scored), self._block), "Variants", delay=3, mininterval=1, leave=False
        ):
            rows = scored[start : start + self._block]
            changes = sequence_changes(alleles.iloc[rows], genome, self._flank)
            ref[rows], alt[rows] = self._logits(changes)
            motif[rows], is_made[rows] = self._attribution.explain(changes, alt[rows] - ref[rows])
        effect = alt - ref
        is_indel = (alleles["ref"].str.len() != alleles["alt"].str.strip("-").str.len()).to_numpy()
        for indels in np.unique(is_indel[scored]):
            rows = scored[is_indel[scored] == indels]
            for group, null in enumerate(self._background(bool(indels))):
                percentile[rows, group] = 100 * np.searchsorted(null, np.abs(effect[rows, group])) / len(null)
        bias = self._readout.typical_bias
        return {
            "effect": effect,
            "ref_logit": ref + bias,
            "alt_logit": alt + bias,
            "percentile": percentile,
            "motif": motif,
            "motif_change": is_made,
        }

    def _logits(self, changes: list[Change]) -> np.ndarray:
        return allele_latents(self._readout.reader, changes, self._shifts).swapaxes(0, 1) @ self._weights.T

    def _background(self, indels: bool) -> np.ndarray:
        """Return groups x sorted absolute effects of random variants."""
        rng, effects = self._background_rngs[indels], []
        peaks = self._readout.sample_peaks(self._n_background, rng)
        for start in range(0, len(peaks), self._block):
            ref, alt = self._logits(
                random_changes(peaks[start : start + self._block], self._flank, rng, indels=indels)
            )
            effects.append(np.abs(alt - ref))
        return np.sort(np.concatenate(effects).T)
