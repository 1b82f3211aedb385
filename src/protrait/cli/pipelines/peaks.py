"""PROTRAIT on a matrix of peaks."""

import logging
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

import protrait as pt
from protrait.cli.pipelines.assay import MOST_GROUPS, Assay
from protrait.cli.pipelines.run import Run
from protrait.cli.report.page import Section
from protrait.cli.report.tables import write_table
from protrait.data.memory import require_memory

logger = logging.getLogger(__name__)

_METRICS = {
    "auroc_cell": "auROC of held-out peaks within each cell, from sequence",
    "auroc_peak": "auROC of cells within each held-out peak, from sequence",
    "sequence_bits": "Bits that sequence tells about which cells have a peak open",
    "denoising_bits": "Bits gained on hidden entries by denoising",
}
_FAMILIES_LISTED, _LARGEST_FDR = 5, 0.05


class Peaks(Assay):
    """Embeds and denoises scATAC-seq, and ranks TFs."""

    name, features, model_name = "atac", "peaks", "PROTRAIT"
    most_layer_entries, large_denoised = 50_000_000, "none"
    ranks: pd.DataFrame | None = None

    def _build_model(self) -> Any:
        options = self.options
        if options.genome is not None:
            self.motifs = _motif_source(options.motifs)
            n_motifs = len(pt.get.motifs(self.motifs, taxon=options.taxon))
            require_memory(4 * self.adata.n_obs * n_motifs, "TF activity", "Name fewer --motifs.")
            pt.pp.add_sequences(self.adata, options.genome, strict=options.strict)
        kind = self._set_up(use_sequence=options.genome is not None)
        return kind(self.data, seed=options.seed, taxon=options.taxon)

    def run(self, run: Run) -> None:
        """Do as every assay does and, with a genome, score and rank TFs."""
        super().run(run)
        if self.options.genome is None:
            return
        run.record["peaks"] = {"mod": self.mod, "groupby": self.groupby}
        logger.info("Scoring TF activity.")
        pt.tl.tf_activity(self.data, self.model, self.motifs, rng=self.options.seed)
        section = run.report.section("TF activity")
        section.text(
            "Activity is what the model predicts a motif does to a cell's chromatin, relative to the average "
            "cell. It is no measurement of binding, and sequence cannot tell apart the members of a family."
        )
        if not self.model.sequence_beats_baseline:
            section.text("Sequence did not beat its baseline on held-out peaks, so all below may be noise.")
        section.figure(
            "tf_activity",
            "The most variable motifs",
            "Strong motifs that mark different cells.",
            lambda: pt.pl.tf_activity(self.adata),
        )
        if self.adata.obs[self.groupby].nunique() < 2:
            warnings.warn("All cells fall in one cluster, so TFs are not ranked.", stacklevel=1)
            return
        self.ranks = pt.tl.rank_tfs(self.adata, self.groupby)
        write_table(self.ranks, run.draft / "tf_ranks.csv")
        self._report_ranks(section, self.ranks)

    def _report_scores(self, section: Section) -> None:
        report_scores(self.model, section)

    def _report_ranks(self, section: Section, ranks: pd.DataFrame) -> None:
        leading = ranks[(ranks["fdr"] < _LARGEST_FDR) & (ranks["effect_size"] > 0)]
        leading = (
            leading.drop_duplicates(["group", "family"])
            .groupby("group", observed=True)
            .head(_FAMILIES_LISTED)
        )
        listed: dict[Any, list[str]] = {group: [] for group in ranks["group"].cat.categories}
        for row in leading.itertuples():
            listed[row.group].append(f"{row.motif} ({row.effect_size:.1f})")
        sizes = self.adata.obs[self.groupby].value_counts()
        rows = [(str(group), sizes.loc[group], ", ".join(names) or "none") for group, names in listed.items()]
        section.table(
            f"Top TFs by {self.groupby}",
            f"The best motif of each leading family at FDR < {_LARGEST_FDR}, with its effect size against "
            "the other cells. tf_ranks.csv has every motif.",
            pd.DataFrame(rows, columns=["Group", "Cells", "Motifs"]),
        )
        if len(listed) <= MOST_GROUPS:
            section.figure(
                "tf_activity_by_group",
                "Mean activity by group",
                "One motif for each of the most variable families.",
                lambda: pt.pl.tf_activity(self.adata, groupby=self.groupby),
            )


def report_scores(model: Any, section: Section) -> None:
    """Add PROTRAIT's held-out scores beside their baselines."""
    scores = model.evaluate().rename(index=_METRICS).reset_index()
    section.table(
        "Held-out scores",
        "On data that the scored fit never saw; higher is better. The baseline knows only the cells' "
        "depths and, for denoising, the peaks' means.",
        scores.set_axis(["Score", "PROTRAIT", "Baseline", "Standard error of the gap"], axis=1),
    )


def _motif_source(motifs: Any) -> Any:
    """Split a typed list of names; leave anything else for `get.motifs` to read."""
    if isinstance(motifs, str) and "," in motifs and not Path(motifs[:255]).exists():
        return [name.strip() for name in motifs.split(",") if name.strip()]
    return motifs
