import numpy as np
import torch

from protrait.data.design import Design
from protrait.rna.genes.evidence import Batches, GeneBlock
from protrait.rna.genes.regression import GeneRegression


def test_recovers_loadings_and_batch_levels_that_are_confounded():
    rng = np.random.default_rng(0)
    batches = np.arange(3000) % 3
    factors = rng.normal(size=(3000, 2)) + 0.5 * batches[:, None]
    loadings, log_shares = rng.normal(0, 0.4, (20, 2)), rng.normal(-6, 0.5, (20, 3))
    exposure = rng.lognormal(7, 0.3, 3000) * (rng.random((20, 3000)) < 0.9)
    means = exposure * np.exp(loadings @ factors.T + log_shares[:, batches])
    counts = rng.poisson(rng.gamma(5, means / 5))
    block = GeneBlock(
        torch.tensor(counts).float(),
        torch.tensor(exposure).float(),
        Batches(Design.of_batches(batches, 3), "cpu"),
    )
    start = (block.counts.sum(1) / block.exposure.sum(1)).log()
    regression, by_batch = GeneRegression(torch.tensor(factors).float()), torch.ones(20, dtype=torch.bool)

    found_loadings, found_shares, _ = regression.fit(block, start, by_batch)
    np.testing.assert_allclose(found_loadings, loadings, atol=0.06)
    np.testing.assert_allclose(found_shares, log_shares, atol=0.12)

    _, found_shares, _ = regression.fit(block, start, ~by_batch)
    assert found_shares.std(dim=1).max() < 1e-3
