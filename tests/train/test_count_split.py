import numpy as np
import pytest
import torch
from scipy import stats

from protrait.io.counts import CountMatrix
from protrait.train.cell_sample import take
from protrait.train.count_split import hold_out, log_likelihoods, reads_per_molecule


def as_cells(counts, missing=None):
    return CountMatrix(counts, missing=missing, allow_fractional=True).read(0, len(counts))


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    return rng.poisson(
        rng.lognormal(0, 0.5, (300, 1)) * rng.lognormal(-0.5, 1.5, 200) * rng.gamma(3, 1 / 3, (300, 200))
    )


@pytest.mark.parametrize("entries", [False, True])
def test_parts_add_up_and_follow_the_cell_not_its_place(counts, entries):
    missing = np.random.default_rng(1).random(counts.shape) < 0.1
    cells, shares = as_cells(counts, missing), np.full(len(counts), 0.2)
    seen, held = hold_out(cells, shares, entries=entries, seed=0)
    np.testing.assert_array_equal((seen.counts + held.counts).toarray(), counts * ~missing)
    assert held.counts.sum() / cells.counts.sum() == pytest.approx(0.2, abs=0.02)
    if entries:
        np.testing.assert_array_equal(seen.missing.toarray() ^ held.entries.toarray(), missing)
        assert not seen.counts.multiply(held.entries).sum()
    rows = np.arange(0, len(counts), 3)[::-1]
    again = hold_out(take(cells, rows), shares[rows], entries=entries, seed=0)[1]
    np.testing.assert_array_equal(again.counts.toarray(), held.counts[rows].toarray())


def test_amplification_is_told_from_overdispersion(counts):
    assert reads_per_molecule(as_cells(counts)) == 1
    assert reads_per_molecule(as_cells(counts * np.random.default_rng(0).integers(2, size=counts.shape))) == 1
    for factor in (2, 50):
        assert reads_per_molecule(as_cells(factor * counts)) == pytest.approx(factor, rel=0.25)


def test_entries_add_up_to_the_multinomial_ratio():
    rng = np.random.default_rng(0)
    predicted, means = rng.dirichlet(np.full(20, 5), 4), rng.dirichlet(np.full(20, 5))
    held = rng.multinomial(30, predicted)
    expected = stats.multinomial.logpmf(held, 30, predicted) - stats.multinomial.logpmf(held, 30, means)
    found = log_likelihoods(
        torch.tensor(7 * predicted.T), torch.tensor(held.T).double(), None, torch.tensor(means)
    )
    np.testing.assert_allclose(found.sum(0), expected / np.log(2), atol=0.02)
