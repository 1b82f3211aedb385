"""Switch off each heuristic of the encoder and its training, and score what that loses.

    python -m benchmarks.atac.encoder_ablation GENOME [COUNTS.h5ad ...] [--switches pull] [--cases pairs]

The cells are embedded once for each seed, and only the encoder is trained anew. A real set is scored on
held-out peaks, as in `quality`; `level` is minus the error in the log of their number of open entries.
The case `pairs` is a small `full_size` simulation, with more of its pairs. `epochs` and
`training_seconds` are costs, so for them a negative loss means that the heuristic saves time.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

import protrait as pt
from benchmarks.ablation import Switch, ablate, ablation_parser
from benchmarks.atac.full_size import choose_rules, score_pair, simulate
from benchmarks.atac.methods import Fitted
from benchmarks.atac.scores import HIDDEN_SHARE, Split
from protrait.atac.cells.centroids import Centroids
from protrait.atac.cells.fit import fit_embedding
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.build import build_encoder
from protrait.atac.encoder.fit import fit_encoder
from protrait.atac.interfaces import CellWeights, Encoder
from protrait.atac.open_peaks import OpenPeaks
from protrait.atac.peaks.windows import Sequences
from protrait.data.counts import CountMatrix
from protrait.engine.plan import TrainingPlan
from protrait.engine.run import run_plan, seeded
from protrait.model.sequences import training_sequences

LENGTH = 1344
PAIR_CELLS, PAIR_PEAKS, PAIR_DEPTH, PAIR_SHARE = 1200, 20_000, 4000, 0.25

PLAN = "atac.encoder.plan"
SWITCHES: dict[str, Switch] = {
    "ridge_start": [("atac.encoder.fit:_START_RIDGE", 1e12)],
    "centre_weights": [("atac.encoder.layers:_CENTRE_WIDTH", 1e9)],
    "threshold": [("atac.encoder.stem:_THRESHOLD", 0.0)],
    "peak_weights": [(f"{PLAN}:EncoderPlan.on_fit_start", ".rsqrt()", ".pow(0)")],
    "level_shift": [("atac.encoder.fit:_level_shift", "return shift", "return 0.0")],
    "filter_rate": [(f"{PLAN}:_FILTER_RATE_FACTOR", 1.0)],
    "warm_up": [(f"{PLAN}:_WARM_UP_STEPS", 1)],
    "pull": [(f"{PLAN}:EncoderPlan.on_train_batch_end", "first, 1 / self.steps_per_epoch", "first, 0.0")],
    "average": [(f"{PLAN}:EncoderPlan.on_train_batch_end", "2 / (span + 1)", "1.0")],
    "shifts": [(f"{PLAN}:MAX_SHIFT", 0)],
    "reaches": [("atac.encoder.attention:DistanceBias.__init__", "-functional", "0 * functional")],
    "bias_gain": [("atac.encoder.attention:_BIAS_GAIN", 1.0)],
    "zero_start": [("atac.encoder.build:_embedder", "nn.init.zeros_(weights)", "pass")],
    "coarse_scan": [("atac.encoder.motif_scan:_WIDEST_COARSE_POOL", 0)],
    "cache_batches": [("atac.encoder.network:_BATCH_VALUES", 2**30)],
    # This one changes nothing unless torch has several threads. Read its `training_seconds`.
    "threads": [(f"{PLAN}:_PEAKS_PER_THREAD", 10**9), ("atac.encoder.fit:own_threads", nullcontext)],
}


@dataclass
class Task:
    """All that the encoder's training reads."""

    sequences: Sequences
    cells: CellWeights
    centroids: Centroids
    peak_sums: torch.Tensor

    @classmethod
    def of(cls, atac: AnnData, seed: int) -> "Task":
        """Embed the cells without the validation peaks."""
        sequences = training_sequences(atac, atac.var_names, LENGTH, seed)
        used = torch.ones(atac.n_vars).index_fill(0, torch.from_numpy(sequences.validation), 0)
        order = torch.from_numpy(np.random.default_rng(seed).permutation(atac.n_obs))
        fitted = fit_embedding(OpenPeaks(CountMatrix(atac.X)), used, order, n_latent=None, seed=seed)
        return cls(sequences, fitted.cells, fitted.centroids, fitted.peak_sums)

    def train(self, seed: int) -> tuple[Encoder, dict[str, float]]:
        """Return a trained encoder, and what it cost."""
        config, costs = ProtraitConfig(length=LENGTH), {}

        def run(plan: TrainingPlan) -> None:
            run_plan(plan, enable_progress_bar=False)
            costs.update(
                epochs=len(plan.history), training_seconds=sum(each["seconds"] for each in plan.history)
            )

        with seeded(seed):
            encoder = build_encoder(config, self.cells.w.shape[1])
        data = self.sequences, self.centroids, self.peak_sums
        fit_encoder(encoder, *data, config=config, is_new=True, max_epochs=None, seed=seed, run=run)
        return encoder, costs


@cache
def real_task(path: Path, genome: str, label_key: str, seed: int) -> tuple[Task, Split]:
    atac = pt.read(path)
    pt.pp.add_sequences(atac, genome, strict=False)
    split = Split.of(atac, label_key, seed)
    return Task.of(split.given, seed), split


def real_scores(path: Path, genome: str, label_key: str, seed: int) -> dict[str, float]:
    task, split = real_task(path, genome, label_key, seed)
    encoder, costs = task.train(seed)
    z = encoder.encode(torch.tensor(split.held_out_sequences)).cpu()
    predicted = task.cells.logits(z).sigmoid().numpy()
    level = -abs(np.log(predicted.sum() / split.held_out_open.sum() / (1 - HIDDEN_SHARE)))
    return split.sequence_scores(Fitted(predict=lambda _: predicted)) | {"level": level} | costs


@cache
def pair_task(seed: int) -> tuple[Task, np.ndarray]:
    """Return the task, and each cell's type."""
    atac, dna = simulate(PAIR_CELLS, PAIR_PEAKS, seed, depth=PAIR_DEPTH, pair_share=PAIR_SHARE)
    atac.varm["sequence"], atac.var["has_sequence"] = dna, True
    return Task.of(atac, seed), atac.obs["type"].astype(int).to_numpy()


def pair_scores(seed: int) -> dict[str, float]:
    task, types = pair_task(seed)
    encoder, costs = task.train(seed)
    scores = pd.DataFrame(
        score_pair(encoder, task.cells.w[types == kind].mean(0).numpy(), pair, seed)
        for kind, pair in enumerate(choose_rules(seed)[1])
    )
    means = scores.mean()
    return {"auroc": means["auroc"], "interaction": means["within"] - means["beyond"]} | costs


def main() -> None:
    parser = ablation_parser(__doc__, SWITCHES)
    parser.add_argument("genome", help="FASTA or 2bit file")
    parser.add_argument("data", nargs="*", type=Path, help="h5ad files with raw counts in X, and labels")
    parser.add_argument("--label-key", default="cell_type")
    args = parser.parse_args()
    cases = {path.stem: partial(real_scores, path, args.genome, args.label_key) for path in args.data}
    ablate(args, {**cases, "pairs": pair_scores}, SWITCHES)


if __name__ == "__main__":
    main()
