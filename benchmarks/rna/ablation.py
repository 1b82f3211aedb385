"""Switch off each of DGAN's heuristics in turn, and print what the scores lose.

    python -m benchmarks.rna.ablation COUNTS.h5ad ... [--switches NAME ...] [--cases NAME ...]

Each file needs `obs["cell_type"]`, and its `obs["batch"]` is used if there is one. It is cut to `--cells`
cells and scored as in `benchmarks.rna.quality`, with the decoys' correlations averaged as `false_r`.
Simulations show what those files cannot:

    types      shallow cells of unequal depth in two batches, a 1% type, and null genes
    reads      the same, with each molecule amplified
    plates     the same, with each batch split into 50
    selected   the same, with a quarter of the genes for the encoder
    subtypes   deep cells in subtypes that differ slightly
    rare       a subtype of one cell in a thousand
    sampled    the same, with a sample of the cells to train on

`fit` is the error of the raw counts over that of the denoised ones, in decibels, `markers` is how much
of the rare cells' markers is kept, and `purity` is the share of neighbours in the embedding that have a
cell's type. Signs are set so that higher is better. `seconds` is CPU time from setup to denoised matrix.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
from scipy import sparse

import protrait as pt
from benchmarks.ablation import Case, Switch, ablate, ablation_parser
from benchmarks.rna.quality import DECOY_KINDS, Problem, batch_key, make_problem, score
from protrait.stats.agreement import label_score
from protrait.stats.neighbors import nearest_neighbors

MODULE, INPUTS, PLAN = "rna.module:DGANModule", "rna.vae.inputs:GeneInputs", "rna.vae.plan:DGANPlan"
EVIDENCE, GENES, REGRESSION = "rna.genes.evidence:", "rna.genes.fit:", "rna.genes.regression:"
SWITCHES: dict[str, Switch] = {
    "unusual_cells": [("rna.cell_sample:_UNUSUAL_SHARE", 0)],
    "amplification": [("rna.held_out:_AMPLIFIED_FROM", np.inf)],
    "variable_genes": [(f"{INPUTS}._variation", "return excess", "return self.shares.numpy()")],
    "gene_scaling": [
        (f"{INPUTS}._scaling", "(variance.sqrt() + _FLOOR).rsqrt()", "torch.ones_like(variance)")
    ],
    "input_norm": [("rna.vae.inputs:_INPUT_NORM", 1.0)],
    "depth_trend": [("rna.vae.start:_without_depth", "alpha=-1", "alpha=0")],
    "noise_margin": [("rna.vae.start:_NOISE_MARGIN", 1.0)],
    "spare_dimensions": [("rna.vae.start:_REPEATS_PER_SPARE", np.inf)],
    "decoder_start": [(f"{MODULE}.start_decoder", "decoder.narrow is not None", "False")],
    "weight_prior": [("rna.module:_PRECISION", 0.0)],
    "prior_speed": [("rna.vae.plan:_PRIOR_SPEED", 1.0)],
    "half_the_epochs": [("rna.vae.plan:_EPOCHS", 15)],
    "short_runs": [("rna.vae.plan:_SHALLOW_GENES", np.inf)],
    "many_cells": [("rna.vae.plan:_MANY_CELLS", np.inf)],
    "small_batches": [("rna.vae.plan:_FEWEST_STEPS", 1)],
    "embedding_weights": [("rna.module:_WEIGHT_POWER", 0)],
    "weight_power": [("rna.module:_WEIGHT_POWER", 1)],
    "gene_test": [(f"{EVIDENCE}discoveries", "adjusted < _SIGNIFICANCE", "adjusted <= 1")],
    "second_null": [(f"{EVIDENCE}structure_p_values", "rest.exposure.sign()", "rest.exposure")],
    "nested_tests": [(f"{EVIDENCE}_score_test", "directions.shape[1].bit_length()", "1")],
    "false_discoveries": [(f"{EVIDENCE}discoveries", "stats.false_discovery_control", "")],
    "batch_significance": [(f"{EVIDENCE}_BATCH_SIGNIFICANCE", 0.02)],
    "steady_genes": [(f"{GENES}GeneFit.with_structure", "evidence.ignores_depth(block)", "genes < 0")],
    "weak_directions": [(f"{GENES}_LEAST_EFFECT", 0)],
    "dispersion_prior": [(f"{GENES}_dispersions", "range(20)", "range(0)")],
    "dispersion_spline": [(f"{GENES}_dispersions", "3 * len(tried) - 2", "len(tried)")],
    "half_the_newton_steps": [(f"{REGRESSION}_NEWTON_STEPS", 3)],
    "step_limit": [(f"{REGRESSION}_MAX_STEP", 1e9)],
    "batch_variance": [(f"{REGRESSION}_BATCH_VARIANCE", 1.0)],
    "evidence_update": [(f"{REGRESSION}_evidence_update", "return ", "return start + 0 * ")],
    "outliers": [("rna.genes.models:_OUTLIER_RAMP", np.inf)],
}


def train(adata: ad.AnnData, seed: int, **options: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the denoised counts, the embedding, and the CPU seconds that they took."""
    model_class, adata, start = pt.DGAN, adata.copy(), time.process_time()
    model_class.setup_anndata(adata, batch_key=batch_key(adata))
    model = model_class(adata, seed=seed, **options)
    model.train(enable_progress_bar=False)
    return model.get_denoised(), model.get_latent_representation(), time.process_time() - start


@cache
def real_problem(path: Path, n_cells: int, seed: int) -> Problem:
    adata, rng = ad.read_h5ad(path), np.random.default_rng(seed)
    settings = argparse.Namespace(label_key="cell_type", batch_key=batch_key(adata), layer=None, genes=2000)
    return make_problem(adata[np.random.default_rng(0).permutation(adata.n_obs)[:n_cells]], settings, rng)


def real(path: Path, n_cells: int, seed: int) -> dict[str, float]:
    problem = real_problem(path, n_cells, seed)
    denoised, embedding, seconds = train(problem.adata, seed)
    scores = score(problem, denoised, embedding)
    false_r = np.mean([scores[f"decoy_r_{kind}"] for kind in DECOY_KINDS])
    kept = {name: scores[name] for name in ("bits", "label_score", "ari")}
    embedded = label_score(embedding, problem.labels.factorize()[0], k=15)
    return {"seconds": seconds, **kept, "purity": embedded, "-false_r": -false_r}


def fit_decibels(counts: np.ndarray, denoised: np.ndarray, truth: np.ndarray) -> float:
    raw, left = (np.mean((np.sqrt(each) - np.sqrt(truth)) ** 2) for each in (counts, denoised))
    return 10 * np.log10(raw / left)


def purity(embedding: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> float:
    return np.mean(labels[nearest_neighbors(embedding, 5, rows=rows)[0]] == labels[rows, None])


def types(seed: int, reads_per_molecule: int = 1, n_plates: int = 1, **options: Any) -> dict[str, float]:
    rng, n_genes, n_null = np.random.default_rng(0), 300, 100
    labels = np.repeat(np.arange(5), [330, 330, 250, 80, 10])
    batches = np.where(labels == 3, 1, rng.integers(2, size=len(labels)))
    changes = rng.normal(size=(5, n_genes)) * (rng.random((5, n_genes)) < 0.3)
    profiles = rng.lognormal(0, 1, n_genes) * np.exp(changes)
    profiles[:, :10], profiles[4, :10] = 0, 6
    rates = profiles[labels]
    rates[batches == 1, 10:50] *= np.tile([3, 1 / 3], 20)
    depth = rng.lognormal(np.log([400, 800, 550, 550, 550])[labels], 0.35)[:, None]
    # Half of the null genes follow depth, and half ignore it.
    nulls = np.geomspace(0.1, 2, n_null) * (depth / depth.mean()) ** (np.arange(n_null) % 2)
    truth = np.hstack([depth * rates / rates.sum(axis=1, keepdims=True), nulls])
    counts = np.random.default_rng(seed).poisson(truth)
    counts[counts > 0] += rng.negative_binomial(counts[counts > 0], 1 / reads_per_molecule)
    plates = batches * n_plates + rng.integers(n_plates, size=len(labels))
    adata = ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32), {"batch": plates})
    denoised, _, seconds = train(adata, seed, **options)
    null_shares = denoised[:, n_genes:] / denoised.sum(axis=1, keepdims=True)
    real_genes = (each[:, :n_genes] for each in (counts, denoised, reads_per_molecule * truth))
    return {
        "seconds": seconds,
        "fit": fit_decibels(*real_genes),
        "markers": denoised[labels == 4, :10].sum() / counts[labels == 4, :10].sum(),
        "flat_nulls": np.mean(null_shares.std(axis=0) < 0.01 * null_shares.mean(axis=0)),
    }


def subtypes(seed: int) -> dict[str, float]:
    rng, n_genes = np.random.default_rng(0), 1000
    labels = np.arange(1200) % 20
    major, minor = (rng.normal(size=(n, n_genes)) * (rng.random((n, n_genes)) < 0.1) for n in (4, 20))
    rates = rng.lognormal(0.5, 1.2, n_genes) * np.exp(major[labels % 4] + 0.3 * minor[labels])
    truth = rates * rng.lognormal(0, 0.3, (len(labels), 1))
    counts = np.random.default_rng(seed).poisson(truth)
    adata = ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32))
    denoised, embedding, seconds = train(adata, seed)
    found = purity(embedding, labels, np.arange(len(labels)))
    return {"seconds": seconds, "fit": fit_decibels(counts, denoised, truth), "purity": found}


def rare(seed: int, n_cells: int = 6000, n_genes: int = 800, **options: Any) -> dict[str, float]:
    rng = np.random.default_rng(0)
    labels = np.arange(n_cells) * 5 // n_cells
    labels[: n_cells // 1000] = 5
    changes = rng.normal(size=(6, n_genes)) * (rng.random((6, n_genes)) < 0.2)
    profiles = rng.lognormal(0.7, 1, n_genes) * np.exp(changes)
    profiles[5] = profiles[0]
    profiles[:, :20], profiles[5, :20] = 0.02, 4
    rng = np.random.default_rng(seed)
    counts = rng.poisson(profiles[labels] * rng.gamma(5, 1 / 5, (n_cells, n_genes)))
    adata = ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32))
    denoised, embedding, seconds = train(adata, seed, **options)
    rows = np.flatnonzero(labels == 5)
    markers = denoised[rows, :20].sum() / counts[rows, :20].sum()
    return {"seconds": seconds, "purity": purity(embedding, labels, rows), "markers": markers}


SIMULATIONS: dict[str, Case] = {
    "types": types,
    "reads": partial(types, reads_per_molecule=20),
    "plates": partial(types, n_plates=50),
    "selected": partial(types, n_genes=100),
    "subtypes": subtypes,
    "rare": rare,
    "sampled": partial(rare, n_cells=20_000, n_genes=150, max_cells=1000),
}


def main() -> None:
    parser = ablation_parser(__doc__, SWITCHES)
    parser.add_argument("data", nargs="*", type=Path, help="h5ad files of UMI counts")
    parser.add_argument("--cells", type=int, default=1200)
    args = parser.parse_args()
    cases = {path.stem: partial(real, path, args.cells) for path in args.data}
    ablate(args, cases | SIMULATIONS, SWITCHES)


if __name__ == "__main__":
    main()
