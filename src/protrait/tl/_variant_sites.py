"""Where variants lie: in the genome, and among the peaks."""

import warnings

import numpy as np
import pandas as pd

from protrait.genome.intervals import overlapping_rows
from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.interpret.alleles import Change, trimmed
from protrait.seq.alphabet import N, decode, encode
from protrait.tl._readout import Readout

SCORED, MISMATCH, PAST_END = "scored", "ref_mismatch", "past_contig_end"
NO_CONTIG, NO_SEQUENCE, UNSUPPORTED = "unknown_contig", "no_sequence", "unsupported_allele"
STATUSES = [SCORED, MISMATCH, PAST_END, NO_CONTIG, NO_SEQUENCE, UNSUPPORTED]

# A stated limit: a longer allele would leave little of its flanks in the window.
_LONGEST_ALLELE = 200
# The wrong build leaves three REFs in four wrong; a few slips in a typed list are only flagged.
_FEWEST_WRONG, _LARGEST_SHARE_WRONG = 5, 0.25
# In another build a quarter of the bases agree, so a few peaks tell it from the right one.
_N_PEAKS_COMPARED = 20


def checked_alleles(alleles: pd.DataFrame, genome: Genome, *, strict: bool) -> pd.DataFrame:
    """Return the alleles with a `status`, and with the genome's base as `ref` where none was given."""
    table = alleles.copy()
    starts, lengths = table["pos"].to_numpy() - 1, genome.contig_lengths(table["chrom"])
    is_plain = table["ref"].str.fullmatch(f"[ACGTN]{{0,{_LONGEST_ALLELE}}}") & table["alt"].str.fullmatch(
        f"[ACGT]{{1,{_LONGEST_ALLELE}}}|-"
    )
    widths = np.where(is_plain, table["ref"].str.len().clip(lower=1), 1)
    actual = _letters(genome, table["chrom"].to_numpy(), starts, widths)
    is_given = (table["ref"] != "").to_numpy()
    table["ref"] = table["ref"].where(is_given, actual)
    status = np.select(
        [lengths == 0, starts + widths > lengths, ~is_plain, actual == "N", table["ref"] != actual],
        [NO_CONTIG, PAST_END, UNSUPPORTED, NO_SEQUENCE, MISMATCH],
        SCORED,
    )
    table["status"] = pd.Categorical(status, STATUSES)
    if strict:
        _check_build(table, actual, genome)
    if (status != SCORED).any():
        reasons = pd.Series(status[status != SCORED]).value_counts()
        counts = ", ".join(f"{n:,} {reason}" for reason, n in reasons.items())
        warnings.warn(f"Some alleles are not scored ({counts}); see the column `status`.", stacklevel=3)
    return table


def sequence_changes(alleles: pd.DataFrame, genome: Genome, flank: int) -> list[Change]:
    """Return each checked allele beside its reference, between `flank` bases of the genome."""
    cores = [trimmed(ref, alt.strip("-")) for ref, alt in zip(alleles["ref"], alleles["alt"], strict=True)]
    starts = alleles["pos"].to_numpy() - 1 + np.array([n_leading for n_leading, _, _ in cores])
    spans = genome.fetch(alleles["chrom"], starts - flank, 2 * flank + _LONGEST_ALLELE)
    return [
        Change(span[:flank], encode(ref), encode(alt), span[flank + len(ref) :][:flank])
        for span, (_, ref, alt) in zip(spans, cores, strict=True)
    ]


def overlapping_peaks(alleles: pd.DataFrame, readout: Readout, genome: Genome) -> pd.Categorical:
    """Return a peak that overlaps each reference allele, if the genome holds the peaks' stored sequences."""
    peaks, length = readout.adata.var, readout.reader.length
    rows = np.flatnonzero(peaks["has_sequence"].to_numpy() & (genome.contig_lengths(peaks["chrom"]) > 0))
    rows = rows[:: len(rows) // _N_PEAKS_COMPARED + 1]
    starts = window_starts(peaks["start"].to_numpy()[rows], peaks["end"].to_numpy()[rows], length)
    agrees = genome.fetch(peaks["chrom"].iloc[rows], starts, length) == readout.peak_windows(rows)
    if agrees.sum() < agrees.size / 2:
        message = f"The peaks are not of the build of {genome.path.name}, so `peak` is left empty."
        warnings.warn(message, stacklevel=3)
        peaks = peaks[:0]
    spans = alleles.assign(start=alleles["pos"] - 1, end=alleles["pos"] - 1 + alleles["ref"].str.len())
    return pd.Categorical.from_codes(overlapping_rows(spans, peaks), peaks.index).remove_unused_categories()


def _letters(genome: Genome, contigs: np.ndarray, starts: np.ndarray, widths: np.ndarray) -> np.ndarray:
    letters = np.empty(len(starts), dtype=object)
    for width in np.unique(widths):
        rows = np.flatnonzero(widths == width)
        codes = genome.fetch(contigs[rows], starts[rows], int(width))
        letters[rows] = ["N" if (row == N).all() else decode(row) for row in codes]
    return letters


def _check_build(table: pd.DataFrame, actual: np.ndarray, genome: Genome) -> None:
    status = table["status"]
    if (status == NO_CONTIG).all():
        raise ValueError(
            f"{genome.path.name} has none of the variants' contigs, such as {table['chrom'].iloc[0]!r}; "
            f"it has {list(genome.lengths)[:5]}. Is it the right genome?"
        )
    is_wrong = status.isin([MISMATCH, PAST_END]).to_numpy()
    n_wrong, n_compared = is_wrong.sum(), is_wrong.sum() + (status == SCORED).sum()
    if n_wrong >= _FEWEST_WRONG and n_wrong > _LARGEST_SHARE_WRONG * n_compared:
        first = table[is_wrong].iloc[0]
        raise ValueError(
            f"REF disagrees with {genome.path.name} for {n_wrong:,} of {n_compared:,} alleles: at "
            f"{first['chrom']}:{first['pos']} it is {first['ref']}, and the genome has "
            f"{actual[is_wrong][0]}. Is this the variants' build, and do their positions count from 1? "
            "If so, pass `strict=False` to score the others."
        )
