"""Switch off each heuristic in PROTRAIT's fits of cells and peaks, and measure the loss.

    python -m benchmarks.atac.ablation COUNTS.h5ad [COUNTS.h5ad ...]

A real set is cut to 3,000 cells, and its `obs["batch"]` is used if there is one. Its scores are those of
`quality`, with `mixing` as the share of same-type neighbours from another batch. The simulations are:

subtype  16 of 8,000 cells differ in a thirtieth of the peaks: their purity, and spurious components, negated
depth    three types at two depths: the gap between depths over that between types, negated
batches  a type that one batch alone holds: mixing, the label score, and new cells' label score
tiny_batches  twenty batches of two cells beside a large one: their label score
noise    no structure: the spread of the denoised values among cells, and the components, negated
sparse_noise  the same, at eight peaks a cell
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import protrait as pt
from benchmarks.ablation import Switch, ablate, ablation_parser
from benchmarks.atac.methods import Fitted
from benchmarks.atac.scores import HIDDEN_SHARE, Split, batch_scores, take_labels, thinned
from benchmarks.experiment import cluster_scores
from protrait.stats.agreement import label_score
from protrait.stats.neighbors import nearest_neighbors

MOST_CELLS = 3000

CELLS, SUBTYPES, PEAKS = "atac.cells.fit:", "atac.cells.subtypes:", "atac.peaks.effects:"
SWITCHES: dict[str, Switch] = {
    "peak_weights": [(CELLS + "fit_embedding", " * peak_signal.sqrt()", "")],
    "frequency_bins": [
        ("atac.cells.spectrum:signal_shares", "(frequencies, edges)", "(frequencies, edges) * 0")
    ],
    "noise_floor": [("atac.cells.spectrum:_HIGHEST_FLOOR", 1)],
    "saturation": [("atac.cells.depth_null:DepthNull.saturation", ".clamp(min=0.1)", " ** 0")],
    "reliability": [("stats.noise_edge:NoiseEdge.spikes", "row_overlap.sqrt()", "(row_overlap**0)")],
    "cell_states": [("atac.cells.prior:_MOST_STATES", 1)],
    "own_pull": [(CELLS + "fit_embedding", "pulls = gains", "pulls = 0 * gains")],
    "centroid_spread": [("atac.cells.centroids:Centroids.of", "spread = _", "spread = 0 * _")],
    "subtypes": [(CELLS + "_MOST_SUBTYPES", 0)],
    "subtype_reliability": [(SUBTYPES + "_LEAST_RELIABILITY", 0)],
    "subtype_novelty": [(SUBTYPES + "_MOST_KNOWN", 2)],
    "mutual_neighbors": [("stats.batch_alignment:_N_ROUNDS", 0)],
    "shrunken_shifts": [("stats.batch_alignment:_PRIOR_CELLS", 1e-6)],
    "shrunken_rates": [("atac.cells.depth_null:BATCH_PRIOR_CELLS", 1e-6)],
    "peak_mixture": [(PEAKS + "_N_COMPONENTS", 1)],
    "em_rounds": [("stats.mixture:_N_ROUNDS", 6)],
}


def trained(atac: AnnData, seed: int) -> pt.PROTRAIT:
    pt.PROTRAIT.setup_anndata(atac, batch_key="batch" if "batch" in atac.obs else None, use_sequence=False)
    model = pt.PROTRAIT(atac, seed=seed)
    model.train()
    return model


def real(counts: AnnData, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    atac = counts[np.sort(rng.permutation(counts.n_obs)[:MOST_CELLS])].copy()
    hidden = thinned(sparse.csr_matrix(atac.X), HIDDEN_SHARE, rng)
    atac.X = sparse.csr_matrix(atac.X) - hidden
    has_batches = "batch" in atac.obs and atac.obs["batch"].nunique() > 1
    labels = take_labels(atac, "cell_type", "batch" if has_batches else None)
    model = trained(atac, seed)
    embedding = model.get_latent_representation()
    scores = {
        "bits": Split(atac, labels, hidden > 0, *np.empty((2, 0))).bits(Fitted(denoise=model.get_denoised))
    }
    clusters = cluster_scores(embedding, labels, seed)
    scores |= {"label": label_score(embedding, labels, 50), "ari": clusters["ari"]}
    if has_batches:
        scores["mixing"] = batch_scores(embedding, labels, atac.obs["batch"].factorize()[0])["other_batch"]
    return scores


def drawn(
    rates: np.ndarray, depths: np.ndarray | float, rng: np.random.Generator, **obs: np.ndarray
) -> AnnData:
    rates = rates * (np.reshape(depths, (-1, 1)) / rates.sum(1, keepdims=True))
    counts = sparse.csr_matrix(rng.random(rates.shape, np.float32) < -np.expm1(-rates), dtype=np.float32)
    return AnnData(counts, pd.DataFrame(obs, index=np.arange(len(rates)).astype(str)))


def type_rates(types: np.ndarray, rng: np.random.Generator, contrast: float = 0.5) -> np.ndarray:
    profiles = rng.lognormal(0, 1, 3000) * rng.lognormal(0, contrast, (types.max() + 1, 3000))
    return profiles.astype(np.float32)[types]


def subtype(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 0.6, (8, 3000)).astype(np.float32)[np.arange(8000) // 1000]
    rates[:16, ::30] *= 14
    embedding = trained(
        drawn(rates, rng.lognormal(np.log(150), 0.3, 8000), rng), seed
    ).get_latent_representation()
    return {
        "purity": (nearest_neighbors(embedding, 10)[0][:16] < 16).mean(),
        "spurious": -max(embedding.shape[1] - 8, 0),
    }


def depth(seed: int) -> dict[str, float]:
    rng, types, is_deep = np.random.default_rng(seed), np.arange(900) % 3, np.arange(900) >= 450
    model = trained(
        drawn(type_rates(types, rng), np.where(is_deep, 1200, 300), rng, group=types + 3 * is_deep), seed
    )
    centres = pd.DataFrame(model.get_latent_representation()).groupby(types + 3 * is_deep).mean()
    tables = {"embedding": centres.to_numpy(), "means": model.get_denoised(groupby="group").to_numpy()}
    return {
        name: -np.linalg.norm(rows[3:] - rows[:3]) / np.linalg.norm(rows[3:] - rows[[4, 5, 3]])
        for name, rows in tables.items()
    }


def batches(seed: int) -> dict[str, float]:
    rng, types = np.random.default_rng(seed), np.r_[np.arange(450) % 3, np.arange(600) % 4]
    batch = (np.arange(1050) >= 450).astype(int)
    rates = type_rates(types, rng, 0.3) * rng.lognormal(0, 0.4, (2, 3000))[batch]
    old, new = (drawn(rates, rng.lognormal(np.log(250), 0.4, 1050), rng, batch=batch) for _ in range(2))
    model = trained(old, seed)
    embedding, placed = model.get_latent_representation(), model.get_latent_representation(new)
    return {
        "mixing": batch_scores(embedding, types, batch)["other_batch"],
        "label": label_score(embedding, types, 50),
        "new_mixing": batch_scores(np.r_[embedding, placed], np.r_[types, types], np.arange(2100) // 1050)[
            "other_batch"
        ],
    }


def tiny_batches(seed: int) -> dict[str, float]:
    rng, types = np.random.default_rng(seed), np.arange(640) % 4
    batch = np.r_[np.arange(40) // 2 + 1, np.zeros(600, int)]
    model = trained(drawn(type_rates(types, rng, 0.3), 250, rng, batch=batch), seed)
    neighbors = nearest_neighbors(model.get_latent_representation(), 50)[0]
    return {"label": (types[neighbors] == types[:, None])[:40].mean()}


def noise(seed: int, median_depth: int = 100) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    rates = type_rates(np.zeros(2000, int), rng)
    model = trained(drawn(rates, rng.lognormal(np.log(median_depth), 0.5, len(rates)), rng), seed)
    denoised = np.ma.masked_equal(model.get_denoised(), 1)
    return {"spread": -(denoised.std(0) / denoised.mean(0)).mean(), "components": -model.config.n_latent}


def sparse_noise(seed: int) -> dict[str, float]:
    return noise(seed, median_depth=8)


def main() -> None:
    parser = ablation_parser(__doc__, SWITCHES)
    parser.add_argument(
        "data", nargs="*", type=Path, help="h5ad files with raw counts in X, and obs['cell_type']"
    )
    args = parser.parse_args()
    cases = {path.stem: partial(real, pt.read(path)) for path in args.data}
    ablate(
        args,
        cases
        | {case.__name__: case for case in (subtype, depth, batches, tiny_batches, noise, sparse_noise)},
        SWITCHES,
    )


if __name__ == "__main__":
    main()
