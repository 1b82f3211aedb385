"""Reads labelled scATAC-seq data, holds part of it out, and scores a fitted method."""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, stats

import protrait as pt
from benchmarks.atac.methods import Fitted
from benchmarks.experiment import Ledger, common_parser
from protrait.stats.neighbors import nearest_neighbors

N_BLOCKS, HELD_OUT_BLOCKS, HIDDEN_SHARE = 50, 10, 0.1
N_NEIGHBORS = 50


def atac_parser(description: str | None) -> argparse.ArgumentParser:
    parser = common_parser(description)
    parser.add_argument("genome", help="FASTA or 2bit file")
    parser.add_argument("--sequenced-only", action="store_true", default=None, help="drop peaks without DNA")
    parser.add_argument("--most-peaks", type=int, help="keep a sample of the peaks, for slow methods")
    return parser


def read_labelled(args: argparse.Namespace) -> AnnData:
    atac = pt.read(args.data)
    atac = atac[atac.obs[args.label_key].notna()].copy()
    atac.X = sparse.csr_matrix(atac.X)
    pt.pp.add_sequences(atac, args.genome, strict=False)
    peaks = np.flatnonzero(atac.var["has_sequence"]) if args.sequenced_only else np.arange(atac.n_vars)
    return with_peaks(atac, np.sort(np.random.default_rng(0).permutation(peaks)[: args.most_peaks]))


def atac_ledger(args: argparse.Namespace) -> Ledger:
    return Ledger(args, sequenced_only=args.sequenced_only, most_peaks=args.most_peaks)


def with_peaks(atac: AnnData, peaks: np.ndarray) -> AnnData:
    """Return a copy with these peaks, and the cells that show any of them."""
    return atac[atac.X[:, peaks].getnnz(axis=1) > 0, peaks].copy()


def thinned(counts: sparse.csr_matrix, share: float, rng: np.random.Generator) -> sparse.csr_matrix:
    """Keep each non-zero entry with this probability."""
    kept = counts.copy()
    kept.data[rng.random(kept.nnz) >= share] = 0
    kept.eliminate_zeros()
    return kept


def take_labels(atac: AnnData, label_key: str, keep: str | None = None) -> np.ndarray:
    """Return the labels as codes, and leave no column in `obs` but `keep`."""
    labels = pd.factorize(atac.obs[label_key], sort=True)[0]
    atac.obs = atac.obs[[keep] if keep else []].copy()
    return labels


@dataclass
class Split:
    """What the methods get, and what they are scored on."""

    given: AnnData
    labels: np.ndarray
    hidden: sparse.csr_matrix
    held_out_sequences: np.ndarray
    held_out_open: np.ndarray

    @classmethod
    def of(cls, atac: AnnData, label_key: str, seed: int, batch_key: str | None = None) -> "Split":
        """Hold out runs of neighbouring peaks that have sequence, and some of the other peaks' entries."""
        rng, peaks = np.random.default_rng(seed), atac.var.reset_index(drop=True)
        along = peaks[peaks["has_sequence"]].sort_values(["chrom", "start"]).index.to_numpy()
        blocks = np.array_split(along, N_BLOCKS)
        held_out = np.concatenate([blocks[i] for i in rng.choice(N_BLOCKS, HELD_OUT_BLOCKS, replace=False)])
        given = atac[:, np.setdiff1d(peaks.index, held_out)].copy()
        hidden = thinned(given.X, HIDDEN_SHARE, rng)
        given.X = given.X - hidden
        cells = given.X.getnnz(axis=1) > 0
        given = given[cells].copy()
        return cls(
            given,
            take_labels(given, label_key, batch_key),
            hidden[cells] > 0,
            atac.varm["sequence"][held_out],
            atac.X[cells][:, held_out].toarray() > 0,
        )

    def sequence_scores(self, fitted: Fitted) -> dict[str, float]:
        """Score predictions for the held-out peaks."""
        predicted, is_open = fitted.predict(self.held_out_sequences), self.held_out_open
        contrasts = [_type_contrasts(matrix, self.labels) for matrix in (predicted, is_open)]
        is_flat = contrasts[0].std() < 1e-4 * contrasts[1].std()
        return {
            "auroc_cell": _mean_auroc(is_open, predicted),
            "auroc_peak": _mean_auroc(is_open.T, predicted.T),
            "specificity": 0.0 if is_flat else np.corrcoef(contrasts)[0, 1],
        }

    def bits(self, fitted: Fitted) -> float:
        """Return how much better than the peaks' means the method finds hidden entries among the zeros."""
        counts, total = self.given.X, 0.0
        means = (counts.getnnz(axis=0) + 0.5) / (counts.shape[0] + 1)
        for cell, probabilities in enumerate(fitted.denoise()):
            seen, hidden = counts[cell].indices, self.hidden[cell].indices
            model, null = (_shares_among_zeros(row, seen)[hidden] for row in (probabilities, means))
            # The floor keeps one predicted zero from deciding the score.
            total += np.log2(0.999 * model / null + 0.001).sum()
        return total / self.hidden.nnz


def depth_scores(embedding: np.ndarray, labels: np.ndarray, depths: np.ndarray) -> dict[str, float]:
    """Return how log depth correlates, within types, with the worst axis and with the neighbours' depth."""
    table = pd.DataFrame(embedding).assign(depth=np.log(depths))
    table -= table.groupby(labels).transform("mean")
    depth = table.pop("depth")
    neighbors, _ = nearest_neighbors(embedding, N_NEIGHBORS)
    return {
        "depth_r_axis": table.corrwith(depth).abs().max(),
        "depth_r_neighbors": np.corrcoef(depth, depth.to_numpy()[neighbors].mean(axis=1))[0, 1],
    }


def batch_scores(embedding: np.ndarray, labels: np.ndarray, batches: np.ndarray) -> dict[str, float]:
    """Return the share of same-type neighbours from another batch, and what perfect mixing would give."""
    neighbors, _ = nearest_neighbors(embedding, N_NEIGHBORS)
    same_type = labels[neighbors] == labels[:, None]
    cells = pd.Series(1, index=range(len(labels)))
    own_batch = cells.groupby([labels, batches]).transform("sum") / cells.groupby(labels).transform("sum")
    return {
        "other_batch": (batches[neighbors] != batches[:, None])[same_type].mean(),
        "other_batch_if_mixed": np.average(1 - own_batch, weights=same_type.sum(axis=1)),
    }


def _shares_among_zeros(probabilities: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return each peak's chance of holding a given hidden entry, which follows its odds."""
    odds = probabilities / (1 - probabilities).clip(min=0.01)
    odds[seen] = 0
    return odds / max(odds.sum(), 1e-30)


def _mean_auroc(is_open: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean over the rows that hold both classes, from the Mann-Whitney statistic."""
    n_open, n_closed = is_open.sum(axis=1), (~is_open).sum(axis=1)
    rows = (n_open > 0) & (n_closed > 0)
    mean_ranks = stats.rankdata(scores[rows], axis=1).mean(axis=1, where=is_open[rows])
    return np.mean((mean_ranks - (n_open[rows] + 1) / 2) / n_closed[rows])


def _type_contrasts(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how far each peak's share in each type lies from its mean share, on a Poisson scale."""
    sums = np.stack([matrix[labels == label].sum(axis=0, dtype=float) for label in np.unique(labels)])
    shares = sums / sums.sum(axis=1, keepdims=True).clip(min=1e-30)
    means = shares.mean(axis=0)
    return ((shares - means) / np.sqrt(means.clip(min=1e-30))).ravel()
