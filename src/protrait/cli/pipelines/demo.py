"""The command demo: a simulated multiome, scored against its truth."""

from pathlib import Path

from anndata import AnnData
from mudata import MuData

import protrait as pt
from protrait.cli.assay import GENES, PEAKS
from protrait.cli.options import Options
from protrait.cli.pipelines.analyses import run_both
from protrait.cli.pipelines.checks import checked_assay
from protrait.cli.pipelines.run import Run
from protrait.cli.report.truth import report_mutagenesis, report_truth
from protrait.genome.reference import Genome
from protrait.seq.alphabet import BASES
from protrait.seq.motif import Motif


def run_demo(run: Run, seed: int) -> None:
    """Analyse the simulation as the command multiome would, and compare the results with what was planted."""
    mdata = pt.datasets.simulated_multiome(rng=seed)
    genome, motifs = Path(mdata.uns["genome"]), _motifs(mdata)
    options = Options(batch_key="batch", groupby="cell_type", seed=seed, genome=genome, motifs=motifs)
    peaks, genes = (checked_assay(kind, mdata, options, mod=kind.name, layer=None) for kind in (PEAKS, GENES))
    run_both(run, peaks, genes)
    _write_variants(mdata["atac"], run.draft / "variants.vcf")
    report_mutagenesis(run.report, peaks)
    report_truth(run.report, peaks, genes)


def _motifs(mdata: MuData) -> list[Motif]:
    """Return the planted motifs, and their rivals: those of the other factors among the simulated genes."""
    truth, genes = mdata["atac"].uns["truth"], mdata["rna"].var_names
    planted = [
        Motif(row.id, name, truth["matrices"][name], row.family) for name, row in truth["motifs"].iterrows()
    ]
    others = genes[~genes.str.startswith("gene") & ~genes.isin(truth["motifs"].index)]
    return [*planted, *pt.get.motifs(others).values()]


def _write_variants(atac: AnnData, path: Path) -> None:
    """Write variants to try the command variants on: each breaks one motif's site at its firmest base."""
    truth = atac.uns["truth"]
    lines = ["##fileformat=VCFv4.2", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"]
    sites = truth["sites"].query("strand == '+'").drop_duplicates("motif")
    with Genome(atac.uns["genome"]) as genome:
        for site in sites.itertuples():
            matrix = truth["matrices"][site.motif]
            offset = int(matrix.max(axis=1).argmax())
            ref = int(genome.fetch([site.chrom], [site.start + offset], 1)[0, 0])
            alt = next(base for base in matrix[offset].argsort() if base != ref)
            fields = site.chrom, site.start + offset + 1, site.motif, BASES[ref], BASES[alt]
            lines.append("\t".join(map(str, (*fields, ".", ".", "."))))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
