"""Give each peak its DNA."""

import logging
import textwrap
import warnings
from os import PathLike

import numpy as np

from protrait._access import Data, modality
from protrait._arguments import require_count
from protrait.data.memory import require_memory
from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.pp._genome_build import build_mismatch
from protrait.pp._peaks import peak_coordinates
from protrait.seq.alphabet import N

logger = logging.getLogger(__name__)

# The stated share of N beyond which a window counts as a gap in the assembly.
_MOST_UNKNOWN_BASES = 0.1


def add_sequences(
    adata: Data,
    genome: str | PathLike[str],
    *,
    length: int = 1344,
    strict: bool = True,
    mod: str | None = None,
) -> None:
    """Store the DNA around each peak's centre.

    Coordinates are 0-based and half-open. They come from the peaks' names (`chr1:100-600`, `chr1-100-600`,
    `chr1_100_600`), or else from chromosome, start and end columns of `var`.

    Parameters
    ----------
    adata
        Cells x peaks, or a MuData that holds them. Only its names and `var` are read, so it may be backed.
    genome
        Path of a FASTA (plain or BGZF) or 2bit file. Its folder may be read-only: a FASTA file is indexed
        once, into the user's cache folder or `$PROTRAIT_CACHE`.
    length
        Bases per peak. A window that runs over a contig's end is padded with N.
    strict
        Raise if the genome looks like the wrong build: over 5% of peaks lack sequence, a peak starts past
        its contig's end, or peak centres have the k-mer composition of their flanks. If False, warn instead.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    Sets `varm["sequence"]` (uint8, 0 to 4 for ACGTN), `var["chrom"]`, `var["start"]`, `var["end"]`,
    `var["has_sequence"]` and `uns["sequence"]["params"]`. A peak has sequence if its centre lies on a contig
    and at most 10% of the bases that the contig supplies are N.

    Raises
    ------
    ValueError
        If the peaks have no coordinates, or the genome is unreadable or looks like the wrong build. The data
        are then left as they were.

    See Also
    --------
    protrait.read : Reads the counts.
    protrait.PROTRAIT : Learns from these sequences.

    Examples
    --------
    >>> pt.pp.add_sequences(atac, "hg38.fa")
    >>> atac.var["has_sequence"].mean()
    """
    adata = modality(adata, mod)
    require_count("length", length, 1, np.iinfo(np.int32).max)
    require_memory(
        adata.n_vars * int(length), f"Storing {length:,} bases per peak", "Pass a shorter `length`."
    )
    with Genome(genome) as source:
        peaks = peak_coordinates(adata, source)
        peaks["contig_length"] = source.contig_lengths(peaks["chrom"])
        starts = window_starts(peaks["start"].to_numpy(), peaks["end"].to_numpy(), length)
        windows = source.fetch(peaks["chrom"], starts, length)
        peaks["has_sequence"] = _has_sequence(windows, starts, peaks["contig_length"].to_numpy())
        mismatch = build_mismatch(peaks, source)
    if mismatch:
        question = f"{mismatch} Is {source.path.name} the build that the peaks were called on?"
        if strict:
            raise ValueError(f"{question} If it is, pass `strict=False` to go on.")
        warnings.warn(question, stacklevel=2)
    if len(absent := peaks["chrom"][peaks["contig_length"] == 0]):
        contigs = textwrap.shorten(", ".join(absent.unique()), 500)
        logger.warning("%d peaks are kept without sequence, as the genome lacks %s.", len(absent), contigs)

    adata.varm["sequence"] = windows
    for column in ("chrom", "start", "end", "has_sequence"):
        adata.var[column] = peaks[column].values
    adata.uns["sequence"] = {"params": {"genome": str(source.path), "length": int(length)}}
    logger.info("Added varm['sequence'] for %d of %d peaks.", peaks["has_sequence"].sum(), len(peaks))


def _has_sequence(windows: np.ndarray, starts: np.ndarray, contig_lengths: np.ndarray) -> np.ndarray:
    length = windows.shape[1]
    known = np.array([np.count_nonzero(window != N) for window in windows])
    supplied = np.minimum(starts + length, contig_lengths) - np.maximum(starts, 0)
    return (starts + length // 2 < contig_lengths) & (supplied - known <= _MOST_UNKNOWN_BASES * supplied)
