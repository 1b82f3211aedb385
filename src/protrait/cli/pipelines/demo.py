"""The command demo: a simulated multiome, scored against its truth."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from anndata import AnnData

import protrait as pt
from protrait.cli.options import Options
from protrait.cli.pipelines.analyses import run_both
from protrait.cli.pipelines.assay import Assay
from protrait.cli.pipelines.genes import Genes
from protrait.cli.pipelines.peaks import Peaks
from protrait.cli.pipelines.run import Run
from protrait.genome.reference import Genome
from protrait.seq.alphabet import BASES
from protrait.seq.motif import Motif

# The planted motifs compete with a sample of JASPAR, since all of it would double the demo's time.
_JASPAR_STEP = 8
_SITES_MUTATED, _ISM_WIDTH = 3, 150


def run_demo(run: Run, seed: int) -> None:
    """Analyse the simulation as the command multiome would, and compare the results with what was planted."""
    mdata = pt.datasets.simulated_multiome(rng=seed)
    atac = mdata["atac"]
    options = Options(
        batch_key="batch",
        groupby="cell_type",
        seed=seed,
        genome=Path(mdata.uns["genome"]),
        motifs=_motifs(atac.uns["truth"]),
    )
    peaks, genes = Peaks(mdata, options, mod="atac", layer=None), Genes(mdata, options, mod="rna", layer=None)
    links = run_both(run, peaks, genes)
    _write_variants(atac, run.draft / "variants.vcf")
    _show_mutagenesis(run, peaks)

    section = run.report.section("Against the truth", first=True)
    section.text("The data are simulated, so the right answers are known. No model saw them.")
    tables = [
        (
            "Cells and counts",
            "ARI sets six clusters against the six cell types; r sets each feature against its true rate.",
            pd.DataFrame([_recovery(peaks), _recovery(genes)]),
        ),
        (
            "Planted motifs",
            f"Rank of each motif's family in its cell type, among {len(options.motifs)} motifs; r with its "
            "true activity; and the role found for its gene.",
            _motif_recovery(peaks, links),
        ),
    ]
    for title, caption, table in tables:
        section.table(title, caption, table)
        click.echo(f"\n{title}. {caption}\n{table.to_string(index=False, float_format='{:.2f}'.format)}")
    click.echo()


def _motifs(truth: dict[str, Any]) -> list[Motif]:
    planted = [
        Motif(row.id, name, truth["matrices"][name], row.family) for name, row in truth["motifs"].iterrows()
    ]
    others = list(pt.get.motifs().values())[::_JASPAR_STEP]
    return planted + [motif for motif in others if motif.name not in truth["motifs"].index]


def _recovery(assay: Assay) -> dict[str, Any]:
    adata = assay.adata
    truth = _shares(adata.layers["true_rate"])
    return {
        "Model": assay.model_name,
        "ARI": assay.label_scores["ari"],
        "r, raw": _shares(adata.X.toarray()).corrwith(truth).mean(),
        "r, denoised": _shares(adata.layers["denoised"]).corrwith(truth).mean(),
    }


def _shares(values: np.ndarray) -> pd.DataFrame:
    shares = pd.DataFrame(values / values.sum(axis=1, keepdims=True))
    return shares.loc[:, shares.std() > 0]


def _motif_recovery(peaks: Peaks, links: pd.DataFrame | None) -> pd.DataFrame:
    assert peaks.ranks is not None
    atac, ranks = peaks.adata, peaks.ranks.set_index(["group", "motif"])["family_rank"]
    roles = {} if links is None else {(link.motif, link.gene): link.role for link in links.itertuples()}
    rows = [
        {
            "Motif": name,
            "Cell type": planted.cell_type,
            "Rank": ranks[planted.cell_type, name],
            "r": atac.obsm["tf_activity"][name].corr(atac.obsm["true_activity"][name]),
            "True role": planted.role,
            "Role found": roles.get((name, name), "none"),
        }
        for name, planted in atac.uns["truth"]["motifs"].query("role != 'constant'").iterrows()
    ]
    return pd.DataFrame(rows)


def _show_mutagenesis(run: Run, peaks: Peaks) -> None:
    site = peaks.adata.uns["truth"]["sites"].query("motif == 'GATA1'").iloc[0]
    start = (site.start + site.end - _ISM_WIDTH) // 2
    region = f"{site.chrom}:{start}-{start + _ISM_WIDTH}"
    scores = pt.tl.ism(peaks.data, peaks.model, region, groupby="cell_type")
    run.report.section("Mutagenesis").figure(
        "ism",
        "The bases that matter in one peak",
        f"A GATA1 site, which opens in Ery cells, was planted in the middle, at {site.chrom}:{site.start}.",
        lambda: pt.pl.ism(scores),
    )


def _write_variants(atac: AnnData, path: Path) -> None:
    """Write variants to try the command variants on: each breaks a planted site at its firmest base."""
    truth = atac.uns["truth"]
    lines = ["##fileformat=VCFv4.2", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"]
    sites = truth["sites"].query("strand == '+'").groupby("motif", observed=True).head(_SITES_MUTATED)
    with Genome(atac.uns["genome"]) as genome:
        for number, site in enumerate(sites.itertuples(), 1):
            matrix = truth["matrices"][site.motif]
            offset = int(matrix.max(axis=1).argmax())
            ref = int(genome.fetch([site.chrom], [site.start + offset], 1)[0, 0])
            alt = next(base for base in matrix[offset].argsort() if base != ref)
            fields = site.chrom, site.start + offset + 1, f"{site.motif}_{number}", BASES[ref], BASES[alt]
            lines.append("\t".join(map(str, (*fields, ".", ".", "."))))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
