"""Run `protrait atac` on a simulation of the size that users bring, and test what its attention learned.

    python -m benchmarks.atac.full_size [--cells 10000] [--peaks 150000] [--seed 0] [--folder DIR] [--out DIR]

Each of twelve types opens the peaks that hold its own motif. Four types also open those that hold a pair of
motifs, but only if the two lie within a reach of 100, 150, 200 or 300 bases. Further apart, or alone, they do
nothing. In new DNA, a pair's interaction is its effect on that type's logit, less that of each site
alone; the planted one is about 1.7. The auROC tells pairs within reach from the others by their whole effect.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.metrics import roc_auc_score

import protrait as pt
from benchmarks.simulation import draw_cells, in_own_process, report
from protrait.atac.interfaces import Encoder
from protrait.datasets._simulated_genome import cached_fasta, simulate_peaks
from protrait.io.jaspar import representatives
from protrait.seq.alphabet import reverse_complement
from protrait.seq.motif import Motif
from protrait.stats.agreement import label_score

N_TYPES, REACHES = 12, (100, 150, 200, 300)
MEDIAN_DEPTH, MOTIF_FOLD = 6000, 6
# Shares of the peaks that get a type's own motif, a pair at any distance, and each half of a pair alone.
OWN_SHARE, PAIR_SHARE, HALF_SHARE = 0.04, 0.08, 0.02
SITE_RANGE, CLOSEST, FURTHEST_PAST_REACH = 400, 20, 300
FEWEST_BITS, N_TEST_PAIRS = 12, 1000


@dataclass(frozen=True)
class Pair:
    """Two motifs that open a peak when their sites start at most `reach` bases apart."""

    motifs: tuple[Motif, Motif]
    reach: int

    def places(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return 2 x n offsets from the centre, and which pairs, half of all, are within reach."""
        is_near = rng.random(n) < 0.5
        near, far = rng.integers(CLOSEST, self.reach + 1, n), rng.integers(FURTHEST_PAST_REACH, size=n)
        gaps = np.where(is_near, near, self.reach + 1 + far)
        firsts = rng.integers(-SITE_RANGE, SITE_RANGE - gaps)
        return rng.permuted(np.stack([firsts, firsts + gaps]), axis=0), is_near


def choose_rules(seed: int) -> tuple[list[Motif], list[Pair]]:
    """Return each type's own motif, and the pairs of the first types."""
    clear = [motif for motif in representatives("vertebrates", 100) if motif.information.sum() > FEWEST_BITS]
    motifs = list(np.random.default_rng(seed).permutation(np.fromiter(clear, object)))
    return motifs[:N_TYPES], [Pair((motifs.pop(), motifs.pop()), reach) for reach in REACHES]


def plant(
    dna: np.ndarray, rows: np.ndarray, offsets: np.ndarray, motif: Motif, rng: np.random.Generator
) -> None:
    """Write a strong site, on either strand, into each row."""
    sites = Motif(motif.id, motif.name, motif.probabilities**2).sample(len(rows), rng)
    sites = np.where(rng.random((len(rows), 1)) < 0.5, sites, reverse_complement(sites))
    dna[rows[:, None], dna.shape[1] // 2 + offsets[:, None] + np.arange(len(motif))] = sites


def simulate(
    n_cells: int, n_peaks: int, seed: int, *, depth: int = MEDIAN_DEPTH, pair_share: float = PAIR_SHARE
) -> tuple[ad.AnnData, np.ndarray]:
    """Return the counts, and each peak's stretch of the genome."""
    rng, (own_motifs, pairs) = np.random.default_rng([seed, 0]), choose_rules(seed)
    peaks, dna = simulate_peaks(n_peaks, rng)
    is_bound = np.zeros((N_TYPES, n_peaks), bool)

    def plant_alone(motif: Motif, share: float) -> np.ndarray:
        rows = np.flatnonzero(rng.random(n_peaks) < share)
        plant(dna, rows, rng.integers(-SITE_RANGE, SITE_RANGE, len(rows)), motif, rng)
        return rows

    for bound, motif in zip(is_bound, own_motifs, strict=True):
        bound[plant_alone(motif, OWN_SHARE)] = True
    for bound, pair in zip(is_bound, pairs, strict=False):
        rows = np.flatnonzero(rng.random(n_peaks) < pair_share)
        offsets, is_near = pair.places(len(rows), rng)
        for motif, places in zip(pair.motifs, offsets, strict=True):
            plant_alone(motif, HALF_SHARE)
            plant(dna, rows, places, motif, rng)
        bound[rows[is_near]] = True

    rates = rng.lognormal(0, 1, n_peaks) * rng.lognormal(0, 0.3, is_bound.shape) * MOTIF_FOLD**is_bound
    types = np.arange(n_cells) * N_TYPES // n_cells
    blocks = [
        block
        for profile, size in zip(rates, np.bincount(types), strict=True)
        for block in draw_cells(profile, size, depth, rng)
    ]
    obs = pd.DataFrame({"type": pd.Categorical(types.astype(str))}).rename(index=str)
    return ad.AnnData(sparse.vstack(blocks), obs, peaks), dna


def write_simulation(path: Path, n_cells: int, n_peaks: int, seed: int) -> Path:
    """Write the counts, and return the genome's path."""
    atac, dna = simulate(n_cells, n_peaks, seed)
    ad.AnnData(atac.X, atac.obs, atac.var[[]]).write_h5ad(path)
    return cached_fasta(atac.var, dna)


def score_pair(encoder: Encoder, contrast: np.ndarray, pair: Pair, seed: int) -> dict[str, float]:
    """Return the mean interaction along `contrast` within and beyond reach, and the auROC."""
    rng = np.random.default_rng([seed, 1])
    dna = simulate_peaks(N_TEST_PAIRS, rng)[1]
    neither = dna[:, (dna.shape[1] - encoder.length) // 2 :][:, : encoder.length]
    offsets, is_near = pair.places(N_TEST_PAIRS, rng)
    first, second = neither.copy(), neither.copy()
    for alone, motif, places in zip((first, second), pair.motifs, offsets, strict=True):
        plant(alone, np.arange(N_TEST_PAIRS), places, motif, rng)
    both = np.where(first != neither, first, second)
    effects = [
        encoder.encode(torch.tensor(codes))[:, :-1].cpu().numpy() @ contrast
        for codes in (both, first, second, neither)
    ]
    interaction = np.dot([1, -1, -1, 1], effects)
    return {
        "reach": pair.reach,
        "within": interaction[is_near].mean(),
        "beyond": interaction[~is_near].mean(),
        "auroc": roc_auc_score(is_near, effects[0] - effects[-1]),
    }


def report_model(results: Path, seed: int) -> None:
    """Score the embedding and each pair, then the pairs again with the attention's output set to zero."""
    model = pt.PROTRAIT.load(results / "protrait_model")
    cells = pt.read(results / "atac.h5ad", backed=True)
    latent, types = cells.obsm["X_protrait"], cells.obs["type"].astype(int).to_numpy()
    losses = model.history["validation_loss"].to_numpy()
    report(
        {
            "dimensions": latent.shape[1],
            "epochs": len(losses),
            "best_epoch": losses.argmin() + 1,
            "training_seconds": model.history["seconds"].to_numpy().sum(),
            "label_score": label_score(latent, types, 50),
        }
    )
    for attention in (True, False):
        for kind, pair in enumerate(choose_rules(seed)[1]):
            scores = score_pair(model.encoder, latent[types == kind].mean(0), pair, seed)
            report({"attention": attention, **scores})
        for block in model.encoder.blocks:
            block.mixer.project_out.weight.data.zero_()


def run_command(counts: Path, genome: Path, results: Path) -> dict[str, float]:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "protrait", "atac", counts, "--genome", genome, "--out", results], check=True
    )
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return {"seconds": time.perf_counter() - start, "peak_gb": peak_bytes / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, default=10_000)
    parser.add_argument("--peaks", type=int, default=150_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="where to write the simulation")
    parser.add_argument("--out", type=Path, help="keep the command's results here")
    arguments = parser.parse_args()
    with TemporaryDirectory(dir=arguments.folder) as folder:
        os.environ["PROTRAIT_CACHE"] = folder
        counts, results = Path(folder) / "counts.h5ad", arguments.out or Path(folder) / "results"
        genome = in_own_process(write_simulation, counts, arguments.cells, arguments.peaks, arguments.seed)
        report(in_own_process(run_command, counts, genome, results))
        report_model(results, arguments.seed)


if __name__ == "__main__":
    main()
