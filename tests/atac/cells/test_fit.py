"""The numerical stages behind PROTRAIT's cells and peaks, each against a dense or naive form."""

import numpy as np
import pytest
import torch
from scipy import optimize, sparse, special
from sklearn.metrics import roc_auc_score

from protrait.atac.cells.centroids import Centroids
from protrait.atac.cells.depth_null import DepthNull
from protrait.atac.cells.prior import fit_cell_prior
from protrait.atac.cells.spectrum import Residuals, pearson_weights
from protrait.atac.held_out import HeldOutEntries, scrambled
from protrait.atac.interfaces import CellWeights
from protrait.atac.open_peaks import OpenPeaks
from protrait.atac.peaks.effects import PeakLikelihood, PeakPrior
from protrait.atac.peaks.windows import MAX_SHIFT, split_peaks
from protrait.data import counts as counts_module
from protrait.data.counts import CountMatrix
from protrait.data.design import Design


def three_types(n_cells=300, n_peaks=800, contrast=0.7):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-3, 1, n_peaks) * rng.lognormal(0, contrast, (3, n_peaks))[np.arange(n_cells) % 3]
    truth = -np.expm1(-rng.lognormal(0, 0.5, (n_cells, 1)) * rates)
    return rng.random(truth.shape) < truth, truth


def summarise(cells):
    return Centroids.of(
        CellWeights(cells[:, :-1], cells[:, -1]),
        Design.of_batches(np.zeros(len(cells))),
        torch.Generator().manual_seed(0),
    )


def test_products_equal_dense_ones_without_the_hidden_entries(monkeypatch):
    monkeypatch.setattr(counts_module, "CHUNK_ENTRIES", 30_000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    is_open, _ = three_types()
    batches = np.arange(300) % 2
    matrix = OpenPeaks(CountMatrix(3 * is_open, design=Design.of_batches(batches, 2)))
    held_out = HeldOutEntries.choose(
        matrix, torch.randperm(300), scrambled(np.arange(300), 0), scrambled(np.arange(800), 1)
    )
    hidden = held_out.hidden.toarray()
    assert not (hidden & ~is_open).any() and hidden.sum() / is_open.sum() == pytest.approx(0.1, abs=0.01)
    seen, dense = held_out.hidden_from(matrix), torch.from_numpy(is_open & ~hidden).float()
    per_peak, per_cell = torch.rand(800, 5), torch.rand(300, 5)
    torch.testing.assert_close(seen.dot(per_peak), dense @ per_peak)
    torch.testing.assert_close(seen.transposed_dot(per_cell), dense.T @ per_cell)
    torch.testing.assert_close(seen.batch_totals(), torch.stack([dense[::2].sum(0), dense[1::2].sum(0)]))
    np.testing.assert_array_equal(seen.rows(np.arange(300)).toarray(), dense)
    torch.testing.assert_close(seen.subset(np.arange(1, 300, 3)).dot(per_peak), dense[1::3] @ per_peak)


def test_the_null_recovers_depth_and_rates():
    is_open, truth = three_types(contrast=0)
    null = DepthNull.fit(OpenPeaks(CountMatrix(is_open)), torch.ones(800))
    expected = (null.basis @ null.profiles).numpy()
    np.testing.assert_allclose(expected.sum(0), is_open.sum(0), atol=0.01)
    np.testing.assert_allclose(expected.sum(1), is_open.sum(1), atol=0.01)
    assert np.corrcoef(expected.ravel(), truth.ravel())[0, 1] > 0.97


def test_the_spectrum_is_that_of_the_dense_gram_matrix_without_its_diagonal():
    is_open, _ = three_types()
    matrix = OpenPeaks(CountMatrix(is_open))
    null = DepthNull.fit(matrix, torch.ones(800))
    depths, weights = null.depths, pearson_weights(null.frequencies)
    dense = (
        (torch.from_numpy(is_open).float() - null.basis @ null.profiles) * weights / depths.sqrt()[:, None]
    )
    values, vectors = torch.linalg.eigh((dense @ dense.T).fill_diagonal_(0))
    spectrum = Residuals(matrix, null, weights).spectrum(torch.randn(300, 10, generator=torch.Generator()))
    assert spectrum.n_above_noise == 2
    torch.testing.assert_close(spectrum.eigenvalues[:2], values.flip(0)[:2], rtol=1e-3, atol=0)
    assert torch.linalg.svdvals(spectrum.cells[:, :2].T @ vectors[:, -2:]).min() > 0.999


@pytest.mark.parametrize("separation", [0.0, 8.0])
def test_the_cell_prior_draws_cells_to_their_own_type_and_makes_no_clumps_within_it(separation):
    generator = torch.Generator().manual_seed(0)
    truth = separation * torch.eye(4)[torch.arange(1500) % 4]
    noise = 0.5 + torch.rand(1500, generator=generator)
    errors = noise.sqrt()[:, None] * torch.randn(1500, 4, generator=generator)
    left = fit_cell_prior(truth + errors, noise, generator)(truth + errors, noise)[0] - truth
    # No state is narrower than the median noise, so knowing the truth, the best rule keeps this of an error.
    best = errors * (noise.median() / (noise.median() + noise))[:, None]
    assert (left - best).square().mean() < 0.05 * best.square().mean()


def test_the_cell_prior_leaves_a_cell_of_an_unknown_kind_where_it_is():
    generator = torch.Generator().manual_seed(0)
    scores = 8 * torch.eye(4)[torch.arange(600) % 2] + torch.randn(600, 4, generator=generator)
    stranger = torch.tensor([[8.0, 0, 0, 9]])
    placed, _ = fit_cell_prior(scores, torch.ones(600), generator)(stranger, torch.ones(1))
    assert (placed - stranger).norm() < 0.5


def test_centroids_stand_for_all_cells_and_keep_a_rare_group():
    generator = torch.Generator().manual_seed(0)
    cells = 0.3 * torch.randn(20_000, 7, generator=generator)
    cells[:20, 0] += 3
    centroids, effects = summarise(cells), torch.randn(50, 7, generator=generator) - 2 * torch.eye(7)[6]
    exact = torch.nn.functional.softplus(
        effects[:, :-1] @ cells[:, :-1].T + effects[:, -1:] + cells[:, -1]
    ).sum(1)
    summed = torch.nn.functional.softplus(centroids.logits(effects)) @ centroids.sizes
    torch.testing.assert_close(summed, exact, rtol=0.02, atol=0)
    assert len(centroids.sizes) <= 1024 and centroids.sizes[centroids.weights[:, 0] > 1.8].sum() == 20


def test_peak_effects_maximise_the_likelihood_and_the_learned_prior_beats_a_broad_one():
    rng = np.random.default_rng(0)
    cells = np.c_[rng.normal(0, 0.6, (400, 3)), rng.normal(0, 0.4, 400)].astype(np.float32)
    truth = np.c_[rng.normal(0, 1, (600, 3)) * (rng.random((600, 1)) < 0.2), rng.normal(-3, 0.5, 600)]
    design = np.c_[cells[:, :3], np.ones(400)]
    is_open = rng.random((600, 400)) < special.expit(truth @ design.T + cells[:, 3])
    centroids, sums = summarise(torch.from_numpy(cells)), torch.from_numpy(is_open @ design).float()
    broad = PeakLikelihood(centroids).broad_fit(sums)

    start = special.logit((is_open[0].sum() + 0.5) / 401) - np.log(np.exp(cells[:, 3]).mean())

    def objective(effects):
        logits = design @ effects + cells[:, 3]
        return (
            np.logaddexp(0, logits).sum()
            - logits @ is_open[0]
            + ((effects - [0, 0, 0, start]) ** 2).sum() / 2
        )

    np.testing.assert_allclose(broad[0], optimize.minimize(objective, np.zeros(4)).x, atol=1e-3)
    hint = torch.from_numpy(truth - truth.mean(0) + rng.normal(0, 0.3, truth.shape)).float()
    learned, hinted = (
        PeakPrior(centroids, sums, each, 0).posterior_means(centroids, sums, each)
        for each in (0 * hint, hint)
    )
    errors = [np.square(each.numpy() - truth).mean() for each in (broad, learned, hinted)]
    assert errors[1] < 0.7 * errors[0] and errors[2] < 0.9 * errors[1]


def test_held_out_aurocs_equal_scikit_learns():
    is_open = three_types(60, 40)[0] | np.eye(60, 40, dtype=bool) | np.eye(60, 40, -20, dtype=bool)
    cells, effects = torch.randn(60, 3), torch.randn(40, 3)
    held_out = HeldOutEntries(np.arange(60), sparse.csr_matrix(is_open), sparse.csr_matrix(is_open))
    scores = held_out.sequence_scores(CellWeights(cells[:, :2], cells[:, 2]), np.arange(40), effects)
    logits = (cells[:, :2] @ effects[:, :2].T + effects[:, 2] + cells[:, 2:]).numpy()
    assert scores["auroc_peak"].model == pytest.approx(roc_auc_score(is_open, logits))
    assert scores["auroc_peak"].baseline == pytest.approx(roc_auc_score(is_open, cells[:, 2:].repeat(1, 40)))
    assert scores["auroc_cell"].model == pytest.approx(roc_auc_score(is_open, logits, average="samples"))


@pytest.mark.parametrize("n_peaks", [1, 6, 37, 900])
def test_no_training_window_overlaps_a_validation_window(n_peaks):
    rng = np.random.default_rng(n_peaks)
    places = rng.integers(0, 1500 * n_peaks, n_peaks)
    training, validation = split_peaks(places, 1344, rng)
    is_clear = (np.abs(places[:, None] - places[validation]) >= 1344 + MAX_SHIFT).all(1)
    assert sorted(training) == list(np.flatnonzero(is_clear))
    assert len(validation) == round(n_peaks / 10)
