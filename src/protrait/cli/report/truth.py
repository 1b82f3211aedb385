"""The demo's sections, which set the results against what was planted."""

from typing import Any

import click
import numpy as np
import pandas as pd

import protrait as pt
from protrait.cli.assay import Assay
from protrait.cli.report.cells import label_scores
from protrait.cli.report.page import Report


def report_truth(report: Report, peaks: Assay, genes: Assay) -> None:
    """Add the tables of recovery to the top of the report, and print them."""
    report.section("Against the truth", first=True)
    report.text("The data are simulated, so the right answers are known. No model saw them.")
    for title, caption, table in (
        (
            "Cells and counts",
            "ARI sets six clusters against the six cell types; r sets each feature against its true rate.",
            pd.DataFrame([_recovery(peaks), _recovery(genes)]),
        ),
        (
            "Planted motifs",
            f"Rank of each motif's family in its cell type, among {len(peaks.options.motifs)} motifs; r with "
            "its true activity; and the role found for its gene.",
            _motif_recovery(peaks),
        ),
    ):
        report.table(title, caption, table)
        click.echo(f"\n{title}. {caption}\n{table.to_string(index=False, float_format='{:.2f}'.format)}")
    click.echo()


def report_mutagenesis(report: Report, peaks: Assay) -> None:
    """Add the logos of one peak that holds a planted site."""
    sites = peaks.adata.uns["truth"]["sites"].query("motif == 'GATA1'")
    peak = sites["peak"].iloc[0]
    starts = " and ".join(f"{start:,}" for start in sorted(sites["start"][sites["peak"] == peak]))
    scores = pt.tl.ism(peaks.data, peaks.model, peak, groupby="cell_type")
    caption = f"GATA1 sites, which open in Ery cells, were planted in {peak} at {starts}."
    report.section("Mutagenesis")
    report.figure("ism", "The bases that matter in one peak", caption, pt.pl.ism(scores))


def _recovery(assay: Assay) -> dict[str, Any]:
    adata = assay.adata
    truth = _shares(adata.layers["true_rate"])
    return {
        "Model": assay.kind.model_name,
        "ARI": label_scores(assay)["ari"],
        "r, raw": _shares(adata.X.toarray()).corrwith(truth).mean(),
        "r, denoised": _shares(adata.layers["denoised"]).corrwith(truth).mean(),
    }


def _shares(values: np.ndarray) -> pd.DataFrame:
    shares = pd.DataFrame(values / values.sum(axis=1, keepdims=True))
    return shares.loc[:, shares.std() > 0]


def _motif_recovery(peaks: Assay) -> pd.DataFrame:
    atac = peaks.adata
    ranks = pt.tl.rank_tfs(atac, "cell_type").set_index(["group", "motif"])["family_rank"]
    roles = pt.tl.link_tfs(peaks.data).query("motif == gene").set_index("gene")["role"]
    return pd.DataFrame(
        {
            "Motif": name,
            "Cell type": planted.cell_type,
            "Rank": ranks[planted.cell_type, name],
            "r": atac.obsm["tf_activity"][name].corr(atac.obsm["true_activity"][name]),
            "True role": planted.role,
            "Role found": roles.get(name, "none"),
        }
        for name, planted in atac.uns["truth"]["motifs"].query("role != 'constant'").iterrows()
    )
