"""Effects of genetic variants on accessibility, in each group of cells."""

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from protrait._access import Data
from protrait._arguments import require_count
from protrait.data.memory import require_memory
from protrait.genome.reference import Genome
from protrait.genome.regions import window_starts
from protrait.interpret.alleles import flank_length, window
from protrait.io.variants import Variants, read_variants
from protrait.tl._ism import Target, score_target
from protrait.tl._readout import Readout
from protrait.tl._variant_scores import VariantScorer
from protrait.tl._variant_sites import SCORED, checked_alleles, overlapping_peaks, sequence_changes

if TYPE_CHECKING:
    from protrait.model.protrait import PROTRAIT

_N_PEAKS_COMPARED, _BYTES_PER_ROW = 20, 200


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
    scorer = VariantScorer(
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
