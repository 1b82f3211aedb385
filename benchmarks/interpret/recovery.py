"""Measure how well interpretation recovers what is known: planted motifs, and the TFs of blood cells.

python -m benchmarks.interpret.recovery simulated [--seeds 0 1 2]
python -m benchmarks.interpret.recovery blood COUNTS.h5ad GENOME.fa [--enhancer hbb_hs2.fa] [--seeds 0 1 2]
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from Bio import SeqIO
from sklearn.metrics import roc_auc_score

import protrait as pt
from protrait.genome.reference import Genome
from protrait.seq.alphabet import BASES
from protrait.seq.motif import Motif
from protrait.seq.similarity import similarity

# Each factor, and a pattern for the cell types in which the literature finds it most active.
BLOOD_FACTORS = {
    "GATA1": "Ery|Mega|MEP",
    "CEBPB": "GMP|Mono|mDC",
    "TCF4": "pDC|CLP",
    "TBX21": "NK|CD8",
    "EBF1": "CLP|^B$",
    "SPI1": "Mono|mDC|GMP|^B$|pDC",
    "IRF8": "DC|^B$",
    "POU2F2": "^B$",
    "TCF7": "CD4|CD8",
    "EOMES": "NK|CD8",
    "NFKB1": "^B$|Mono|mDC",
    "HOXA9": "HSC|MPP",
}
ENHANCER_SITES = {"GATA": "[AT]GATA[AG]|[CT]TATC[AT]", "NF-E2": "TGA[CG]TCA"}
UNRELATED_BELOW, N_SITES = 0.6, 20


def trained(atac: AnnData, seed: int, folder: Path | None, batch_key: str | None = None) -> pt.PROTRAIT:
    if folder and folder.exists():
        return pt.PROTRAIT.load(folder, atac)
    pt.PROTRAIT.setup_anndata(atac, batch_key=batch_key)
    model = pt.PROTRAIT(atac, seed=seed)
    model.train(enable_progress_bar=False)
    if folder:
        model.save(folder)
    return model


def importance(atac: AnnData, model: pt.PROTRAIT, region: str, group: str, *, specific: bool) -> pd.Series:
    scores = pt.tl.ism(atac, model, region, groupby="cell_type", specific=specific).sel(group=group)
    return scores.where(scores["base"] == scores["ref"]).sum("base").to_series()


def ranking_recovery(atac: AnnData, model: pt.PROTRAIT, planted: dict[str, Motif], types: pd.Series) -> None:
    known = pt.get.motifs()
    pt.tl.tf_activity(atac, model, [*known, planted["INVENTED"]])
    ranks = pt.tl.rank_tfs(atac, "cell_type")
    own = ranks.set_index(["motif", "group"]).loc[list(types.items())]
    print(own[["family_rank", "effect_size", "standard_error", "fdr"]].round(3))
    likeness = similarity(list(known.values()), list(planted.values())).max(axis=1)
    unrelated = ranks[ranks["motif"].isin(np.array(list(known))[likeness < UNRELATED_BELOW])]
    passes = (unrelated["fdr"] < 0.05).groupby(unrelated["motif"])
    widths = unrelated["motif"].map(lambda label: len(known[label]))
    print(
        f"{passes.ngroups} unrelated motifs at FDR 0.05: {passes.mean().mean():.1%} of tests pass, and "
        f"{passes.any().mean():.1%} pass in any type; "
        f"r(|effect size|, width) = {widths.corr(unrelated['effect_size'].abs()):.2f}"
    )


def site_recovery(atac: AnnData, model: pt.PROTRAIT, sites: pd.DataFrame) -> None:
    heights, is_site = [], []
    for peak, group in (
        sites.groupby("cell_type").head(N_SITES // 4)[["peak", "cell_type"]].drop_duplicates().to_numpy()
    ):
        track = importance(atac, model, peak, group, specific=False)
        own = sites[(sites["peak"] == peak) & (sites["cell_type"] == group)]
        heights.append(track.to_numpy())
        is_site.append(np.any([track.index.isin(range(s.start, s.end)) for s in own.itertuples()], axis=0))
    whole, centre = (
        roc_auc_score(np.array(is_site)[:, part].ravel(), np.array(heights)[:, part].ravel())
        for part in (slice(None), slice(522, 822))
    )
    print(
        f"ISM auROC for planted bases: {whole:.3f} in whole windows, {centre:.3f} in their central 300 bases"
    )


def variant_recovery(
    atac: AnnData, model: pt.PROTRAIT, sites: pd.DataFrame, planted: dict[str, Motif]
) -> None:
    rng, every_site, rows = np.random.default_rng(0), atac.uns["truth"]["sites"], []
    for site in sites.groupby("cell_type").head(N_SITES).itertuples():
        motif = planted[site.motif] if site.strand == "+" else planted[site.motif].reverse_complement()
        taken = every_site[every_site["peak"] == site.peak]
        nearby = np.arange(site.start - 30, site.end + 30)
        free = np.setdiff1d(nearby, np.concatenate([range(s.start, s.end) for s in taken.itertuples()]))
        rows.append((site.chrom, site.start + motif.information.argmax(), site.cell_type, site.motif, True))
        rows.append((site.chrom, rng.choice(free), site.cell_type, site.motif, False))
    variants = pd.DataFrame(rows, columns=["chrom", "start", "cell_type", "planted", "breaks"])
    with Genome(atac.uns["genome"]) as genome:
        ref = genome.fetch(variants["chrom"], variants["start"], 1)[:, 0]
    variants["pos"] = variants["start"] + 1
    variants["alt"] = np.array(list(BASES))[(ref + rng.integers(1, 4, len(ref))) % 4]
    table = pt.tl.variant_effects(atac, model, variants, genome=atac.uns["genome"], groupby="cell_type")
    own = table[
        table["group"].to_numpy() == variants["cell_type"].repeat(table["group"].nunique()).to_numpy()
    ]
    breaks, known = variants["breaks"].to_numpy(), pt.get.motifs()
    named = [
        pd.notna(label) and known[label].family == planted[name].family
        for label, name in zip(own["motif"][breaks], variants["planted"][breaks], strict=True)
        if name != "INVENTED"
    ]
    print(
        f"Site-breaking variants against others nearby: auROC {roc_auc_score(breaks, -own['effect']):.3f}; "
        f"the right family is named for {np.mean(named):.0%}"
    )


def simulated(arguments: argparse.Namespace, seed: int) -> None:
    mdata = pt.datasets.simulated_multiome(rng=seed)
    atac, truth = mdata["atac"], mdata["atac"].uns["truth"]
    model = trained(atac, seed, arguments.models and arguments.models / f"simulated_{seed}", "batch")
    planted = {
        name: Motif(name, name, truth["matrices"][name], f) for name, f in truth["motifs"]["family"].items()
    }
    specific = truth["motifs"].query("role != 'constant'")
    sites = truth["sites"].join(specific["cell_type"], on="motif", how="inner")
    ranking_recovery(atac, model, planted, specific["cell_type"])
    print(pt.tl.link_tfs(mdata).query("best_in_family")[["motif", "gene", "correlation", "strength", "role"]])
    site_recovery(atac, model, sites)
    variant_recovery(atac, model, sites, planted)
    found = pt.tl.discover_motifs(atac, model, groupby="cell_type")
    for name, cell_type in specific["cell_type"].items():
        own = found[found["group"] == cell_type].head(1)
        for row in own.itertuples():
            likeness = similarity(list(pt.get.motifs(own).values()), [planted[name]]).item()
            print(
                f"{name}: found {row.consensus}, similarity {likeness:.2f}; {row.match}, E {row.e_value:.1g}"
            )
        if own.empty:
            print(f"{name}: nothing found")


def blood(arguments: argparse.Namespace, seed: int) -> None:
    atac = pt.read(arguments.counts)
    pt.pp.add_sequences(atac, arguments.genome, strict=False)
    model = trained(atac, seed, arguments.models and arguments.models / f"{arguments.counts.stem}_{seed}")
    pt.tl.tf_activity(atac, model, list(BLOOD_FACTORS))
    means = atac.obsm["tf_activity"].groupby(atac.obs["cell_type"], observed=True).mean()
    for factor, expected in BLOOD_FACTORS.items():
        top = means[factor].nlargest(3)
        verdict = "as expected" if re.search(expected, top.index[0]) else "MISSED"
        verdict = verdict if means.index.str.contains(expected).any() else "type absent"
        print(f"{factor:7} {verdict:12}", ", ".join(f"{name} {value:.3f}" for name, value in top.items()))
    if arguments.enhancer:
        dna = str(SeqIO.read(arguments.enhancer, "fasta").seq).upper()
        for specific in False, True:
            track = importance(atac, model, dna, arguments.erythroid, specific=specific)
            for name, pattern in ENHANCER_SITES.items():
                sites = list(re.finditer(pattern, dna))
                ranks = track.rolling(len(sites[0][0])).sum().rank(pct=True)
                found = ", ".join(f"{site.start()}: {ranks[site.end() - 1]:.1%}" for site in sites)
                print(f"Percentile of each {name} site among all windows (specific={specific}): {found}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for job in simulated, blood:
        command = commands.add_parser(job.__name__)
        command.set_defaults(job=job)
        command.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        command.add_argument("--models", type=Path, help="a folder in which to keep and reuse trained models")
    command.add_argument("counts", type=Path, help="cells x peaks, with obs['cell_type']")
    command.add_argument("genome", type=Path)
    command.add_argument("--enhancer", type=Path, help="a FASTA with the beta-globin HS2 enhancer")
    command.add_argument("--erythroid", default="Ery", help="the cell type in which to score it")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        print(f"Seed {seed}")
        arguments.job(arguments, seed)


if __name__ == "__main__":
    main()
