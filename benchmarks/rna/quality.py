"""Score and time DGAN beside raw counts, MAGIC and tuned scVI, on molecules that none of them saw.

    python -m benchmarks.rna.quality COUNTS.h5ad [--methods raw magic scvi dgan] [--batch-key batch]

A tenth of the UMIs is hidden. Each method gets the rest, for the variable genes and for decoy genes that
hold no information on cell type. It prints one JSON line for each method and seed:

    bits           log2 likelihood ratio per hidden molecule, over the gene means
    label_score    share of 50 neighbours with the same label, on 50 PCs of the log-normalised output
    ari            Louvain clusters of the method's embedding, or else those PCs, against the labels
    decoy_r_*      the mean over decoys of their strongest correlation with a real gene
    chance_r       the same for the shuffled decoys, shuffled again after denoising: what chance alone gives
    seconds        from setup to denoised matrix

MAGIC needs the package magic-impute.
"""

import argparse
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import scvi
from scipy import sparse
from sklearn.decomposition import PCA

import protrait as pt
from benchmarks.experiment import cluster_scores
from protrait.stats.agreement import label_score

HIDDEN_SHARE, DECOYS_PER_KIND = 0.1, 50
DECOY_KINDS = ("poisson", "overdispersed", "shuffled")

Output = tuple[np.ndarray, np.ndarray | None]


@dataclass
class Problem:
    """What the methods get, with the decoys as its last genes, and what they are scored on."""

    adata: ad.AnnData
    hidden: np.ndarray
    labels: pd.Series


def make_problem(adata: ad.AnnData, args: argparse.Namespace, rng: np.random.Generator) -> Problem:
    adata = adata[adata.obs[args.label_key].notna()]
    counts = sparse.csr_matrix(adata.layers[args.layer] if args.layer else adata.X, dtype=np.float32)
    hidden = counts.copy()
    hidden.data = rng.binomial(counts.data.astype(np.int64), HIDDEN_SHARE).astype(np.float32)
    given = counts - hidden
    detected = np.flatnonzero(given.getnnz(axis=0) >= 10)
    logged = ad.AnnData(given[:, detected])
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    ranking = sc.pp.highly_variable_genes(logged, n_top_genes=args.genes, inplace=False)
    genes = detected[ranking["highly_variable"].to_numpy()]
    cells = given[:, genes].getnnz(axis=1) > 0
    given, hidden = given[cells][:, genes].toarray(), hidden[cells][:, genes].toarray()

    depth = given.sum(axis=1)
    means = np.outer(depth / depth.mean(), np.geomspace(0.05, 2, DECOYS_PER_KIND))
    decoys = [
        rng.poisson(means),
        rng.poisson(rng.gamma(2, means / 2)),
        rng.permuted(given[:, rng.choice(len(genes), DECOYS_PER_KIND)], axis=0),
    ]
    problem = ad.AnnData(sparse.csr_matrix(np.hstack([given, *decoys], dtype=np.float32)))
    if args.batch_key:
        problem.obs["batch"] = adata.obs[args.batch_key].to_numpy()[cells]
    return Problem(problem, hidden, adata.obs[args.label_key][cells])


def batch_key(adata: ad.AnnData) -> str | None:
    return "batch" if "batch" in adata.obs else None


def run_raw(adata: ad.AnnData) -> Output:
    return adata.X.toarray(), None


def run_magic(adata: ad.AnnData) -> Output:
    """Build the graph on square roots, as MAGIC's authors advise, and diffuse the counts for three steps."""
    import magic

    roots = np.sqrt(sc.pp.normalize_total(adata, inplace=False)["X"].toarray())
    step = magic.MAGIC(random_state=scvi.settings.seed, verbose=0).fit(roots).diff_op
    return step @ (step @ (step @ adata.X.toarray())), None


def run_scvi(adata: ad.AnnData) -> Output:
    """Use the settings that suit UMI counts: no zero inflation, and early stopping."""
    scvi.model.SCVI.setup_anndata(adata, batch_key=batch_key(adata))
    model = scvi.model.SCVI(adata, gene_likelihood="nb")
    model.train(early_stopping=True, early_stopping_patience=15, enable_progress_bar=False)
    return model.get_normalized_expression(n_samples=10, return_numpy=True), model.get_latent_representation()


def run_dgan(adata: ad.AnnData, preset: str = "default") -> Output:
    pt.DGAN.setup_anndata(adata, batch_key=batch_key(adata))
    model = pt.DGAN(adata, preset=preset)
    model.train(enable_progress_bar=False)
    return model.get_denoised(), model.get_latent_representation()


METHODS: dict[str, Callable[[ad.AnnData], Output]] = {
    "raw": run_raw,
    "magic": run_magic,
    "scvi": run_scvi,
    "dgan": run_dgan,
    "dgan_paper": partial(run_dgan, preset="paper"),
}


def row_shares(matrix: np.ndarray) -> np.ndarray:
    return matrix / matrix.sum(axis=1, keepdims=True).clip(min=1e-30)


def score(problem: Problem, denoised: np.ndarray, embedding: np.ndarray | None) -> dict[str, float]:
    n_real = problem.hidden.shape[1]
    predicted = row_shares(denoised[:, :n_real])
    gene_means = row_shares(np.asarray(problem.adata.X[:, :n_real].sum(axis=0)))
    # The floor keeps one predicted zero from deciding the score.
    scores = {"bits": np.average(np.log2(0.999 * predicted / gene_means + 0.001), weights=problem.hidden)}

    pcs = PCA(50, random_state=0).fit_transform(np.log1p(1e4 * predicted))
    labels = pd.factorize(problem.labels)[0]
    scores["label_score"] = label_score(pcs, labels)
    scores["ari"] = cluster_scores(pcs if embedding is None else embedding, labels, seed=0)["ari"]

    logged = np.log1p(1e4 * row_shares(denoised))
    # A gene that varies by under 1% reads as flat, whatever it correlates with.
    standard = (logged - logged.mean(axis=0)) / logged.std(axis=0).clip(min=0.01)
    decoys = dict(zip(DECOY_KINDS, np.hsplit(standard[:, n_real:], len(DECOY_KINDS)), strict=True))
    decoys = {f"decoy_r_{kind}": values for kind, values in decoys.items()}
    decoys["chance_r"] = np.random.default_rng(0).permuted(decoys["decoy_r_shuffled"], axis=0)
    for name, values in decoys.items():
        scores[name] = np.abs(values.T @ standard[:, :n_real]).max(axis=1).mean() / len(standard)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="h5ad file of UMI counts")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["raw", "magic", "scvi", "dgan"])
    parser.add_argument("--label-key", default="cell_type")
    parser.add_argument("--batch-key")
    parser.add_argument("--layer")
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    logging.getLogger("protrait").setLevel(logging.WARNING)
    adata = ad.read_h5ad(args.data)
    for seed in args.seeds:
        problem = make_problem(adata, args, np.random.default_rng(seed))
        for name in args.methods:
            scvi.settings.seed = seed
            start = time.perf_counter()
            output = METHODS[name](problem.adata.copy())
            scores = {"seconds": time.perf_counter() - start, **score(problem, *output)}
            rounded = {metric: round(float(value), 3) for metric, value in scores.items()}
            print(json.dumps({"data": args.data.stem, "method": name, "seed": seed, **rounded}), flush=True)


if __name__ == "__main__":
    main()
