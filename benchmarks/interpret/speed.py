"""Time TF activity, mutagenesis and variant scoring, beside SCBASSET's network on the same threads.

    python -m benchmarks.interpret.speed [--threads 1]

SCBASSET scores a motif from 2,000 sequences, and mutagenesis costs it 4,032 on one strand. Its time for those
is scaled from a shorter run of its network alone, untrained, without gradients and at its fastest batch size.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from anndata import AnnData
from scvi.external.scbasset import ScBassetModule

import protrait as pt
from benchmarks.everything.inputs import random_variants

SEQUENCES_PER_MOTIF, LENGTH = 2000, 1344


def seconds(job: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    job()
    return clock() - start


@torch.no_grad()
def scbasset_rate(n_cells: int, clock: Callable[[], float]) -> float:
    module, codes = ScBassetModule(n_cells).eval(), torch.randint(4, (192, LENGTH))
    module._get_accessibility(codes[:8])
    return max(
        len(codes) / seconds(lambda size=size: module._get_accessibility(codes, size), clock)
        for size in (4, 16, 64)
    )


def many_cells(atac: AnnData, n: int) -> AnnData:
    """Return the stored TF activity that ranking reads, for `n` cells drawn from the real ones."""
    rows = np.random.default_rng(0).integers(atac.n_obs, size=n)
    obs = atac.obs.iloc[rows].set_axis(np.arange(n).astype(str))
    return AnnData(
        obs=obs, obsm={"tf_activity_weights": atac.obsm["tf_activity_weights"][rows]}, uns=atac.uns
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for a busy machine")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    atac = pt.datasets.simulated_multiome()["atac"]
    pt.PROTRAIT.setup_anndata(atac, batch_key="batch")
    model = pt.PROTRAIT(atac)
    model.train(enable_progress_bar=False)
    rate = scbasset_rate(atac.n_obs, clock)
    print(f"SCBASSET's network: {rate:.0f} sequences/s")

    peer = SEQUENCES_PER_MOTIF / rate
    for motif, what in (
        ("GATA1", "1 motif and the 100 of its null"),
        ("CEBPB", "1 more motif, in a second call"),
    ):
        total = seconds(lambda motif=motif: pt.tl.tf_activity(atac, model, motif), clock)
        print(f"tf_activity, {what}: {total:.2f} s; {peer / total:.0f} times faster")
    # Another seed, so that nothing is reused.
    total = seconds(lambda: pt.tl.tf_activity(atac, model, rng=1), clock)
    n_motifs = atac.obsm["tf_activity"].shape[1]
    print(f"tf_activity, {n_motifs} motifs: {total:.1f} s; each {peer * n_motifs / total:.0f} times faster")

    total = np.median(
        [seconds(lambda p=peak: pt.tl.ism(atac, model, p), clock) for peak in atac.var_names[:3]]
    )
    print(f"ism, {LENGTH} bases, every cell: {total:.2f} s; {3 * LENGTH / rate / total:.0f} times faster")

    variants, options = random_variants(atac, 10_000), {"genome": atac.uns["genome"], "groupby": "cell_type"}
    total = seconds(lambda: pt.tl.variant_effects(atac, model, variants, **options), clock)
    print(f"variant_effects, {len(variants):,} variants: {total:.1f} s")

    for n_cells in 1000, 1_000_000:
        cells = many_cells(atac, n_cells)
        total = seconds(lambda cells=cells: pt.tl.rank_tfs(cells, "cell_type"), clock)
        print(f"rank_tfs, {n_cells:,} cells: {total:.2f} s")


if __name__ == "__main__":
    main()
