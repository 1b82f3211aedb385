"""Gets the peaks' DNA and places out of an AnnData."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from protrait._access import stored
from protrait.atac.peaks.windows import MAX_SHIFT, PeakWindows, Sequences, split_peaks
from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.seq.alphabet import N, centred, encode

# Further than any two places on one contig.
_CONTIG_SPACING = 2**40
_ADD_SEQUENCES = "`pt.pp.add_sequences(adata, genome)`, or set up with `use_sequence=False`,"


def stored_sequences(adata: AnnData) -> np.ndarray:
    """Return `varm["sequence"]`, checked."""
    codes = np.asarray(stored(adata, "varm", "sequence", made_by=_ADD_SEQUENCES))
    if (
        codes.dtype.kind not in "iu"
        or codes.ndim != 2
        or not codes.size
        or codes.min() < 0
        or codes.max() > N
    ):
        raise ValueError("varm['sequence'] must hold the codes 0 to 4. Run `pt.pp.add_sequences` again.")
    return codes.astype(np.uint8, copy=False)


def has_sequence(adata: AnnData) -> np.ndarray:
    """Return which peaks have sequence."""
    return stored(adata, "var", "has_sequence", made_by=_ADD_SEQUENCES).to_numpy(bool)


def genome_places(peaks: pd.DataFrame) -> np.ndarray:
    """Return each peak's centre on one axis, along which contigs lie far apart."""
    contigs = pd.factorize(peaks["chrom"].astype(str), sort=True)[0]
    return (
        contigs * _CONTIG_SPACING + (peaks["start"].to_numpy(np.int64) + peaks["end"].to_numpy(np.int64)) // 2
    )


def peak_windows(adata: AnnData, columns: np.ndarray, length: int) -> PeakWindows:
    """Return the windows of the given peaks: from `varm` if it holds enough, or else from the genome."""
    codes = stored_sequences(adata)
    if length <= codes.shape[1]:
        return PeakWindows.from_rows(codes[columns], length)
    path = stored(adata, "uns", "sequence", made_by=_ADD_SEQUENCES)["params"]["genome"]
    peaks = adata.var.iloc[columns]
    firsts = window_starts(peaks["start"].to_numpy(), peaks["end"].to_numpy(), length) - MAX_SHIFT
    span, places = length + 2 * MAX_SHIFT, genome_places(peaks)
    along = np.argsort(places)
    # Overlapping windows share their bases, so the letters never outgrow the genome.
    runs = np.split(along, np.flatnonzero(np.diff(places[along]) > span) + 1)
    sizes = [int(firsts[run[-1]] - firsts[run[0]]) + span for run in runs]
    letters, starts, filled = np.empty(sum(sizes), np.uint8), np.empty(len(peaks), np.int64), 0
    with Genome(path) as genome:
        for run, size in zip(runs, sizes, strict=True):
            letters[filled : filled + size] = genome.fetch(
                peaks["chrom"].iloc[run[:1]], firsts[run[:1]], size
            )[0]
            starts[run] = filled + firsts[run] - firsts[run[0]] + MAX_SHIFT
            filled += size
    return PeakWindows(torch.from_numpy(letters), torch.from_numpy(starts), length)


def training_sequences(adata: AnnData, features: pd.Index, length: int, seed: int) -> Sequences:
    """Return the windows of the model's peaks, split into training and validation."""
    columns = adata.var_names.get_indexer(features)
    windows, present = peak_windows(adata, columns, length), has_sequence(adata)[columns]
    parts = split_peaks(genome_places(adata.var.iloc[columns[present]]), length, np.random.default_rng(seed))
    return Sequences(windows, present, *(np.flatnonzero(present)[part] for part in parts))


def as_codes(sequences: str | Iterable[str], length: int) -> torch.Tensor:
    """Return users' DNA strings as codes, each cropped or padded around its centre."""
    rows = []
    for number, sequence in enumerate([sequences] if isinstance(sequences, str) else sequences):
        if not isinstance(sequence, str | bytes):
            raise TypeError(f"Sequence {number} is a {type(sequence).__name__}; pass DNA strings.")
        codes = encode(sequence[:0].join(sequence.split()))  # type: ignore[arg-type]
        if not len(codes) or (isinstance(sequence, str) and any(map(str.isdigit, sequence[:40]))):
            raise ValueError(
                f"Sequence {number}, {sequence[:40]!r}, is not DNA. Pass bases, not a name or coordinates."
            )
        rows.append(centred(codes, length))
    return torch.from_numpy(np.array(rows, np.uint8).reshape(-1, length))
