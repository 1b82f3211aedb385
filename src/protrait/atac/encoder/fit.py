"""Fits the encoder to cells whose embedding is fixed."""

import logging
from collections.abc import Callable

import torch

from protrait.atac.cells.centroids import Centroids
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.direct_path import calibrate_level, start_from_ridge
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.plan import EncoderPlan
from protrait.atac.peaks.sequences import Sequences
from protrait.engine.plan import TrainingPlan
from protrait.engine.threads import own_threads

logger = logging.getLogger(__name__)


def fit_encoder(
    encoder: SequenceEncoder,
    sequences: Sequences,
    centroids: Centroids,
    peak_sums: torch.Tensor,
    *,
    config: ProtraitConfig,
    is_new: bool,
    max_epochs: int | None,
    seed: int,
    run: Callable[[TrainingPlan], None],
) -> None:
    """Train the encoder, through `run`, to predict the training peaks' entries."""
    peaks = torch.from_numpy(sequences.training)
    if is_new:
        logger.info("Starting the filters from JASPAR's motifs for %s.", config.taxon)
        start_from_ridge(encoder, sequences.windows, peaks, centroids, peak_sums)
    with own_threads():
        run(
            EncoderPlan(
                encoder, sequences, config, max_epochs, seed, centroids=centroids, peak_sums=peak_sums
            )
        )
    calibrate_level(encoder, sequences.windows, peaks, centroids, peak_sums)
