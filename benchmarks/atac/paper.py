"""Repeat the experiments of the PROTRAIT paper, on any labelled scATAC-seq data.

    python -m benchmarks.atac.paper COUNTS.h5ad GENOME EXPERIMENT [--seeds 0 1 2] [--results FILE]

    length      figure 2a: held-out peaks, by the number of bases read
    labels      figure 2b: held-out peaks, by the share of open entries kept for training
    ablations   figure 2c: held-out peaks, with each other encoder and position embedding
    peaks       figures 3b and 3c: clusters and run time, by the share of peaks kept
    corruption  figures 4b and 4c: label score on 50 PCs of denoised data, by the share of entries dropped

The split and the scores are those of `quality`. `benchmarks.paper_figures` draws the results and figure 3a.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from benchmarks.atac.methods import METHODS, fit
from benchmarks.atac.scores import (
    Split,
    atac_ledger,
    atac_parser,
    read_labelled,
    take_labels,
    thinned,
    with_peaks,
)
from benchmarks.experiment import cluster_scores, principal_components
from protrait.stats.agreement import label_score

LENGTHS = (600, 1000, 1344)
LABEL_SHARES = (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
PEAK_SHARES = (1, 0.8, 0.6, 0.4, 0.2)
DROPPED_SHARES = (0, 0.2, 0.4, 0.6, 0.8)
ABLATIONS = {
    "encoder": ("transformer", "longformer", "gru", "none"),
    "position": ("learned", "rotary", "none"),
}
# At a threshold of 0 every entry counts as a dropout, which is denoising without the search.
DENOISERS = {
    "": {},
    "_search": {"method": "mixture"},
    "_no_search": {"method": "mixture", "threshold": 0},
}


def score_held_out(
    atac: AnnData, label_key: str, *, seed: int, labels_kept: float = 1, **options: Any
) -> dict[str, float]:
    split = Split.of(atac, label_key, seed)
    given = split.given.copy()
    given.X = thinned(given.X, labels_kept, np.random.default_rng([seed, 1]))
    cells = given.X.getnnz(axis=1) > 0
    fitted = fit(atac=given[cells], seed=seed, **options)
    split = replace(split, labels=split.labels[cells], held_out_open=split.held_out_open[cells])
    return fitted.notes | split.sequence_scores(fitted)


def score_clusters(
    atac: AnnData, label_key: str, *, seed: int, peaks_kept: float, **options: Any
) -> dict[str, float]:
    atac = with_peaks(atac, np.random.default_rng(seed).random(atac.n_vars) < peaks_kept)
    labels = take_labels(atac, label_key)
    fitted = fit(atac=atac, seed=seed, **options)
    return fitted.notes | cluster_scores(fitted.embedding, labels, seed)


def score_denoising(
    atac: AnnData, label_key: str, *, seed: int, dropped: float, method: str, **options: Any
) -> dict[str, float]:
    atac = atac.copy()
    atac.X = thinned(atac.X, 1 - dropped, np.random.default_rng(seed))
    atac = with_peaks(atac, atac.X.getnnz(axis=0) > 0)
    labels = take_labels(atac, label_key)
    fitted = fit(method, atac, seed=seed, **options)
    scores = dict(fitted.notes)
    for suffix, denoiser in (DENOISERS if method.startswith("protrait") else {"": {}}).items():
        pcs = principal_components(fitted.denoise(**denoiser))
        scores |= {f"label_score_{k}{suffix}": label_score(pcs, labels, k) for k in (50, 75, 100)}
    return scores


def variants(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield what sets each run apart. The unchanged model is `{}`, so that experiments share its run."""
    if args.experiment == "length":
        yield from ({"length": int(n)} if n != LENGTHS[-1] else {} for n in args.values or LENGTHS)
    elif args.experiment == "labels":
        yield from ({"labels_kept": share} if share < 1 else {} for share in args.values or LABEL_SHARES)
    elif args.experiment == "ablations":
        yield {}
        yield from ({part: kind} for part, kinds in ABLATIONS.items() for kind in kinds)
    elif args.experiment == "peaks":
        yield from ({"peaks_kept": share} for share in args.values or PEAK_SHARES)
    else:
        yield from ({"dropped": share} for share in args.values or DROPPED_SHARES)


HELD_OUT = ("held_out", score_held_out, ["protrait"])
EXPERIMENTS = {
    "length": HELD_OUT,
    "labels": HELD_OUT,
    "ablations": HELD_OUT,
    "peaks": ("clusters", score_clusters, ["lsi", "snapatac2", "magic", "protrait_no_sequence"]),
    "corruption": ("denoising", score_denoising, ["raw", "magic", "protrait_no_sequence"]),
}


def main() -> None:
    parser = atac_parser(__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    parser.add_argument("--values", nargs="+", type=float, help="other lengths or shares than the paper's")
    parser.add_argument("--epochs", type=int, help="the most epochs of PROTRAIT's encoder")
    args = parser.parse_args()
    atac, ledger = read_labelled(args), atac_ledger(args)
    experiment, measure, default_methods = EXPERIMENTS[args.experiment]
    for seed in args.seeds:
        for variant in variants(args):
            for method in args.methods or default_methods:
                settings = {"method": method, "seed": seed, "cap": args.cap, **variant}
                if args.epochs and method.startswith("protrait"):
                    settings["epochs"] = args.epochs
                ledger.once(
                    partial(measure, atac, args.label_key, **settings),
                    experiment=experiment,
                    **settings,
                )


if __name__ == "__main__":
    main()
