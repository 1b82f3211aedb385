"""The steps of the commands atac, rna and multiome."""

import logging
import warnings
from pathlib import Path

import protrait as pt
from protrait._access import stored
from protrait.cli.assay import GENES, PEAKS, Assay, Kind
from protrait.cli.options import Options
from protrait.cli.pipelines.cells import model_cells
from protrait.cli.pipelines.checks import checked_assay
from protrait.cli.pipelines.inputs import read_both, read_one
from protrait.cli.pipelines.run import Run
from protrait.cli.report.cells import report_cells
from protrait.cli.report.motifs import report_activity, report_links, report_ranks
from protrait.cli.report.tables import write_table
from protrait.io.scverse import columns_in_place

logger = logging.getLogger(__name__)


def analyse_one(run: Run, kind: Kind, counts: Path, options: Options) -> None:
    """Analyse one matrix of peaks or of genes."""
    adata = read_one(counts, options, usual=kind.name, mod=options.mod)
    _run_assay(run, checked_assay(kind, adata, options, mod=None, layer=options.layer))
    adata.write_h5ad(run.draft / f"{kind.name}.h5ad")


def analyse_multiome(run: Run, counts: Path, rna_counts: Path | None, options: Options) -> None:
    """Analyse both modalities, after checking both."""
    with columns_in_place():
        mdata, atac, rna = read_both(counts, rna_counts, options)
    if options.gene_symbols:
        stored(mdata[rna], "var", options.gene_symbols)
    genes = checked_assay(GENES, mdata, options, mod=rna, layer=options.rna_layer)
    run_both(run, checked_assay(PEAKS, mdata, options, mod=atac, layer=options.atac_layer), genes)


def run_both(run: Run, peaks: Assay, genes: Assay) -> None:
    """Run the two assays of one MuData, link them, and write it."""
    _run_assay(run, peaks)
    _run_assay(run, genes)
    if peaks.options.genome is not None:
        _link_tfs(run, peaks, genes)
    with columns_in_place():
        peaks.data.write_h5mu(run.draft / "multiome.h5mu")


def _run_assay(run: Run, assay: Assay) -> None:
    model_cells(assay, run.draft)
    report_cells(run.report, assay)
    if assay.kind.features == "peaks" and assay.options.genome is not None:
        _rank_tfs(run, assay)
    # Setup's codes serve only scvi-tools' loaders, and loading a model writes them again.
    assay.adata.obs.drop(columns=assay.adata.obs.filter(regex="^_protrait_").columns, inplace=True)


def _rank_tfs(run: Run, peaks: Assay) -> None:
    run.record["peaks"] = {"mod": peaks.mod, "groupby": peaks.groupby}
    logger.info("Scoring TF activity.")
    pt.tl.tf_activity(peaks.data, peaks.model, peaks.options.motif_source, rng=peaks.options.seed)
    report_activity(run.report, peaks)
    if peaks.adata.obs[peaks.groupby].nunique() < 2:
        warnings.warn("All cells fall in one cluster, so TFs are not ranked.", stacklevel=1)
        return
    ranks = pt.tl.rank_tfs(peaks.adata, peaks.groupby)
    write_table(ranks, run.draft / "tf_ranks.csv")
    report_ranks(run.report, peaks, ranks)


def _link_tfs(run: Run, peaks: Assay, genes: Assay) -> None:
    atac, rna, symbols = str(peaks.mod), str(genes.mod), genes.options.gene_symbols
    try:
        links = pt.tl.link_tfs(peaks.data, atac=atac, rna=rna, layer=genes.layer, gene_symbols=symbols)
    except ValueError as error:
        # Too few paired cells, or no gene with a motif, is no reason to lose two trained models.
        warnings.warn(f"Motifs are not linked to genes. {error}", stacklevel=1)
        return
    write_table(links, run.draft / "tf_links.csv")
    report_links(run.report, links)
