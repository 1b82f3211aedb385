"""The report's section on variants."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr

import protrait as pt
from protrait.cli.report.cells import report_peak_scores
from protrait.cli.report.page import ROWS_LISTED, Report
from protrait.interpret.alleles import ALLELE_COLUMNS


def report_variants(
    report: Report,
    model: Any,
    effects: pd.DataFrame,
    setting: str,
    ism: Callable[[pd.DataFrame], xr.DataArray],
) -> None:
    """Add the largest effects, and the mutagenesis around the first. `setting` names groups and genome."""
    report.section("Variant effects")
    n_groups = len(effects["group"].cat.categories)
    statuses = effects["status"].iloc[::n_groups].value_counts().loc[lambda counts: counts > 0]
    report.text(
        f"{statuses.sum():,} alleles in {n_groups} groups of {setting}: "
        f"{', '.join(f'{count:,} {status}' for status, count in statuses.items())}. An effect is the "
        "predicted change in accessibility, ALT minus REF, in logits. Away from a peak, it says what the "
        "variant would do if there were one."
    )
    report_peak_scores(report, model)
    scored = effects.dropna(subset="effect").sort_values("effect", key=abs, ascending=False, kind="stable")
    if scored.empty:
        return
    columns = ["variant", *ALLELE_COLUMNS, "group", "effect", "percentile", "peak", "motif", "motif_change"]
    strongest = scored.drop_duplicates(["variant", *ALLELE_COLUMNS]).head(ROWS_LISTED)[columns]
    report.table(
        "The largest effects",
        "Each allele in the group where it does most. The percentile is among random variants near peak "
        "centres. variant_effects.csv has every allele and group.",
        strongest.rename(columns=lambda name: name.replace("_", " ").capitalize()),
    )
    caption = "Predicted accessibility with each allele."
    report.figure("variant_effect", "The largest effect", caption, pt.pl.variant_effect(effects))
    caption = "Each base stands as tall as its importance."
    report.figure("variant_ism", "The bases around it", caption, pt.pl.variant_effect(ism(scored.head(1))))
