"""Signs that peaks were called on another build of the genome."""

import numpy as np
import pandas as pd

from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.seq.composition import kmer_frequencies, paired_contrast

_MOST_WITHOUT_SEQUENCE = 0.05
_FEWEST_PEAKS, _MOST_PEAKS = 1_000, 5_000
_WIDTH, _FLANK_DISTANCE, _K = 200, 1_000, 3
_LARGEST_P, _SMALLEST_CONTRAST = 1e-4, 0.01


def build_doubt(peaks: pd.DataFrame, genome: Genome) -> str | None:
    """Return a sentence on why the genome seems not to fit the peaks, or None if it fits."""
    doubts = [_past_the_end(peaks), _without_sequence(peaks, genome), _like_their_flanks(peaks, genome)]
    return " ".join(filter(None, doubts)) or None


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
    if len(sequenced) <= _FEWEST_PEAKS:
        return None
    contrast, p_value = centre_contrast(sequenced, genome)
    if p_value < _LARGEST_P and contrast > _SMALLEST_CONTRAST:
        return None
    return (
        f"The centres of {len(sequenced):,} peaks have the same {_K}-mer composition as their flanks, "
        "as random places or genome-wide tiles would."
    )


def centre_contrast(peaks: pd.DataFrame, genome: Genome) -> tuple[float, float]:
    """Measure how far peak centres differ from their flanks, in any direction of k-mer space."""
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
    return paired_contrast(centre * weight - flanks * centre.sum(axis=1, keepdims=True))
