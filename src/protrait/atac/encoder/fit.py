"""Fits the encoder to cells whose embedding is fixed."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from protrait.atac.cells.centroids import Centroids
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.plan import EncoderPlan, encode_peaks
from protrait.atac.peaks.effects import PeakLikelihood
from protrait.atac.peaks.windows import SAMPLE_PEAKS, PeakWindows, Sequences
from protrait.engine.plan import TrainingPlan
from protrait.engine.threads import own_threads

logger = logging.getLogger(__name__)

# At the start, each motif is expected to explain one part in this many of the variance between peaks.
_START_RIDGE = 1500.0


def fit_encoder(
    encoder: SequenceEncoder,
    sequences: Sequences,
    centroids: Centroids,
    peak_sums: Tensor,
    *,
    config: ProtraitConfig,
    is_new: bool,
    max_epochs: int | None,
    seed: int,
    run: Callable[[TrainingPlan], None],
) -> None:
    """Train the encoder, through `run`, to predict the training peaks' entries."""
    windows = sequences.windows
    sample = torch.from_numpy(sequences.training)[:: len(sequences.training) // SAMPLE_PEAKS + 1]
    if is_new:
        logger.info("Starting the filters from JASPAR's motifs for %s.", config.taxon)
        _start_from_ridge(encoder, windows, sample, PeakLikelihood(centroids).broad_fit(peak_sums[sample]))
    with own_threads():
        run(EncoderPlan(encoder, sequences, config, max_epochs, seed, centroids=centroids, sums=peak_sums))
    if encoder.direct is not None:
        logits = centroids.logits(encode_peaks(encoder, windows, sample).cpu())
        encoder.direct.linear.bias.data[-1] += _level_shift(logits, centroids, peak_sums[sample, -1].sum())


@torch.no_grad()
def _start_from_ridge(encoder: SequenceEncoder, windows: PeakWindows, peaks: Tensor, targets: Tensor) -> None:
    """Solve for the direct path, so that training starts from the best linear use of the known motifs."""
    if encoder.direct is None:
        return
    update_bn([windows.cut(peaks[:: len(peaks) // encoder.batch_size + 1])], encoder.stem)
    batches = map(windows.cut, peaks.split(encoder.batch_size))
    counts = torch.cat([encoder.direct.counts(encoder.stem(codes)) for codes in batches])
    scales = counts.std(0, correction=0) + 1e-2
    features = (counts - counts.mean(0)) / scales
    ridge = features.T @ features + _START_RIDGE * torch.eye(len(scales))
    weights = torch.linalg.solve(ridge, features.T @ targets) / scales[:, None]
    encoder.direct.linear.weight.copy_(weights.T)
    encoder.direct.linear.bias.copy_(targets.mean(0) - counts.mean(0) @ weights)


def _level_shift(logits: Tensor, centroids: Centroids, n_open: Tensor) -> float:
    """Return the shift at which the logits predict `n_open` entries; the weighted loss leaves too few."""
    shift = 0.0
    for _ in range(5):
        shift += float(((n_open + 0.5) / ((logits + shift).sigmoid().sum(0) @ centroids.sizes + 0.5)).log())
    return shift
