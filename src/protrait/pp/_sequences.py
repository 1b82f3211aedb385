"""Give each peak its DNA."""

import logging
import warnings
from os import PathLike

import numpy as np
import pandas as pd

from protrait._access import Data, modality
from protrait._arguments import require_count
from protrait.data.memory import require_memory
from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.pp._build import build_doubt
from protrait.pp._peaks import peak_coordinates
from protrait.seq.alphabet import N

logger = logging.getLogger(__name__)

_MOST_UNKNOWN_BASES = 0.1
_LONGEST_WINDOW = 10_000_000
_BLOCK_BASES = 1 << 24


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
        Cells x peaks.
    genome
        Path of a FASTA (plain or BGZF) or 2bit file. Its folder may be read-only.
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

    Examples
    --------
    >>> pt.pp.add_sequences(atac, "hg38.fa")
    >>> atac.var["has_sequence"].mean()
    """
    adata = modality(adata, mod)
    require_count("length", length, 1, _LONGEST_WINDOW)
    require_memory(
        adata.n_vars * int(length), f"Storing {length:,} bases per peak", "Pass a shorter `length`."
    )
    with Genome(genome) as source:
        peaks = peak_coordinates(adata, source)
        peaks["contig_length"] = source.contig_lengths(peaks["chrom"])
        starts = window_starts(peaks["start"].to_numpy(), peaks["end"].to_numpy(), length)
        windows = source.fetch(peaks["chrom"], starts, length)
        peaks["has_sequence"] = _has_sequence(windows, starts, peaks["contig_length"].to_numpy())
        doubt = build_doubt(peaks, source)
    if doubt:
        question = f"{doubt} Is {source.path.name} the build that the peaks were called on?"
        if strict:
            raise ValueError(f"{question} If it is, pass `strict=False` to go on.")
        warnings.warn(question, stacklevel=2)
    _log_absent_contigs(peaks)

    adata.varm["sequence"] = windows
    for column in ("chrom", "start", "end", "has_sequence"):
        adata.var[column] = peaks[column].values
    adata.uns["sequence"] = {"params": {"genome": str(source.path), "length": int(length)}}
    logger.info(
        "Added varm['sequence']; %d of %d peaks have sequence.", peaks["has_sequence"].sum(), len(peaks)
    )


def _has_sequence(windows: np.ndarray, starts: np.ndarray, contig_lengths: np.ndarray) -> np.ndarray:
    length = windows.shape[1]
    blocks = np.array_split(windows, windows.size // _BLOCK_BASES + 1)
    known = np.concatenate([(block != N).sum(axis=1, dtype=np.int32) for block in blocks])
    supplied = np.minimum(starts + length, contig_lengths) - np.maximum(starts, 0)
    return (starts + length // 2 < contig_lengths) & (supplied - known <= _MOST_UNKNOWN_BASES * supplied)


def _log_absent_contigs(peaks: pd.DataFrame) -> None:
    absent = peaks["chrom"][peaks["contig_length"] == 0]
    if len(absent):
        contigs = list(absent.unique())
        listed = ", ".join(contigs[:30]) + (f" and {len(contigs) - 30} more" if len(contigs) > 30 else "")
        logger.warning("%d peaks are kept without sequence, as the genome lacks %s.", len(absent), listed)
