"""DGAN on a matrix of genes."""

from typing import Any

from protrait.cli.pipelines.assay import Assay
from protrait.cli.report.page import Section
from protrait.genome.regions import is_peak

_METHODS = {
    "gene_means": "Baseline: each gene's mean",
    "shrinkage": "Baseline: raw counts, shrunk towards that mean",
    "dgan": "DGAN",
}
_COLUMNS = {
    "bits": "Bits over gene means",
    "bits_se": "Standard error",
    "bits_over_shrinkage": "Bits over shrinkage",
    "bits_over_shrinkage_se": "Its standard error",
}


class Genes(Assay):
    """Embeds and denoises scRNA-seq."""

    name, features, model_name = "rna", "genes", "DGAN"
    most_layer_entries, large_denoised = 500_000_000, "zarr"

    def _build_model(self) -> Any:
        names = self.adata.var_names
        # A multiome in one matrix lists its genes first.
        if peak := next(filter(is_peak, [*names[:50], *names[-50:]]), None):
            raise ValueError(
                f"Expected genes, but there are peaks, such as {peak!r}. Use `protrait atac` for peaks, and "
                "keep each kind of feature in a file or modality of its own."
            )
        return self._set_up()(self.data, seed=self.options.seed)

    def _report_scores(self, section: Section) -> None:
        scores = self.model.evaluate()
        n_structured = self.model.evaluate(per_gene=True)["structured"].sum()
        section.table(
            "Held-out scores",
            f"How well each method predicts {scores.attrs['held_out']} that training never saw, in bits per "
            f"molecule; higher is better. {n_structured:,} of {self.adata.n_vars:,} genes follow the model, "
            "and the others show no structure that it could use.",
            scores[list(_COLUMNS)].rename(index=_METHODS, columns=_COLUMNS).reset_index(names="Method"),
        )
