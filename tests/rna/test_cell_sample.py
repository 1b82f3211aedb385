import numpy as np

from protrait.data.counts import CountMatrix
from protrait.data.design import Design
from protrait.rna import cell_sample
from protrait.rna.cell_sample import sample_cells
from protrait.rna.totals import gene_shares


def test_sample_keeps_rare_cells_and_small_batches():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-1, 1, 100) * rng.gamma(2, 0.5, (10_000, 100)))
    counts[:, :5] = 0
    counts[4000:4010, :5] = rng.poisson(6, (10, 5))
    batches = (np.arange(10_000) < 12).astype(np.int64)
    sample = sample_cells(
        CountMatrix(counts, design=Design.of_batches(batches, 2)), np.arange(10_000), 500, rng
    )
    assert sample.counts.shape == (500, 100)
    assert (sample.counts[:, :5].getnnz(axis=1) > 0).sum() == 10
    assert sample.design.batches.sum() == 12


def test_deep_cells_late_in_a_file_shrink_the_sample(monkeypatch):
    monkeypatch.setattr(cell_sample, "_ENTRIES_PER_CELL", 1)
    counts = np.ones((3000, 50))
    counts[:600, 1:] = 0
    sample = sample_cells(CountMatrix(counts), np.arange(3000), 3000, np.random.default_rng(0))
    assert 15_000 < sample.counts.nnz < 25_000


def test_shares_allow_for_missing_entries():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.full(30, 5))
    counts = rng.poisson(rng.lognormal(6, 0.5, (1000, 1)) * truth)
    missing = rng.random(counts.shape) < np.linspace(0, 0.7, 30)
    np.testing.assert_allclose(
        gene_shares(CountMatrix(counts, missing=missing).read(0, 1000)), truth, rtol=0.06
    )
