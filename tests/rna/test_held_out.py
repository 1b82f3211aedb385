import numpy as np
import pytest
import torch
from scipy import sparse, stats

from protrait.data.counts import CountMatrix
from protrait.rna.held_out import HiddenCounts, hold_out, reads_per_molecule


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
    again = hold_out(cells[rows], shares[rows], entries=entries, seed=0)[1]
    np.testing.assert_array_equal(again.counts.toarray(), held.counts[rows].toarray())


def test_amplification_is_told_from_overdispersion(counts):
    assert reads_per_molecule(as_cells(counts)) == 1
    assert reads_per_molecule(as_cells(counts * np.random.default_rng(0).integers(2, size=counts.shape))) == 1
    for factor in (2, 50):
        assert reads_per_molecule(as_cells(factor * counts)) == pytest.approx(factor, rel=0.25)


@pytest.mark.parametrize("masked", [False, True])
def test_bits_are_the_multinomial_ratio_by_cell_and_the_poisson_ratio_by_gene(masked):
    rng = np.random.default_rng(0)
    predicted, means = rng.dirichlet(np.full(20, 5), 4), rng.dirichlet(np.full(20, 5))
    missing = rng.random(predicted.shape) < 0.3 * masked
    model, base = (each * ~missing / (each * ~missing).sum(1, keepdims=True) for each in (predicted, means))
    counts = rng.multinomial(30, model)
    held = HiddenCounts(
        sparse.csr_matrix(counts, dtype=float), missing=sparse.csr_matrix(missing) if masked else None
    )
    by_cell, by_gene = held.bits(torch.tensor(7 * predicted), torch.tensor(means))
    ratios = (stats.poisson.logpmf(counts, 30 * model) - stats.poisson.logpmf(counts, 30 * base)) / np.log(2)
    np.testing.assert_allclose(by_gene, ratios.sum(0), atol=0.02)
    np.testing.assert_allclose(by_cell, ratios.sum(1), atol=0.02)
