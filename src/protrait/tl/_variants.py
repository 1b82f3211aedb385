"""Effects of genetic variants on accessibility, in each group of cells."""

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from tqdm.auto import tqdm

from protrait import get
from protrait._access import Data
from protrait._arguments import require_count
from protrait.interpret.alleles import Change, allele_latents, flank_length, random_changes, window
from protrait.interpret.attribution import MotifAttribution
from protrait.interpret.insertion import Insertions
from protrait.io.counts import require_memory
from protrait.io.genome import Genome
from protrait.io.variants import Variants, read_variants
from protrait.seq.regions import window_starts
from protrait.tl._ism import Target, score_target
from protrait.tl._readout import Readout
from protrait.tl._variant_sites import SCORED, checked_alleles, overlapping_peaks, sequence_changes

if TYPE_CHECKING:
    from protrait.model.protrait import PROTRAIT

_BLOCK_BASES = 700_000
_N_MOTIF_BACKGROUNDS, _N_PEAKS_COMPARED, _BYTES_PER_ROW = 12, 20, 200


def variant_effects(
    adata: Data,
    model: "PROTRAIT",
    variants: Variants,
    *,
    genome: str | PathLike[str],
    groupby: str,
    shifts: Sequence[int] = (-11, 0, 11),
    n_background: int = 1000,
    strict: bool = True,
    rng: int | np.random.Generator | None = 0,
    mod: str | None = None,
) -> pd.DataFrame:
    """Predict how substitutions and indels change accessibility in each group.

    Each allele is put at the centre of the model's window, and read on both strands and at each shift.

    Parameters
    ----------
    adata
        Cells x peaks, with sequences.
    model
        A trained PROTRAIT.
    variants
        A VCF (plain or gzip; BCF needs the extra `vcf`); a table or DataFrame with the columns chrom, pos
        (counted from 1), alt and optionally ref and id; or names such as `"chr1:1000:A:G"`.
    genome
        FASTA or 2bit file of the variants' build.
    groupby
        A column of `obs`.
    shifts
        Offsets of the window to average over.
    n_background
        Random substitutions, and as many short indels, near peak centres: the scale of `percentile`.
    strict
        Raise if REF disagrees with the genome for over a quarter of the alleles, and at least five.
    rng
        Seed or generator.
    mod
        The modality, if `adata` is a MuData; by default the model's.

    Returns
    -------
    One row per ALT allele and group, in input order.

    - `variant`, `chrom`, `pos`, `ref`, `alt`, `group`.
    - `status`: `scored`, or why the scores are missing, such as `ref_mismatch`.
    - `effect`: `alt_logit` minus `ref_logit`, the group's mean logits at the median training depth.
    - `percentile`: the share, from 0 to 100, of background variants of its kind with a smaller absolute
      effect.
    - `peak`: a peak that the variant overlaps.
    - `motif`, `motif_change`: the JASPAR motif whose site, `broken` or `made`, best explains the effect.

    Examples
    --------
    >>> effects = pt.tl.variant_effects(atac, model, "hits.vcf.gz", genome="hg38.fa", groupby="louvain")
    >>> effects.query("percentile > 99").dropna(subset="peak")
    """
    require_count("n_background", n_background, 1, 100_000)
    readout = Readout(adata, model, mod)
    if not len(shifts) or any(
        shift != int(shift) or abs(shift) > readout.reader.length // 4 for shift in shifts
    ):
        raise ValueError(
            f"`shifts` must be whole numbers within {readout.reader.length // 4} of 0, got {shifts}."
        )
    labels, weights = readout.group_weights(groupby)
    alleles = read_variants(variants)
    what = f"A table of {len(alleles):,} alleles in {len(labels):,} groups"
    require_memory(_BYTES_PER_ROW * len(alleles) * len(labels), what, "Score the variants in parts.")
    scorer = _Scorer(
        readout, weights, [int(shift) for shift in shifts], n_background, np.random.default_rng(rng)
    )
    with Genome(genome) as source:
        alleles = checked_alleles(alleles, source, strict=strict)
        # Repeated rows share one score.
        key = alleles.groupby(["chrom", "pos", "ref", "alt"], sort=False).ngroup().to_numpy()
        scores = scorer.score(alleles.iloc[np.unique(key, return_index=True)[1]], source)
        peaks = overlapping_peaks(
            alleles, readout.adata.var if _same_build(readout, source) else readout.adata.var[:0]
        )

    rows = np.arange(len(alleles)).repeat(len(labels))
    table = alleles.iloc[rows].reset_index(drop=True)
    table.insert(5, "group", pd.Categorical.from_codes(np.tile(np.arange(len(labels)), len(alleles)), labels))
    for name in "effect", "ref_logit", "alt_logit", "percentile":
        table[name] = scores[name][key].ravel()
    table["peak"] = peaks[rows]
    for name, names in ("motif", scorer.motif_labels), ("motif_change", ["broken", "made"]):
        table[name] = pd.Categorical.from_codes(scores[name][key].ravel(), names).remove_unused_categories()
    table.attrs["beats_baseline"] = readout.beats_baseline
    return table


def variant_ism(
    adata: Data,
    model: "PROTRAIT",
    variant: Variants,
    *,
    genome: str | PathLike[str],
    groupby: str,
    width: int = 41,
    mod: str | None = None,
) -> xr.DataArray:
    """Run :func:`ism` around both alleles of one variant, to see the site that it breaks or makes.

    Parameters
    ----------
    adata, model, genome, groupby, mod
        As for :func:`variant_effects`.
    variant
        A name such as `"chr1:1000:A:G"`, or the rows of one allele from :func:`variant_effects`.
    width
        Bases to mutate around the variant.

    Returns
    -------
    Scores with dims (`allele`, `group`, `position`, `base`), for the alleles `ref` and `alt`. `position` is
    the offset from the allele's centre, and the coordinate `ref` holds each allele's own bases.

    Examples
    --------
    >>> scores = pt.tl.variant_ism(atac, model, "chr1:1000:A:G", genome="hg38.fa", groupby="louvain")
    >>> pt.pl.variant_effect(scores)
    """
    readout = Readout(adata, model, mod)
    length = readout.reader.length
    require_count("width", width, 1, length)
    alleles = read_variants(variant).drop_duplicates(["chrom", "pos", "ref", "alt"])
    if len(alleles) != 1:
        raise ValueError(f"`variant` must be one allele, got {len(alleles):,}.")
    with Genome(genome) as source:
        alleles = checked_alleles(alleles, source, strict=True)
        name, status = alleles[["variant", "status"]].iloc[0]
        if status != SCORED:
            raise ValueError(f"{name} cannot be scored in {source.path.name}: {status}.")
        (change,) = sequence_changes(alleles, source, flank_length(length, [0]))
    targets = [
        Target(window(change, allele, length), width, -(width // 2)) for allele in (change.ref, change.alt)
    ]
    both = [score_target(readout, target, groupby, specific=False) for target in targets]
    return (
        xr.concat(both, "allele", coords=["ref"])
        .assign_coords(allele=["ref", "alt"])
        .assign_attrs(variant=name)
    )


class _Scorer:
    def __init__(
        self,
        readout: Readout,
        weights: np.ndarray,
        shifts: list[int],
        n_background: int,
        rng: np.random.Generator,
    ) -> None:
        self._readout, self._weights, self._shifts, self._n_background = (
            readout,
            weights,
            shifts,
            n_background,
        )
        self._flank = flank_length(readout.reader.length, shifts)
        self._block = max(_BLOCK_BASES // readout.reader.length, 1)
        # Separate streams keep a variant's scores the same whichever others come with it.
        motif_rng, *self._background_rngs = rng.spawn(3)
        motifs = get.motifs(taxon=readout.taxon)
        self.motif_labels = list(motifs)
        insertions = Insertions(
            readout.reader, readout.sample_peaks(_N_MOTIF_BACKGROUNDS, motif_rng), motif_rng
        )
        self._attribution = MotifAttribution(list(motifs.values()), insertions, weights)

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
        scores = {
            "effect": effect,
            "ref_logit": ref + bias,
            "alt_logit": alt + bias,
            "percentile": percentile,
        }
        return scores | {"motif": motif, "motif_change": is_made}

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


def _same_build(readout: Readout, genome: Genome) -> bool:
    """Tell whether the genome holds the peaks' stored sequences at the peaks' coordinates."""
    var, length = readout.adata.var, readout.reader.length
    rows = np.flatnonzero(var["has_sequence"].to_numpy() & (genome.contig_lengths(var["chrom"]) > 0))
    rows = rows[:: len(rows) // _N_PEAKS_COMPARED + 1]
    peaks = var.iloc[rows]
    starts = window_starts(peaks["start"].to_numpy(), peaks["end"].to_numpy(), length)
    if (
        len(rows)
        and (genome.fetch(peaks["chrom"], starts, length) == readout.peak_windows(rows)).mean() < 0.5
    ):
        warnings.warn(
            f"The peaks are not of the build of {genome.path.name}, so `peak` is left empty.", stacklevel=3
        )
        return False
    return True
