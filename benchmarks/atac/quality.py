"""Score PROTRAIT, with and without sequence, beside its peers, on peaks and entries that none of them saw.

    python -m benchmarks.atac.quality COUNTS.h5ad GENOME [--methods depth lsi protrait] [--batch-key donor]

A fifth of the peaks that have sequence is held out, in runs along the genome, and so is a tenth of the
other peaks' open entries. No method sees labels. It prints one JSON line for each method and seed:

    auroc_cell         held-out peaks, ranked within each cell; the baseline ranks them by GC content
    auroc_peak         cells, ranked within each held-out peak; the baseline ranks them by depth
    specificity        correlation of predicted and observed contrasts between types, on held-out peaks
    bits               log2 likelihood ratio per hidden entry among a cell's zeros, over the peaks' means
    label_score, ari   as in tl.score_embedding, with as many clusters as labels
    depth_r_axis       within types, the largest correlation of log depth with an axis of the embedding
    depth_r_neighbors  within types, the correlation of a cell's log depth with that of its 50 neighbours
    other_batch        the share of same-type neighbours from another batch

With --batch-key, PROTRAIT without sequence, which has the same embedding, runs once more with that key.
"""

from functools import partial

from benchmarks.atac.methods import METHODS, fit
from benchmarks.atac.scores import Split, atac_ledger, atac_parser, batch_scores, depth_scores, read_labelled
from benchmarks.experiment import cluster_scores


def measure(
    split: Split, method: str, seed: int, cap: float | None, batch_key: str | None
) -> dict[str, float]:
    given, options = split.given, {"batch_key": batch_key} if batch_key else {}
    fitted = fit(method, given, seed=seed, cap=cap, **options)
    scores = dict(fitted.notes)
    if fitted.predict:
        scores |= split.sequence_scores(fitted)
    if fitted.denoise:
        scores["bits"] = split.bits(fitted)
    if fitted.embedding is not None:
        scores |= cluster_scores(fitted.embedding, split.labels, seed)
        scores |= depth_scores(fitted.embedding, split.labels, given.X.getnnz(axis=1))
        for column in given.obs:
            scores |= batch_scores(fitted.embedding, split.labels, given.obs[column].factorize()[0])
    return scores


def main() -> None:
    parser = atac_parser(__doc__)
    defaults = ["depth", "lsi", "protrait_no_sequence", "protrait"]
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=defaults)
    parser.add_argument("--batch-key")
    args = parser.parse_args()
    atac, ledger = read_labelled(args), atac_ledger(args)
    runs = [(method, None) for method in args.methods]
    if args.batch_key:
        runs.append(("protrait_no_sequence", args.batch_key))
    for seed in args.seeds:
        split = Split.of(atac, args.label_key, seed, args.batch_key)
        for method, batch_key in runs:
            ledger.once(
                partial(measure, split, method, seed, args.cap, batch_key),
                experiment="quality",
                method=method,
                batch_key=batch_key,
                seed=seed,
                cap=args.cap,
            )


if __name__ == "__main__":
    main()
