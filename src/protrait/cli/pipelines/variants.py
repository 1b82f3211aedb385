"""The command variants."""

from pathlib import Path

import pandas as pd

import protrait as pt
from protrait._access import modality, obs_column
from protrait.cli.options import Options
from protrait.cli.pipelines.assay import check_groups
from protrait.cli.pipelines.folder import read_record
from protrait.cli.pipelines.peaks import report_scores
from protrait.cli.pipelines.run import Run
from protrait.cli.report.page import Section
from protrait.cli.report.tables import write_table
from protrait.io.variants import read_variants

_ALLELE = ["variant", "chrom", "pos", "ref", "alt"]
_ALLELES_LISTED = 30


def score_variants(run: Run, results: Path, variants: Path, options: Options) -> None:
    """Score variants with the model and the cells of an earlier analysis."""
    earlier = (read_record(results) or {}).get("peaks")
    if earlier is None:
        raise ValueError(f"{results} holds no model of sequence. Run `protrait atac` with --genome first.")
    n_alleles, mod = len(read_variants(variants)), earlier["mod"]
    data = pt.read(results / ("atac.h5ad" if mod is None else "multiome.h5mu"), backed=True)
    peaks, groupby = modality(data, mod), options.groupby or earlier["groupby"]
    if options.groupby:
        peaks.obs[groupby] = obs_column(data, groupby, mod)
        check_groups(peaks, groupby)
    genome = options.genome or Path(peaks.uns["sequence"]["params"]["genome"])
    if not genome.exists():
        raise FileNotFoundError(f"The peaks' genome is no longer at {genome}. Pass --genome.")

    model = pt.PROTRAIT.load(results / "protrait_model", peaks)
    effects = pt.tl.variant_effects(
        peaks, model, variants, genome=genome, groupby=groupby, strict=options.strict, rng=options.seed
    )
    write_table(effects, run.draft / "variant_effects.csv")
    section = run.report.section("Variant effects")
    n_groups = len(effects["group"].cat.categories)
    statuses = effects["status"].iloc[::n_groups].value_counts().loc[lambda counts: counts > 0]
    section.text(
        f"{n_alleles:,} alleles in {n_groups} groups of {groupby!r}, against {genome.name}: "
        f"{', '.join(f'{count:,} {status}' for status, count in statuses.items())}. An effect is the "
        "predicted change in accessibility, ALT minus REF, in logits. Away from a peak, it says what the "
        "variant would do if there were one."
    )
    report_scores(model, section)
    strongest = _strongest(effects)
    if strongest.empty:
        return
    _list(section, strongest)
    top = strongest.head(1)
    section.figure(
        "variant_effect",
        "The largest effect",
        "Predicted accessibility with each allele.",
        lambda: pt.pl.variant_effect(effects.merge(top[_ALLELE]).drop_duplicates("group")),
    )
    section.figure(
        "variant_ism",
        "The bases around it",
        "Each base stands as tall as its importance.",
        lambda: pt.pl.variant_effect(pt.tl.variant_ism(peaks, model, top, genome=genome, groupby=groupby)),
    )


def _strongest(effects: pd.DataFrame) -> pd.DataFrame:
    """Return the alleles with the largest effects, each in the group where it is largest."""
    scored = effects.dropna(subset="effect").sort_values("effect", key=abs, ascending=False, kind="stable")
    return scored.drop_duplicates(_ALLELE).head(_ALLELES_LISTED)


def _list(section: Section, strongest: pd.DataFrame) -> None:
    columns = [*_ALLELE, "group", "effect", "percentile", "peak", "motif", "motif_change"]
    section.table(
        "The largest effects",
        "Each allele in the group where it does most. The percentile is among random variants near peak "
        "centres. variant_effects.csv has every allele and group.",
        strongest[columns].rename(columns=lambda name: name.replace("_", " ").capitalize()),
    )
