"""Training, on planted rules that only a part of the encoder can learn."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from protrait.atac.cells.centroids import Centroids
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.build import build_encoder
from protrait.atac.encoder.fit import fit_encoder
from protrait.atac.interfaces import CellWeights
from protrait.atac.peaks.windows import PeakWindows, Sequences
from protrait.data.design import Design
from protrait.engine.run import run_plan, seeded
from protrait.io.jaspar import representatives
from protrait.seq.alphabet import encode

LENGTH, RING, N_CELLS = 640, 576, 100
# Both are further than the block's convolution can see.
NEAR, FAR = 128, 288
# Two types of cell, which differ along the one latent axis.
CELLS = CellWeights(torch.tensor([[1.0], [-1.0]]).repeat(N_CELLS // 2, 1), torch.zeros(N_CELLS))
CONFIG = ProtraitConfig(length=LENGTH, n_filters=2, known_filters=1, learning_rate=0.005, patience=10)


def untrained():
    with seeded(0):
        return build_encoder(CONFIG, 1)


def trained(codes, z, max_epochs):
    """Return an encoder fitted to the entries that these true z would give."""
    is_open = CELLS.logits(torch.tensor(z, dtype=torch.float32)).sigmoid()
    encoder, peaks = untrained(), np.arange(len(codes))
    fit_encoder(
        encoder,
        Sequences(PeakWindows.from_rows(codes, LENGTH), peaks >= 0, peaks[200:], peaks[:200]),
        Centroids.of(CELLS, Design.of_batches(np.zeros(N_CELLS)), torch.Generator()),
        is_open.T @ CELLS.with_level(),
        config=CONFIG,
        is_new=True,
        max_epochs=max_epochs,
        seed=0,
        run=partial(run_plan, accelerator="cpu", enable_progress_bar=False),
    )
    return encoder


def site_pairs(n, rng):
    """Return random DNA with one site for each filter, and whether the two lie near each other.

    Distances run around a ring, so that a site's own place says nothing.
    """
    codes, is_near = rng.integers(4, size=(n, LENGTH), dtype=np.uint8), rng.random(n) < 0.5
    firsts, gaps = rng.integers(RING, size=n), np.where(is_near, NEAR, FAR) * rng.choice([-1, 1], n)
    starts = (LENGTH - RING) // 2 + np.stack([firsts, (firsts + gaps) % RING])
    for motif, start in zip(representatives("vertebrates", 2), starts, strict=True):
        site = encode(motif.consensus)
        codes[np.arange(n)[:, None], start[:, None] + np.arange(len(site))] = site
    return codes, is_near


def test_attention_learns_that_two_sites_act_only_near_each_other():
    rng = np.random.default_rng(0)
    codes, is_near = site_pairs(2200, rng)
    encoder = trained(codes, np.outer(2 * is_near - 1, [1, 0]), 8)
    codes, is_near = site_pairs(500, rng)
    learned = encoder.encode(torch.from_numpy(codes))[:, 0].numpy()
    # The rule has no noise, so the truth is 1, and chance is 0.5.
    assert roc_auc_score(is_near, learned) > 0.95
    # The other layers can learn to read attention that never changes, so its own weights must matter too.
    encoder.blocks[0].mixer.load_state_dict(untrained().blocks[0].mixer.state_dict())
    reset, truth = encoder.encode(torch.from_numpy(codes))[:, 0].numpy(), 2 * is_near - 1
    assert np.mean((reset - truth) ** 2) > 2 * np.mean((learned - truth) ** 2)


def test_the_predicted_number_of_open_entries_is_right_although_rare_peaks_weigh_more():
    rng = np.random.default_rng(0)
    codes, z = site_pairs(1200, rng)[0], np.outer(rng.normal(-2, 1.5, 1200), [0, 1])
    predicted = trained(codes, z, 3).encode(torch.from_numpy(codes))
    expected = CELLS.logits(torch.tensor(z[200:]).float()).sigmoid().sum()
    assert float(CELLS.logits(predicted[200:]).sigmoid().sum()) == pytest.approx(float(expected), rel=0.01)
