"""Measure the two costliest parts of the PROTRAIT paper. Run each in a process of its own.

python -m benchmarks.atac.paper_costs COUNTS.h5ad GENOME long --sequenced-only --most-peaks 12
python -m benchmarks.atac.paper_costs COUNTS.h5ad GENOME mixture

long     one epoch of the paper preset on 131,072 bases, with gradients accumulated over four peaks
mixture  the Gamma-Normal denoiser on 2,000 cells x 30,000 peaks, drawn from the data with replacement
"""

import resource
import time
from functools import partial

import numpy as np
from anndata import AnnData

import protrait as pt
from benchmarks.atac.scores import atac_ledger, atac_parser, read_labelled, thinned
from benchmarks.experiment import CpuCap

LONG_WINDOW, ACCUMULATED = 131_072, 4
MIXTURE_SHAPE = (2_000, 30_000)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def long_windows(atac: AnnData, seed: int, cap: float | None) -> dict[str, float]:
    pt.PROTRAIT.setup_anndata(atac)
    model = pt.PROTRAIT(atac, preset="paper", length=LONG_WINDOW, batch_size=1, seed=seed)
    clock = CpuCap(cap)
    model.train(1, accumulate_grad_batches=ACCUMULATED, callbacks=[clock], enable_progress_bar=False)
    losses = {name: model.history[name][name].iloc[-1] for name in ("train_loss", "validation_loss")}
    return {**clock.notes(), **losses, "gigabytes": peak_gigabytes()}


def mixture(atac: AnnData, seed: int, cap: float | None) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    cells, peaks = (rng.integers(size, size=n) for size, n in zip(atac.shape, MIXTURE_SHAPE, strict=True))
    # Thinning tells the copies of a cell apart.
    drawn = AnnData(thinned(atac.X[cells][:, peaks], 0.9, rng))
    pt.PROTRAIT.setup_anndata(drawn, use_sequence=False)
    model = pt.PROTRAIT(drawn, seed=seed)
    model.train()
    start = time.process_time()
    denoised = model.get_denoised(method="mixture")
    seconds, n_open = time.process_time() - start, drawn.X.nnz
    return {
        "cpu_seconds": seconds,
        "open_share": n_open / denoised.size,
        "zeros_replaced": (np.count_nonzero(denoised) - n_open) / (denoised.size - n_open),
    }


def main() -> None:
    jobs = {"long": long_windows, "mixture": mixture}
    parser = atac_parser(__doc__)
    parser.add_argument("job", choices=jobs)
    args = parser.parse_args()
    atac, ledger = read_labelled(args), atac_ledger(args)
    for seed in args.seeds:
        ledger.once(
            partial(jobs[args.job], atac, seed, args.cap), experiment=args.job, seed=seed, cap=args.cap
        )


if __name__ == "__main__":
    main()
