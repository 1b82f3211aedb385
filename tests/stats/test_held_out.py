import numpy as np
import pytest
import torch
from scipy import sparse, stats

from protrait.stats.held_out import Score, multinomial_bits


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("baseline_shape", [(8,), (30, 8)])
def test_bits_equal_scipys_multinomial_likelihood_ratio(is_masked, baseline_shape):
    rng = np.random.default_rng(0)
    eligible = rng.random((30, 8)) < (0.8 if is_masked else 1)
    counts = rng.poisson(2, (30, 8)) * eligible
    predicted, baseline = rng.gamma(2, 5, (30, 8)), rng.gamma(2, 1, baseline_shape)
    by_row, by_column = multinomial_bits(
        sparse.csr_matrix(counts),
        torch.tensor(predicted),
        torch.tensor(baseline),
        eligible if is_masked else None,
    )
    for row, seen in enumerate(counts):
        model, base = (
            each * eligible[row] / (each @ eligible[row])
            for each in (predicted[row], np.broadcast_to(baseline, counts.shape)[row])
        )
        nats = [
            stats.multinomial.logpmf(seen[eligible[row]], seen.sum(), each[eligible[row]])
            for each in (0.999 * model + 0.001 * base, base)
        ]
        assert by_row[row] == pytest.approx((nats[0] - nats[1]) / np.log(2), abs=1e-6)
    assert by_column.sum() == pytest.approx(by_row.sum())


def test_the_standard_error_is_the_spread_of_repeats_and_chance_seldom_beats_the_baseline():
    rng = np.random.default_rng(0)
    n_counts = torch.tensor(rng.poisson(20, (2000, 200))).double()
    gains = torch.tensor(rng.normal(0, n_counts.sqrt()))
    scores = [Score.per_count(n, 0.3 * n + gain, 0.3 * n) for n, gain in zip(n_counts, gains, strict=True)]
    model, baseline, errors = np.transpose(scores)
    assert baseline == pytest.approx(0.3) and errors.mean() == pytest.approx(model.std(), rel=0.05)
    assert np.mean([score.beats_baseline for score in scores]) == pytest.approx(stats.norm.sf(2), abs=0.01)


def test_one_row_is_too_few_to_judge():
    assert not Score.per_count(torch.tensor([5.0, 0]), torch.tensor([9.0, 0])).beats_baseline
    assert not Score.paired(np.ones(1), 0.5).beats_baseline
