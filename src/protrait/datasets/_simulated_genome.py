"""A made-up genome whose peaks hold planted binding sites."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from protrait._cache import cache_folder
from protrait.io.atomic import replacing
from protrait.seq.alphabet import BASES, decode, reverse_complement
from protrait.seq.motif import Motif

# Several, so that whole chromosomes can be held out.
_N_CHROMOSOMES = 10
# Peaks lie further apart than the 1,344 bases that the encoder reads.
_PEAK_SPACING, _PEAK_WIDTH = 2400, 500
# Sites take separate slots around the centre, so that none overwrites another.
_N_SLOTS, _SLOT_WIDTH = 6, 44
# As in the human genome, which is 41% GC and has about a quarter of the CpGs that this predicts.
_FLANK_GC, _CPG_LOSS = 0.41, 0.75


def simulate_peaks(n_peaks: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return peaks, and for each its stretch of the genome, with a GC-rich centre that keeps its CpGs."""
    chromosome = np.arange(n_peaks) * _N_CHROMOSOMES // n_peaks
    starts = (np.arange(n_peaks) - np.searchsorted(chromosome, chromosome)) * _PEAK_SPACING
    starts += (_PEAK_SPACING - _PEAK_WIDTH) // 2
    peaks = pd.DataFrame(
        {"chrom": [f"chr{number + 1}" for number in chromosome], "start": starts, "end": starts + _PEAK_WIDTH}
    )
    peaks.index = pd.Index([f"{chrom}:{start}-{end}" for chrom, start, end in peaks.to_numpy()])
    peaks["gc_excess"] = rng.uniform(0.02, 0.2, n_peaks)

    bump = np.exp(-0.5 * ((np.arange(_PEAK_SPACING) - _PEAK_SPACING / 2) / 200) ** 2).astype(np.float32)
    gc = _FLANK_GC + peaks["gc_excess"].to_numpy(np.float32)[:, None] * bump
    coin = rng.integers(2, size=gc.shape, dtype=np.uint8)
    dna = np.where(rng.random(gc.shape, dtype=np.float32) < gc, 1 + coin, 3 * coin)
    rows, columns = np.nonzero((dna[:, :-1] == BASES.index("C")) & (dna[:, 1:] == BASES.index("G")))
    lost = rng.random(len(rows)) < _CPG_LOSS * (1 - 0.6 * bump[columns])
    strand = rng.integers(2, size=lost.sum())
    dna[rows[lost], columns[lost] + strand] = np.where(strand, BASES.index("A"), BASES.index("T"))
    return peaks, dna


def plant_sites(
    peaks: pd.DataFrame, dna: np.ndarray, motifs: Sequence[Motif], rng: np.random.Generator
) -> pd.DataFrame:
    """Write up to three sites of one motif into most peaks, and a second motif into some; list the sites."""
    # Squaring favours strong sites, as selection does among those that matter.
    strong = [Motif(motif.id, motif.name, motif.probabilities**2) for motif in motifs]
    first_slot = (_PEAK_SPACING - _N_SLOTS * _SLOT_WIDTH) // 2
    sites = []
    for row, (peak, chrom, peak_start) in enumerate(peaks[["chrom", "start"]].itertuples()):
        main, second = rng.choice(len(motifs), 2, replace=False)
        chosen = [main] * rng.choice(4, p=[0.06, 0.3, 0.4, 0.24]) + [second] * int(rng.random() < 0.25)
        for index, slot in zip(chosen, rng.permutation(_N_SLOTS), strict=False):
            motif, strand = strong[index], "+-"[rng.integers(2)]
            site = motif.sample(1, rng)[0]
            offset = first_slot + slot * _SLOT_WIDTH + rng.integers(_SLOT_WIDTH - len(motif))
            dna[row, offset : offset + len(motif)] = site if strand == "+" else reverse_complement(site)
            start = peak_start - (_PEAK_SPACING - _PEAK_WIDTH) // 2 + offset
            sites.append((peak, chrom, start, start + len(motif), strand, motif.name))
    table = pd.DataFrame(sites, columns=["peak", "chrom", "start", "end", "strand", "motif"])
    return table.rename(index=str)


def cached_fasta(peaks: pd.DataFrame, dna: np.ndarray) -> Path:
    """Write the genome to the cache, under a name that its bases decide."""
    path = cache_folder("simulated") / f"genome_{hashlib.sha256(dna.tobytes()).hexdigest()[:16]}.fa"
    if not path.exists():
        with replacing(path) as draft, draft.open("w") as fasta:
            for chrom, rows in peaks.groupby("chrom", sort=False).indices.items():
                letters = decode(dna[rows].ravel())
                fasta.write(f">{chrom}\n")
                fasta.writelines(letters[i : i + 80] + "\n" for i in range(0, len(letters), 80))
    return path
