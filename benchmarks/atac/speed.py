"""Time PROTRAIT's training beside scvi-tools' SCBASSET, in one run and on the same threads.

    python -m benchmarks.atac.speed COUNTS.h5ad GENOME [--threads 1] [--peer-seconds 60]

Both read all 1,344 bases of each peak. PROTRAIT's rate includes its validation, and SCBASSET's does not.
SCBASSET's epoch is scaled from the steps that it takes in `--peer-seconds`, the first one aside.
"""

import argparse
import resource
import time

import numpy as np
import torch
from anndata import AnnData
from lightning.pytorch.callbacks import LambdaCallback
from scvi.external import SCBASSET

import protrait as pt

SCBASSET_TRAINING_SHARE = 0.9


def scbasset_rate(atac: AnnData, seconds: float) -> float:
    """Return training peaks a second, with SCBASSET's defaults."""
    atac = atac[:, atac.var["has_sequence"]]
    by_peak = AnnData((atac.X.T > 0).astype(np.float32).tocsr(), obsm={"dna": atac.varm["sequence"] % 4})
    by_peak.obsm["dna"] = by_peak.obsm["dna"].astype(np.int64)
    SCBASSET.setup_anndata(by_peak, dna_code_key="dna")
    steps = []

    def record(_trainer: object, _plan: object, _outputs: object, batch: dict, _index: int) -> None:
        steps.append((time.perf_counter(), len(batch["X"])))

    SCBASSET(by_peak).train(
        max_epochs=1,
        max_time={"seconds": seconds},
        callbacks=[LambdaCallback(on_train_batch_end=record)],
        limit_val_batches=0,
        early_stopping=False,
        enable_progress_bar=False,
    )
    return sum(size for _, size in steps[1:]) / (steps[-1][0] - steps[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts")
    parser.add_argument("genome")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peer-seconds", type=float, default=60)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    atac, model_class = pt.read(arguments.counts), pt.PROTRAIT
    start = time.perf_counter()
    pt.pp.add_sequences(atac, arguments.genome, strict=False)
    model_class.setup_anndata(atac)
    model = model_class(atac)
    model.train(enable_progress_bar=False)
    whole_run = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    peaks, seconds = (model.history[metric][metric] for metric in ("peaks_seen", "seconds"))
    rate = peaks.sum() / seconds.sum()

    peer_rate = scbasset_rate(atac, arguments.peer_seconds)
    peer_epoch = SCBASSET_TRAINING_SHARE * atac.var["has_sequence"].sum() / peer_rate
    print(f"Peaks a second: PROTRAIT {rate:,.0f}, SCBASSET {peer_rate:.1f}; {rate / peer_rate:.0f} times")
    print(f"PROTRAIT's whole run: {whole_run:.0f} s, {len(peaks)} epochs, {gigabytes:.2f} GB")
    print(f"One SCBASSET epoch: {peer_epoch:.0f} s; the whole run is {whole_run / peer_epoch:.2f} of it")


if __name__ == "__main__":
    main()
