"""Repeat the experiments of the DGAN paper, on any labelled scRNA-seq counts.

    python -m benchmarks.rna.paper COUNTS.h5ad [--methods raw magic scvi dgan] [--results FILE]

The data are those of `quality`: nine tenths of the molecules of the variable genes, and decoy genes. Each
denoiser is fitted to 70% of the cells, without labels, and then denoises all. MAGIC cannot place new cells,
so it sees them all. It prints one JSON line for each method and seed:

    log_cv               figure 2: the median over genes and types of log10 coefficient of variation
    ari_*, fmi_*,        figure 3: Louvain clusters against the labels, and the labels' silhouette, on 50 PCs
      silhouette_*       of the log-normalised output, and on the t-SNE and UMAP of those PCs
    accuracy_*, auroc_*  figure 4: the seven classifiers and their vote, tested on the other 30% of the cells
    de_found             figure 5: the share of genes with padj < 0.05 between the two largest types
    shuffled_*           the share with p < 0.05 when those cells' labels are shuffled after denoising
    decoy_*              the same between the true types, for decoy genes that follow depth alone

DESeq2 takes cells as replicates, as in the paper, and tests a sample of the genes. MAGIC needs magic-impute.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import scvi
from anndata import AnnData
from scipy import sparse
from sklearn.manifold import TSNE

import protrait as pt
from benchmarks.experiment import CpuCap, Ledger, cluster_scores, common_parser, principal_components, umap
from benchmarks.rna.quality import DECOY_KINDS, DECOYS_PER_KIND, Problem, make_problem, row_shares, run_magic
from protrait.stats.sampling import stratified_sample

TEST_SHARE = 0.3
N_TESTED_GENES, MOST_TESTED_CELLS, N_SHUFFLES = 200, 200, 3
LEVEL = 0.05


def denoise_raw(rna: AnnData, *_: object) -> np.ndarray:
    return rna.X.toarray()


def denoise_magic(rna: AnnData, *_: object) -> np.ndarray:
    return run_magic(rna)[0]


def denoise_scvi(rna: AnnData, training: np.ndarray, cap: CpuCap) -> np.ndarray:
    seen = rna[training].copy()
    scvi.model.SCVI.setup_anndata(seen)
    model = scvi.model.SCVI(seen, gene_likelihood="nb")
    model.train(early_stopping=True, early_stopping_patience=15, callbacks=[cap], enable_progress_bar=False)
    return model.get_normalized_expression(rna, library_size="latent", n_samples=10, return_numpy=True)


def denoise_dgan(rna: AnnData, training: np.ndarray, cap: CpuCap, preset: str = "default") -> np.ndarray:
    pt.DGAN.setup_anndata(rna)
    model = pt.DGAN(rna, preset=preset)
    model.train(cells=training, callbacks=[cap], enable_progress_bar=False)
    return model.get_denoised()


METHODS: dict[str, Callable[..., np.ndarray]] = {
    "raw": denoise_raw,
    "magic": denoise_magic,
    "scvi": denoise_scvi,
    "dgan": denoise_dgan,
    "dgan_paper": partial(denoise_dgan, preset="paper"),
}


def variation(denoised: np.ndarray, raw: sparse.csr_matrix, labels: np.ndarray) -> dict[str, float]:
    shares, values = row_shares(denoised), []
    for label in np.unique(labels):
        block = shares[labels == label][:, raw[labels == label].getnnz(axis=0) > 0]
        values.append(block.std(axis=0) / block.mean(axis=0).clip(min=1e-30))
    return {"log_cv": np.log10(np.median(np.concatenate(values)))}


def clustering(denoised: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    pcs = principal_components(np.log1p(1e4 * row_shares(denoised)))
    views = {
        "pca": pcs,
        "tsne": TSNE(max_iter=500, random_state=seed).fit_transform(pcs),
        "umap": umap(pcs, seed),
    }
    scores = {view: cluster_scores(points, labels, seed) for view, points in views.items()}
    return {f"{name}_{view}": scores[view][name] for view in views for name in ("ari", "fmi", "silhouette")}


def classification(
    denoised: np.ndarray, labels: np.ndarray, training: np.ndarray, seed: int
) -> dict[str, float]:
    cells = AnnData(denoised, obs=pd.DataFrame({"label": labels}).rename(index=str))
    table = pt.tl.classify(cells, "label", test_cells=cells.obs_names[~training], ensemble=True, rng=seed)
    return {f"{metric}_{name}": value for (name, metric), value in table.stack().items()}


def differential(
    denoised: np.ndarray, genes: pd.DataFrame, labels: np.ndarray, seed: int
) -> dict[str, float]:
    rng, largest = np.random.default_rng(seed), np.argsort(-np.bincount(labels))[:2]
    cells = np.concatenate(
        [rng.permutation(np.flatnonzero(labels == k))[:MOST_TESTED_CELLS] for k in largest]
    )

    def test(sides: np.ndarray, tested: pd.Series) -> pd.DataFrame:
        # One more gene holds all the untested counts, so that each cell keeps its depth.
        counts = np.column_stack([denoised[cells][:, tested], denoised[cells][:, ~tested].sum(axis=1)])
        data = AnnData(counts, obs=pd.DataFrame({"side": sides}).rename(index=str))
        data.var_names = [*genes.index[tested], "others"]
        table = pt.tl.differential_expression(
            data, "side", sample_key=None, group=largest[0], allow_fractional=True, n_jobs=1
        )
        return table.drop("others").dropna(subset="pvalue")

    true = test(labels[cells], genes["tested"] | genes["decoy"])
    is_decoy = genes["decoy"][true.index]
    shuffled = pd.concat([test(rng.permutation(labels[cells]), genes["tested"]) for _ in range(N_SHUFFLES)])
    scores = {"de_found": (true["padj"][~is_decoy] < LEVEL).mean()}
    for name, table in {"shuffled": shuffled, "decoy": true[is_decoy]}.items():
        scores |= {f"{name}_false_rate": (table["pvalue"] < LEVEL).mean(), f"{name}_tests": len(table)}
    return scores


def gene_roles(rna: AnnData, n_real: int, rng: np.random.Generator) -> pd.DataFrame:
    """Mark a sample of the real genes to test, and the decoys that follow depth and nothing else."""
    genes = np.arange(rna.n_vars)
    detected = np.flatnonzero(rna.X[:, :n_real].getnnz(axis=0) >= 0.05 * rna.n_obs)
    decoys = np.repeat([kind != "shuffled" for kind in DECOY_KINDS], DECOYS_PER_KIND)
    roles = {
        "tested": np.isin(genes, rng.permutation(detected)[:N_TESTED_GENES]),
        "decoy": np.isin(genes, n_real + np.flatnonzero(decoys)),
    }
    return pd.DataFrame(roles, rna.var_names)


def measure(problem: Problem, method: str, seed: int, cap: float | None) -> dict[str, float]:
    rna, n_real = problem.adata, problem.hidden.shape[1]
    rng, clock, labels = np.random.default_rng(seed), CpuCap(cap), pd.factorize(problem.labels, sort=True)[0]
    training = np.ones(len(labels), bool)
    training[stratified_sample(labels, TEST_SHARE, rng, fewest=1)] = False
    scvi.settings.seed, start = seed, time.process_time()
    denoised = METHODS[method](rna.copy(), training, clock)
    real = np.ascontiguousarray(denoised[:, :n_real])
    return {
        "cpu_seconds": time.process_time() - start,
        **clock.notes(),
        **variation(real, rna.X[:, :n_real], labels),
        **clustering(real, labels, seed),
        **classification(real, labels, training, seed),
        **differential(denoised, gene_roles(rna, n_real, rng), labels, seed),
    }


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--genes", type=int, default=2000)
    parser.set_defaults(layer=None, batch_key=None)
    args = parser.parse_args()
    rna, ledger = pt.read(args.data), Ledger(args, experiment="dgan", genes=args.genes, cap=args.cap)
    for seed in args.seeds:
        problem = make_problem(rna, args, np.random.default_rng(seed))
        for method in args.methods:
            ledger.once(partial(measure, problem, method, seed, args.cap), method=method, seed=seed)


if __name__ == "__main__":
    main()
