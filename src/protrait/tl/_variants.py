"""Effects of genetic variants on accessibility, in each group of cells."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd
import xarray as xr

from protrait._access import Data
from protrait._arguments import require_count
from protrait.data.memory import require_memory
from protrait.genome.reference import Genome
from protrait.interpret.alleles import ALLELE_COLUMNS, flank_length, window
from protrait.io.variants import Variants, read_variants
from protrait.tl._ism import Target, score_target
from protrait.tl._readout import Readout, SequenceModel
from protrait.tl._variant_scores import score_alleles
from protrait.tl._variant_sites import SCORED, checked_alleles, overlapping_peaks, sequence_changes


def variant_effects(
    adata: Data,
    model: SequenceModel,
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

    See Also
    --------
    protrait.tl.variant_ism : Score the bases around one variant.
    protrait.pl.variant_effect : Draw one variant.

    Examples
    --------
    >>> effects = pt.tl.variant_effects(atac, model, "hits.vcf.gz", genome="hg38.fa", groupby="louvain")
    >>> effects.query("percentile > 99").dropna(subset="peak")
    """
    require_count("n_background", n_background, 1, 100_000)
    readout = Readout(adata, model, mod)
    farthest = readout.reader.length // 4
    if not len(shifts) or any(shift != int(shift) or abs(shift) > farthest for shift in shifts):
        raise ValueError(f"`shifts` must be whole numbers within {farthest} of 0, got {shifts}.")
    labels, weights = readout.group_weights(groupby)
    alleles = read_variants(variants)
    what = f"A table of {len(alleles):,} alleles in {len(labels):,} groups"
    require_memory(alleles.memory_usage(deep=True).sum() * len(labels), what, "Score the variants in parts.")
    with Genome(genome) as source:
        alleles = checked_alleles(alleles, source, strict=strict)
        scores = score_alleles(readout, weights, alleles, source, list(map(int, shifts)), n_background, rng)
        peaks = overlapping_peaks(alleles, readout, source)
    table = alleles.iloc[np.arange(len(alleles)).repeat(len(labels))].reset_index(drop=True).join(scores)
    table.insert(5, "group", pd.Categorical.from_codes(np.tile(np.arange(len(labels)), len(alleles)), labels))
    table.insert(table.columns.get_loc("motif"), "peak", peaks.repeat(len(labels)))
    table.attrs["beats_baseline"] = readout.beats_baseline
    return table


def variant_ism(
    adata: Data,
    model: SequenceModel,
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

    See Also
    --------
    protrait.pl.variant_effect : Draw both alleles' logos.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784, section 3.5.

    Examples
    --------
    >>> scores = pt.tl.variant_ism(atac, model, "chr1:1000:A:G", genome="hg38.fa", groupby="louvain")
    >>> pt.pl.variant_effect(scores)
    """
    readout = Readout(adata, model, mod)
    length = readout.reader.length
    require_count("width", width, 1, length)
    alleles = read_variants(variant).drop_duplicates(ALLELE_COLUMNS)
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
    return xr.concat(both, pd.Index(["ref", "alt"], name="allele"), coords=["ref"]).assign_attrs(variant=name)
