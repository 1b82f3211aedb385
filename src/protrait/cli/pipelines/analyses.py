"""The analyses behind the commands atac, rna and multiome."""

import warnings
from pathlib import Path

import pandas as pd

import protrait as pt
from protrait._access import stored
from protrait.cli.options import Options
from protrait.cli.pipelines.genes import Genes
from protrait.cli.pipelines.inputs import check_genome_options, read_both, read_one
from protrait.cli.pipelines.peaks import Peaks
from protrait.cli.pipelines.run import Run
from protrait.cli.report.tables import write_table
from protrait.io.scverse import columns_in_place

_LINKS_LISTED = 20
_LINK_COLUMNS = {
    "motif": "Motif",
    "gene": "Gene",
    "role": "Role",
    "correlation": "Correlation",
    "strength": "Strength",
    "fdr": "FDR",
}


def analyse_peaks(run: Run, counts: Path, options: Options, *, mod: str | None, layer: str | None) -> None:
    """Analyse one matrix of peaks."""
    check_genome_options(options)
    adata = read_one(counts, options, usual="atac", mod=mod)
    Peaks(adata, options, mod=None, layer=layer).run(run)
    adata.write_h5ad(run.draft / "atac.h5ad")


def analyse_genes(run: Run, counts: Path, options: Options, *, mod: str | None, layer: str | None) -> None:
    """Analyse one matrix of genes."""
    adata = read_one(counts, options, usual="rna", mod=mod)
    Genes(adata, options, mod=None, layer=layer).run(run)
    adata.write_h5ad(run.draft / "rna.h5ad")


def analyse_multiome(
    run: Run,
    counts: Path,
    rna_counts: Path | None,
    options: Options,
    *,
    atac_mod: str | None,
    rna_mod: str | None,
    atac_layer: str | None,
    rna_layer: str | None,
) -> None:
    """Analyse both modalities, after checking both."""
    check_genome_options(options)
    with columns_in_place():
        mdata, atac, rna = read_both(counts, rna_counts, options, atac_mod=atac_mod, rna_mod=rna_mod)
    if options.gene_symbols:
        stored(mdata[rna], "var", options.gene_symbols)
    if mdata[atac].obs_names.intersection(mdata[rna].obs_names).empty:
        raise ValueError(
            f"No cell is in both modalities: one has {list(mdata[atac].obs_names[:1])} and the other "
            f"{list(mdata[rna].obs_names[:1])}. Name the cells alike, or analyse each on its own."
        )
    genes = Genes(mdata, options, mod=rna, layer=rna_layer)
    run_both(run, Peaks(mdata, options, mod=atac, layer=atac_layer), genes)


def run_both(run: Run, peaks: Peaks, genes: Genes) -> pd.DataFrame | None:
    """Run the two assays of one MuData and write it. Return the links of motifs to genes, if any."""
    peaks.run(run)
    genes.run(run)
    links = None if peaks.options.genome is None else _link(run, peaks, genes)
    with columns_in_place():
        peaks.data.write_h5mu(run.draft / "multiome.h5mu")
    return links


def _link(run: Run, peaks: Peaks, genes: Genes) -> pd.DataFrame | None:
    try:
        links = pt.tl.link_tfs(
            peaks.data,
            atac=str(peaks.mod),
            rna=str(genes.mod),
            layer=genes.layer,
            gene_symbols=genes.options.gene_symbols,
        )
    except ValueError as error:
        # Too few paired cells, or no gene with a motif, is no reason to lose two trained models.
        warnings.warn(f"Motifs are not linked to genes. {error}", stacklevel=1)
        return None
    write_table(links, run.draft / "tf_links.csv")
    section = run.report.section("Motifs and their genes")
    section.text(
        "Each motif's activity is correlated with the raw expression of its factor, over separate pools of "
        "neighbouring cells. A correlation suggests a role, and does not prove one."
    )
    best = links[links["best_in_family"]].nlargest(_LINKS_LISTED, "strength")
    if best.empty:
        section.text("No link is clear. tf_links.csv has every pair.")
        return links
    section.figure(
        "tf_links",
        "Activators and repressors",
        "One dot for each motif and gene.",
        lambda: pt.pl.link_tfs(links),
    )
    section.table(
        "The clearest links",
        "For each family, the gene that follows its activity best. tf_links.csv has every pair.",
        best[list(_LINK_COLUMNS)].rename(columns=_LINK_COLUMNS),
    )
    return links
