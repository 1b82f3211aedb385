"""Switch off each heuristic of interpretation and of the commands' UMAP, and print what it costs.

    python -m benchmarks.interpret.ablation BLOOD.h5ad GENOME.fa --models FOLDER [--cases ranking_blood ...]

BLOOD holds cells x peaks of human blood, with obs["cell_type"]. The data sets are the planted simulation, the
blood, and the blood with its counts dealt to other peaks, where DNA says nothing. Models and their TF
activity are kept in FOLDER. A switch runs on the cases of its own subject; higher scores are better.
"""

import argparse
import pickle
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.manifold import trustworthiness

import protrait as pt
from benchmarks.ablation import Switch, ablate, ablation_parser
from benchmarks.experiment import umap
from benchmarks.interpret.recovery import BLOOD_FACTORS, UNRELATED_BELOW, trained
from protrait.genome.reference import Genome
from protrait.pl._ism import importance
from protrait.seq.alphabet import BASES, decode, encode
from protrait.seq.hits import explaining_hits
from protrait.seq.motif import Motif
from protrait.seq.similarity import similarity
from protrait.stats.agreement import label_score
from protrait.tl._tf_activity import _scored_before

# Factors that blood does not express, and factors whose sites can be found there by their consensus.
ABSENT_FACTORS = ["HNF4A", "HNF1A", "SOX2", "TP63", "CDX2", "OTX2", "GRHL2", "TEAD4"]
BLOOD_SITES = {"GATA1": "Ery", "CEBPB": "Mono", "TCF4": "pDC", "TBX21": "NK"}
N_SITES, N_RANDOM_VARIANTS = 30, 200

SWITCHES: dict[str, dict[str, Switch]] = {
    "ranking": {
        "no_widening": [("interpret.ranking:_beyond_decoys", "max(excess, 0)", "0")],
        "no_tail": [("interpret.ranking:_TAIL_POWER", 0)],
        "tail_for_few_decoys": [("interpret.ranking:_FEWEST_DECOYS_FOR_TAIL", 0)],
    },
    "insertion": {"no_cpg_match": [("seq.shuffle:_TRIES", 1)]},
    "attribution": {"any_share": [("interpret.attribution:_SMALLEST_SHARE", 0.01)]},
    "background": {
        "variants_at_centres": [("interpret.alleles:_BACKGROUND_REACH", 0)],
        "one_base_indels": [("interpret.alleles:_LONGEST_BACKGROUND_INDEL", 1)],
    },
    "labels": {
        "any_height": [("seq.hits:_FAINTEST_SITE", 0)],
        "any_fit": [("seq.hits:_LOOSEST_FIT", 0)],
    },
    "links": {
        "total_counts": [("stats.pooling:_FEWEST_COMMON_GENES", np.inf)],
        "any_correlation": [("tl._link_tfs:_WEAKEST_CORRELATION", 0)],
    },
    "layout": {
        "more_epochs": [("stats.layout:_EPOCHS", 200)],
        "default_min_dist": [("stats.layout:_MIN_DIST", 0.01)],
        "random_start": [("stats.layout:umap_layout", "seed=start.tolist(), ", "")],
        "unscaled_start": [("stats.layout:umap_layout", "start *= _START_RADIUS", "_ = _START_RADIUS")],
    },
}


class Study:
    """One data set at one seed, with whatever no switch changes."""

    def __init__(self, args: argparse.Namespace, name: str, seed: int) -> None:
        self.name, self.seed, self.known = name, seed, pt.get.motifs()
        if name == "simulated":
            self.mdata = pt.datasets.simulated_multiome(rng=seed)
            self.atac, self.folder = self.mdata["atac"], args.models / f"simulated_{seed}"
            self.planted = self.atac.uns["truth"]["motifs"].query("role != 'constant'")
        else:
            self.atac, stem = pt.read(args.counts), args.counts.stem
            if name == "shuffled":
                self.atac.X = self.atac.X[:, np.random.default_rng(seed).permutation(self.atac.n_vars)]
                stem += "_shuffled"
            pt.pp.add_sequences(self.atac, args.genome, strict=False)
            self.folder = args.models / f"{stem}_{seed}"
        self.genome = self.atac.uns["sequence"]["params"]["genome"]
        self.model = trained(self.atac, seed, self.folder, "batch" if name == "simulated" else None)

    @cached_property
    def likeness(self) -> pd.Series:
        """Each known motif's similarity to the likest planted one."""
        planted = [Motif("", "", matrix) for matrix in self.atac.uns["truth"]["matrices"].values()]
        return pd.Series(similarity(list(self.known.values()), planted).max(axis=1), list(self.known))

    def score_motifs(self) -> None:
        """Store TF activity: of all motifs in blood, and elsewhere of enough to judge by."""
        motifs = list(self.known)
        if self.name == "simulated":
            motifs = list(dict.fromkeys([*self.likeness.index[self.likeness > 0.7], *motifs[::4]]))
        pt.tl.tf_activity(self.atac, self.model, motifs[::3] if self.name == "shuffled" else motifs)

    @cached_property
    def scored(self) -> AnnData:
        """The cells with TF activity, which is kept beside the model."""
        path = self.folder.with_suffix(".pickle")
        if not path.exists():
            self.score_motifs()
            path.write_bytes(
                pickle.dumps((self.atac.uns["tf_activity"], self.atac.obsm["tf_activity_weights"]))
            )
        self.atac.uns["tf_activity"], self.atac.obsm["tf_activity_weights"] = pickle.loads(path.read_bytes())
        return self.atac

    @cached_property
    def sites(self) -> pd.DataFrame:
        """Sites on the plus strand: planted ones, or in blood the consensus near a peak's centre."""
        if self.name == "simulated":
            sites = self.atac.uns["truth"]["sites"].query("strand == '+' and motif != 'INVENTED'")
            sites = sites.join(self.planted["cell_type"], on="motif", how="inner")
        else:
            rows, first = [], self.atac.varm["sequence"].shape[1] // 2 - 100
            for peak, codes in zip(self.atac.var.itertuples(), self.atac.varm["sequence"], strict=True):
                letters = decode(codes[first : first + 200])
                for motif, cell_type in BLOOD_SITES.items():
                    core = self.known[motif].cropped(8)
                    if (offset := letters.find(core.consensus)) >= 0:
                        start = (peak.start + peak.end) // 2 - 100 + offset
                        start -= self.known[motif].consensus.find(core.consensus)
                        rows.append((peak.chrom, start, start + len(self.known[motif]), motif, cell_type))
            sites = pd.DataFrame(rows, columns=["chrom", "start", "end", "motif", "cell_type"])
        return sites.sample(frac=1, random_state=self.seed).groupby("motif", observed=True).head(N_SITES)

    @cached_property
    def tracks(self) -> list[tuple]:
        """Some sites, each with its region's bases, and the importance in its own type and in all."""
        tracks = []
        for site in self.sites.groupby("motif", observed=True).head(N_SITES // 3).itertuples():
            region = f"{site.chrom}:{site.start - 40}-{site.end + 40}"
            scores = pt.tl.ism(self.atac, self.model, region, groupby="cell_type")
            own = importance(scores.sel(group=site.cell_type))
            tracks.append((site, encode("".join(scores["ref"].values)), own, importance(scores)))
        return tracks

    def substitutions(self, chroms: pd.Series, starts: np.ndarray) -> pd.DataFrame:
        """Return a random substitution at each position."""
        with Genome(self.genome) as genome:
            ref = genome.fetch(chroms, starts, 1)[:, 0]
        alt = (ref + np.random.default_rng(self.seed).integers(1, 4, len(ref))) % 4
        return pd.DataFrame({"chrom": list(chroms), "pos": starts + 1, "alt": np.array(list(BASES))[alt]})

    def random_substitutions(self) -> pd.DataFrame:
        """Return substitutions within 100 bases of random peaks' centres."""
        peaks = self.atac.var.sample(N_RANDOM_VARIANTS, random_state=self.seed)
        offsets = np.random.default_rng(self.seed).integers(-100, 101, len(peaks))
        return self.substitutions(peaks["chrom"], (peaks["start"] + peaks["end"]).to_numpy() // 2 + offsets)

    def effects(self, variants: pd.DataFrame, **options: int) -> pd.DataFrame:
        """Score variants in each cell type."""
        return pt.tl.variant_effects(
            self.atac, self.model, variants, genome=self.genome, groupby="cell_type", rng=self.seed, **options
        )

    def is_like(self, label: str, factor: str) -> bool:
        """Tell whether a named motif would lead a reader to the factor."""
        return pd.notna(label) and similarity([self.known[label]], [self.known[factor]]).item() > 0.7


def ranking(study: Study) -> dict[str, float]:
    ranks = pt.tl.rank_tfs(study.scored, "cell_type").eval("passes = fdr < 0.05")
    if study.name == "blood":
        return blood_ranks(ranks) | {
            "absent_rejected": 1 - of_factors(ranks, ABSENT_FACTORS)["passes"].mean()
        }
    if study.name == "shuffled":
        return {
            "rejected": 1 - ranks["passes"].mean(),
            "rejected_by_few_decoys": with_few_decoys(study, ranks),
        }
    own = ranks.set_index(["motif", "group"]).loc[list(study.planted["cell_type"].drop("INVENTED").items())]
    unrelated = ranks[ranks["motif"].map(study.likeness) < UNRELATED_BELOW]
    return {
        "first": (own["family_rank"] == 1).mean(),
        "found": own["passes"].mean(),
        "rejected": 1 - unrelated["passes"].mean(),
        "found_alone": found_alone(study, unrelated),
        "rejected_by_few_decoys": with_few_decoys(study, unrelated),
    }


def of_factors(ranks: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    return ranks[ranks["id"].isin([motif.id for motif in pt.get.motifs(factors).values()])]


def blood_ranks(ranks: pd.DataFrame) -> dict[str, float]:
    own = pd.concat(
        of_factors(ranks, [factor]).loc[lambda rows, types=types: rows["group"].str.contains(types)]
        for factor, types in BLOOD_FACTORS.items()
    )
    return {
        "minus_log_rank": -np.log(own["rank"]).mean(),
        "found": ((own["fdr"] < 0.05) & (own["effect_size"] > 0)).mean(),
    }


def ranks_of(study: Study, motifs: list[str], groupby: str, *, reference: bool) -> pd.DataFrame:
    """Rank only some of the scored motifs, with all decoys or, as with `n_reference=0`, with their own."""
    stored = study.scored.uns["tf_activity"]
    rows = np.flatnonzero(stored["motifs"]["motif"].isin(motifs))
    effects = {name: values[[] if name == "typical" else rows] for name, values in stored["effects"].items()}
    effects |= {name: stored["effects"][name] for name in ("null", "typical") if reference}
    study.atac.uns["some"] = stored | {"motifs": stored["motifs"].iloc[rows], "effects": effects}
    study.atac.obsm["some_weights"] = study.atac.obsm["tf_activity_weights"]
    return pt.tl.rank_tfs(study.atac, groupby, key="some")


def with_few_decoys(study: Study, inactive: pd.DataFrame) -> float:
    """Return the share of tests that fail, for inactive motifs scored five at a time with `n_reference=0`."""
    fives = np.sort(inactive["motif"].unique())[:100].reshape(-1, 5)
    return np.mean([ranks_of(study, five, "cell_type", reference=False)["fdr"] >= 0.05 for five in fives])


def found_alone(study: Study, inactive: pd.DataFrame) -> float:
    """Return how often a planted motif, among inactive ones only, tells its type from all other cells."""
    found = []
    for motif, cell_type in study.planted["cell_type"].drop("INVENTED").items():
        study.atac.obs["is_type"] = study.atac.obs["cell_type"] == cell_type
        ranks = ranks_of(study, [motif, *inactive["motif"]], "is_type", reference=True)
        found.append(ranks["fdr"][ranks["motif"] == motif].max() < 0.05)
    return np.mean(found)


def insertion(study: Study) -> dict[str, float]:
    """Rank activity that is scored afresh, and leave the kept activity for the other cases."""
    _ = study.scored
    _scored_before.cache_clear()
    study.score_motifs()
    scores = ranking(study)
    del study.scored
    return scores


def attribution(study: Study) -> dict[str, float]:
    sites = study.sites
    firmest = [site.start + study.known[site.motif].information.argmax() for site in sites.itertuples()]
    variants = pd.concat(
        [study.substitutions(sites["chrom"], np.array(firmest)), study.random_substitutions()]
    )
    table = study.effects(variants, n_background=1)
    named = table["motif"].to_numpy().reshape(len(variants), -1)
    own = named[np.arange(len(sites)), table["group"].cat.categories.get_indexer(sites["cell_type"])]
    return {
        "named_right": np.mean(list(map(study.is_like, own, sites["motif"]))),
        "random_unnamed": pd.isna(named[len(sites) :]).mean(),
    }


def background(study: Study) -> dict[str, float]:
    """Return how often random substitutions, and insertions of 1 to 4 bases, miss the 95th percentile."""
    substitutions, rng = study.random_substitutions(), np.random.default_rng(study.seed)
    with Genome(study.genome) as genome:
        anchors = genome.fetch(substitutions["chrom"], substitutions["pos"] - 1, 1)
    alts = [decode(np.r_[anchor, rng.integers(4, size=rng.integers(1, 5))]) for anchor in anchors]
    table = study.effects(pd.concat([substitutions, substitutions.assign(alt=alts)]), n_background=300)
    below = (table["percentile"] <= 95).groupby(table["alt"].str.len() > 1).mean()
    return {"substitutions_below": below[False], "insertions_below": below[True]}


def labels(study: Study) -> dict[str, float]:
    """Score the labels of `pl.ism`: the site's own, and any elsewhere in its row or in the faintest row."""
    motifs, named, n_others = list(study.known.values()), [], []
    label_of = {motif.id: label for label, motif in study.known.items()}
    for site, codes, own, rows in study.tracks:
        hits, faint = (
            explaining_hits(codes, row, motifs, 5, tallest=np.abs(rows).max())
            for row in (own, rows[np.abs(rows).max(axis=1).argmin()])
        )
        at_site = [hit for hit in hits if hit.start < len(codes) // 2 < hit.end]
        named.append(any(study.is_like(label_of[hit.motif.id], site.motif) for hit in at_site))
        n_others.append(len(hits) - len(at_site) + len(faint))
    return {"named_right": np.mean(named), "minus_other_labels": -np.mean(n_others)}


def links(study: Study) -> dict[str, float]:
    _ = study.scored
    table, roles = pt.tl.link_tfs(study.mdata), study.planted["role"].drop("INVENTED")
    found = table.query("motif == gene").set_index("gene")["role"].astype(str)
    bystanders = table[~table["gene"].isin(roles.index)]
    return {
        "roles_right": (found[roles.index] == roles).mean(),
        "bystanders_unclear": (bystanders["role"] == "unclear").mean(),
        "minus_bystander_r": -bystanders["correlation"].abs().mean(),
    }


def layout(study: Study) -> dict[str, float]:
    points = study.model.get_latent_representation()
    laid_out = umap(points, study.seed)
    return {
        "label_score": label_score(laid_out, study.atac.obs["cell_type"].cat.codes.to_numpy(), 15, seed=0),
        "trustworthiness": trustworthiness(points, laid_out, n_neighbors=15),
        "distance_r": spearmanr(pdist(points[::5]), pdist(laid_out[::5])).statistic,
    }


DATA_SETS = {
    ranking: ["simulated", "blood", "shuffled"],
    insertion: ["simulated", "shuffled"],
    links: ["simulated"],
    **{job: ["simulated", "blood"] for job in (attribution, background, labels, layout)},
}


def main() -> None:
    parser = ablation_parser(__doc__, {name: s for some in SWITCHES.values() for name, s in some.items()})
    parser.add_argument("counts", type=Path)
    parser.add_argument("genome", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    args = parser.parse_args()
    study = cache(partial(Study, args))
    for job, names in DATA_SETS.items():
        switches = {name: switch for name, switch in SWITCHES[job.__name__].items() if name in args.switches}
        cases = {
            f"{job.__name__}_{name}": lambda seed, job=job, name=name: job(study(name, seed))
            for name in names
        }
        chosen = [case for case in cases if case in (args.cases or cases)]
        if chosen and switches:
            ablate(
                argparse.Namespace(**vars(args) | {"cases": chosen, "switches": switches}), cases, switches
            )


if __name__ == "__main__":
    main()
