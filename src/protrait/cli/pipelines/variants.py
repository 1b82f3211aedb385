"""The command variants."""

from functools import partial
from pathlib import Path

import protrait as pt
from protrait._access import modality
from protrait.cli.options import Options
from protrait.cli.pipelines.checks import take_groups
from protrait.cli.pipelines.folder import read_record
from protrait.cli.pipelines.run import Run
from protrait.cli.report.tables import write_table
from protrait.cli.report.variants import report_variants


def score_variants(run: Run, results: Path, variants: Path, options: Options) -> None:
    """Score variants with the model and the cells of an earlier analysis."""
    earlier = (read_record(results) or {}).get("peaks")
    if earlier is None:
        raise ValueError(f"{results} holds no model of sequence. Run `protrait atac` with --genome first.")
    mod = earlier["mod"]
    data = pt.read(results / ("atac.h5ad" if mod is None else "multiome.h5mu"), backed=True)
    peaks, groupby = modality(data, mod), options.groupby or earlier["groupby"]
    if options.groupby:
        take_groups(data, groupby, mod)
    genome = options.genome or Path(peaks.uns["sequence"]["params"]["genome"])
    if not genome.exists():
        raise FileNotFoundError(f"The peaks' genome is no longer at {genome}. Pass --genome.")

    model = pt.PROTRAIT.load(results / "protrait_model", peaks)
    effects = pt.tl.variant_effects(
        peaks, model, variants, genome=genome, groupby=groupby, strict=options.strict, rng=options.seed
    )
    write_table(effects, run.draft / "variant_effects.csv")
    ism = partial(pt.tl.variant_ism, peaks, model, genome=genome, groupby=groupby)
    report_variants(run.report, model, effects, f"{groupby!r}, against {genome.name}", ism)
