"""Each checked allele's effect, its percentile, and the motif behind it."""

from functools import partial

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from protrait import get
from protrait.data.counts import CHUNK_ENTRIES
from protrait.genome.reference import Genome
from protrait.interpret.alleles import Change, allele_latents, flank_length, random_changes
from protrait.interpret.attribution import MotifAttribution
from protrait.interpret.insertion import Insertions
from protrait.tl._readout import Readout
from protrait.tl._variant_sites import SCORED, sequence_changes

# Enough to name 96% of broken sites right; each costs time for every motif that matches a variant.
_N_MOTIF_BACKGROUNDS = 12


def score_alleles(
    readout: Readout,
    weights: np.ndarray,
    alleles: pd.DataFrame,
    genome: Genome,
    shifts: list[int],
    n_background: int,
    seed: int | np.random.Generator | None,
) -> pd.DataFrame:
    """Return a row for each allele and group, for the groups whose mean `weights` are given."""
    reader, flank = readout.reader, flank_length(readout.reader.length, shifts)
    block = max(CHUNK_ENTRIES // (2 * len(shifts) * reader.length), 1)
    # Separate streams keep a variant's scores the same whichever others come with it.
    motif_rng, *background_rngs = np.random.default_rng(seed).spawn(3)
    backgrounds = readout.sample_peaks(_N_MOTIF_BACKGROUNDS, motif_rng)
    insertions = Insertions(partial(reader.estimator, weights=weights), backgrounds, motif_rng)
    motifs = get.motifs(taxon=readout.taxon)
    attribution = MotifAttribution(list(motifs.values()), insertions, len(weights))

    def logits(changes: list[Change]) -> np.ndarray:
        return allele_latents(reader, changes, shifts).swapaxes(0, 1) @ weights.T

    ref, alt, percentile = np.full((3, len(alleles), len(weights)), np.nan, dtype=np.float32)
    motif, is_made = np.full((2, *ref.shape), -1, dtype=np.int16)
    scored = np.flatnonzero(alleles["status"] == SCORED)
    for rows in tqdm(_blocks(scored, block), "Variants", delay=3, mininterval=1, leave=False):
        changes = sequence_changes(alleles.iloc[rows], genome, flank)
        ref[rows], alt[rows] = logits(changes)
        motif[rows], is_made[rows] = attribution.explain(changes, alt[rows] - ref[rows])
    effect = alt - ref
    is_indel = (alleles["ref"].str.len() != alleles["alt"].str.strip("-").str.len()).to_numpy()[scored]
    for indels in np.unique(is_indel).tolist():
        rows, rng = scored[is_indel == indels], background_rngs[indels]
        peaks = _blocks(readout.sample_peaks(n_background, rng), block)
        random = np.hstack([logits(random_changes(some, flank, rng, indels=indels)) for some in peaks])
        for group, null in enumerate(np.sort(np.abs(random[1] - random[0]).T)):
            percentile[rows, group] = 100 * np.searchsorted(null, np.abs(effect[rows, group])) / len(null)
    scores = {"effect": effect, "ref_logit": ref, "alt_logit": alt, "percentile": percentile}
    table = pd.DataFrame({name: values.ravel() for name, values in scores.items()})
    table[["ref_logit", "alt_logit"]] += readout.typical_bias
    for name, codes, names in ("motif", motif, list(motifs)), ("motif_change", is_made, ["broken", "made"]):
        table[name] = pd.Categorical.from_codes(codes.ravel(), names).remove_unused_categories()
    return table


def _blocks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
