"""The report's sections on TF activity, and on its links to genes."""

import pandas as pd

import protrait as pt
from protrait.cli.assay import MOST_GROUPS, Assay
from protrait.cli.report.page import ROWS_LISTED, Report
from protrait.interpret.ranking import SIGNIFICANCE_LEVEL

# So many names fit on a line of the table.
_FAMILIES_LISTED = 5


def report_activity(report: Report, peaks: Assay) -> None:
    """Add the most variable motifs."""
    report.section("TF activity")
    report.text(
        "Activity is what the model predicts a motif does to a cell's chromatin, relative to the average "
        "cell. It is no measurement of binding, and sequence cannot tell apart the members of a family."
    )
    if not peaks.model.sequence_beats_baseline:
        report.text("Sequence did not beat its baseline on held-out peaks, so all below may be noise.")
    caption = "Strong motifs that mark different cells."
    report.figure("tf_activity", "The most variable motifs", caption, pt.pl.tf_activity(peaks.adata))


def report_ranks(report: Report, peaks: Assay, ranks: pd.DataFrame) -> None:
    """Add each group's leading motifs."""
    leading = ranks[(ranks["fdr"] < SIGNIFICANCE_LEVEL) & (ranks["effect_size"] > 0)]
    sizes, rows = peaks.adata.obs[peaks.groupby].value_counts(), []
    for group, own in leading.groupby("group", observed=False):
        best = own.drop_duplicates("family").head(_FAMILIES_LISTED)
        names = ", ".join(f"{row.motif} ({row.effect_size:.1f})" for row in best.itertuples())
        rows.append((str(group), sizes.loc[group], names or "none"))
    report.table(
        f"Top TFs by {peaks.groupby}",
        f"The best motif of each leading family at FDR < {SIGNIFICANCE_LEVEL}, with its effect size against "
        "the other cells. tf_ranks.csv has every motif.",
        pd.DataFrame(rows, columns=["Group", "Cells", "Motifs"]),
    )
    if len(rows) <= MOST_GROUPS:
        means = pt.pl.tf_activity(peaks.adata, groupby=peaks.groupby)
        caption = "One motif for each of the most variable families."
        report.figure("tf_activity_by_group", "Mean activity by group", caption, means)


def report_links(report: Report, links: pd.DataFrame) -> None:
    """Add the clearest links of motifs to genes."""
    report.section("Motifs and their genes")
    report.text(
        "Each motif's activity is correlated with the raw expression of its factor, over separate pools of "
        "neighbouring cells. A correlation suggests a role, and does not prove one."
    )
    best = links[links["best_in_family"]].nlargest(ROWS_LISTED, "strength")
    if best.empty:
        report.text("No link is clear. tf_links.csv has every pair.")
        return
    caption = "One dot for each motif and gene."
    report.figure("tf_links", "Activators and repressors", caption, pt.pl.link_tfs(links))
    listed = best[["motif", "gene", "role", "correlation", "strength"]].rename(columns=str.capitalize)
    caption = "For each family, the gene that follows its activity best. tf_links.csv has every pair."
    report.table("The clearest links", caption, listed.assign(FDR=best["fdr"]))
