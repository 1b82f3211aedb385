"""Signs that peaks were called on another build of the genome."""

import numpy as np
import pandas as pd

from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.seq.composition import kmer_frequencies, paired_p_value

# The stated share of peaks that may lie on scaffolds or gaps which the genome lacks.
_MOST_WITHOUT_SEQUENCE = 0.05
# The stated size from which composition is tested: real sets of this size give p below 1e-50.
_FEWEST_PEAKS = 1_000
# Bounds the test's time, and keeps a trifling difference from becoming significant.
_MOST_PEAKS = 5_000
# The stated test: 3-mers of the central 200 bases, against those 1 kb away, which lie outside a usual peak.
_K, _WIDTH, _FLANK_DISTANCE = 3, 200, 1_000
# The chance that a wrong build passes. Real peaks shifted by 2 to 300 kb gave p above 0.003.
_LARGEST_P = 1e-4


def build_mismatch(peaks: pd.DataFrame, genome: Genome) -> str | None:
    """Return a sentence on why the genome seems not to fit the peaks, or None if it fits."""
    signs = [_past_the_end(peaks), _without_sequence(peaks, genome), _like_their_flanks(peaks, genome)]
    return " ".join(filter(None, signs)) or None


def _past_the_end(peaks: pd.DataFrame) -> str | None:
    past = peaks[(peaks["contig_length"] > 0) & (peaks["start"] >= peaks["contig_length"])]
    if past.empty:
        return None
    return (
        f"{len(past):,} peaks start past their contig's end, such as {past.index[0]!r} "
        f"on a contig of {past['contig_length'].iloc[0]:,} bases."
    )


def _without_sequence(peaks: pd.DataFrame, genome: Genome) -> str | None:
    lacking = peaks[~peaks["has_sequence"]]
    if len(lacking) <= _MOST_WITHOUT_SEQUENCE * len(peaks):
        return None
    return (
        f"{len(lacking):,} of {len(peaks):,} peaks lack sequence, such as {lacking.index[0]!r}; "
        f"the genome's first contigs are {', '.join(list(genome.lengths)[:3])}."
    )


def _like_their_flanks(peaks: pd.DataFrame, genome: Genome) -> str | None:
    sequenced = peaks[peaks["has_sequence"]]
    if len(sequenced) <= _FEWEST_PEAKS or _composition_p_value(sequenced, genome) < _LARGEST_P:
        return None
    return (
        f"The centres of {len(sequenced):,} peaks have the same {_K}-mer composition as their flanks, "
        "as random places or genome-wide tiles would."
    )


def _composition_p_value(peaks: pd.DataFrame, genome: Genome) -> float:
    """Test whether peak centres differ from their flanks, in any direction of k-mer space."""
    peaks = peaks.sort_values(["chrom", "start"])
    peaks = peaks.iloc[np.linspace(0, len(peaks) - 1, min(len(peaks), _MOST_PEAKS)).astype(int)]
    span = _WIDTH + 2 * _FLANK_DISTANCE
    starts = window_starts(peaks["start"].to_numpy(), peaks["end"].to_numpy(), span)
    windows = genome.fetch(peaks["chrom"], starts, span)
    left, centre, right = (
        kmer_frequencies(windows[:, offset : offset + _WIDTH], _K)
        for offset in (0, _FLANK_DISTANCE, 2 * _FLANK_DISTANCE)
    )
    # A flank that is all N has no composition, and gets no weight.
    flanks = left + right
    weight = flanks.sum(axis=1, keepdims=True)
    return paired_p_value(centre * weight - flanks * centre.sum(axis=1, keepdims=True))
