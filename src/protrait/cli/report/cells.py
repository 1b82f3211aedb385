"""The report's section on one model and its cells."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

import protrait as pt
from protrait._access import layer_matrix, obs_groups
from protrait.cli.assay import Assay
from protrait.cli.report.page import Report
from protrait.pl._groups import groups_on_umap
from protrait.pl._sample import CELLS_SHOWN, sample_cells

_HEADINGS = {
    "auroc_cell": "auROC of held-out peaks within each cell, from sequence",
    "auroc_peak": "auROC of cells within each held-out peak, from sequence",
    "sequence_bits": "Bits that sequence tells about which cells have a peak open",
    "denoising_bits": "Bits gained on hidden entries by denoising",
    "gene_means": "Baseline: each gene's mean",
    "shrinkage": "Baseline: raw counts, shrunk towards that mean",
    "dgan": "DGAN",
}
_GENE_SCORES = {
    "bits": "Bits over gene means",
    "bits_se": "Standard error",
    "bits_over_shrinkage": "Bits over shrinkage",
    "bits_over_shrinkage_se": "Its standard error",
}
_LABEL_SCORES = ["ARI", "AMI", "V-score", "FMI", "Silhouette", "Label score"]


def report_cells(report: Report, assay: Assay) -> None:
    """Add the held-out scores, the UMAP, raw beside denoised values, and the training curves."""
    adata, name, groupby = assay.adata, assay.kind.name, assay.options.groupby
    report.section(f"{name.upper()}: {assay.kind.model_name}")
    n_clusters, n_latent = adata.obs[assay.cluster_key].nunique(), adata.obsm[assay.embedding_key].shape[1]
    report.text(
        f"{assay.size}, embedded in {n_latent} dimensions. Louvain found {n_clusters} "
        f"cluster{'s' * (n_clusters != 1)}, in the column {assay.cluster_key!r}. {_where_denoised(assay)}"
    )
    (report_peak_scores if assay.kind.features == "peaks" else _report_gene_scores)(report, assay.model)
    caption = "The model saw no labels. Distances between islands mean little."
    report.figure(f"{name}_umap", "UMAP", caption, groups_on_umap(adata, assay.label_keys))
    if groupby:
        report.table(
            "Agreement with the labels",
            f"{groupby!r} against as many clusters as it has labels; 1 is best. The label score "
            "is the share of a cell's 50 nearest neighbours that carry its label.",
            label_scores(assay).set_axis(_LABEL_SCORES).to_frame().T,
        )
    caption = "Any smoothing tidies a heatmap, so judge by the held-out scores."
    report.figure(f"{name}_denoised", "Raw beside denoised", caption, _draw_denoised(assay))
    if assay.model.history:
        caption = "The model keeps the weights with the lowest validation loss."
        report.figure(f"{name}_history", "Training", caption, pt.pl.history(assay.model))


def label_scores(assay: Assay) -> pd.Series:
    """Return how well the embedding separates the groups."""
    key, seed = assay.embedding_key, assay.options.seed
    return pt.tl.score_embedding(
        assay.adata, use_rep=key, label_key=assay.groupby, resolution="match", rng=seed
    )


def report_peak_scores(report: Report, model: Any) -> None:
    """Add PROTRAIT's held-out scores beside their baselines."""
    scores = model.evaluate().rename(index=_HEADINGS).reset_index()
    report.table(
        "Held-out scores",
        "On data that the scored fit never saw; higher is better. The baseline knows only the cells' "
        "depths and, for denoising, the peaks' means.",
        scores.set_axis(["Score", "PROTRAIT", "Baseline", "Standard error of the gap"], axis=1),
    )


def _report_gene_scores(report: Report, model: Any) -> None:
    scores, is_structured = model.evaluate(), model.evaluate(per_gene=True)["structured"]
    report.table(
        "Held-out scores",
        f"How well each method predicts {scores.attrs['held_out']} that training never saw, in bits per "
        f"molecule; higher is better. {is_structured.sum():,} of {len(is_structured):,} genes follow the "
        "model, and the others show no structure that it could use.",
        scores[list(_GENE_SCORES)].rename(index=_HEADINGS, columns=_GENE_SCORES).reset_index(names="Method"),
    )


def _where_denoised(assay: Assay) -> str:
    if assay.denoised_key:
        return f"The denoised values are in the layer {assay.denoised_key!r}."
    if assay.streams_denoised:
        return f"The denoised values are in {assay.kind.name}_denoised.zarr, which anndata.read_zarr opens."
    return (
        f"The denoised matrix ({4e-9 * assay.adata.n_obs * assay.adata.n_vars:,.1f} GB) is not stored. "
        "The saved model's get_denoised gives any part of it, and --denoised zarr writes it all."
    )


def _draw_denoised(assay: Assay) -> list[Axes]:
    """Denoise only the cells that are shown, since the whole matrix may not fit in memory."""
    adata, rng = assay.adata, np.random.default_rng(assay.options.seed)
    rows = sample_cells(obs_groups(adata, assay.groupby, None), CELLS_SHOWN, rng)
    counts = layer_matrix(adata, assay.layer)[rows]
    layers = {assay.layer: counts} if assay.layer else None
    sample = AnnData(counts, adata.obs.iloc[rows].copy(), pd.DataFrame(index=adata.var_names), layers=layers)
    denoised = assay.model.get_denoised(sample)
    return pt.pl.denoised(sample, denoised, groupby=assay.groupby, features=assay.kind.features, rng=rng)
