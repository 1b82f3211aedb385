import numpy as np
import pytest
import torch
from scipy import sparse, stats

from protrait.rna.negative_binomial import (
    LogGammas,
    dispersion_likelihoods,
    moment_dispersion,
    summed_loss,
    surprise,
)


def log_pmf(counts, mean, dispersion):
    return stats.nbinom.logpmf(counts, 1 / dispersion, 1 / (1 + mean * dispersion))


@pytest.mark.parametrize("masked", [False, True])
def test_loss_has_the_gradient_and_value_of_the_full_likelihood(masked):
    generator = torch.Generator().manual_seed(0)
    observed = torch.rand(20, 30, generator=generator) < (0.7 if masked else 1)
    counts = torch.poisson(torch.full((20, 30), 3.0), generator) * observed
    dispersion = torch.logspace(-2, 1, 30)
    terms = [torch.randn(shape, generator=generator).requires_grad_() for shape in [(20, 2), (2, 30)]]
    law = torch.distributions.NegativeBinomial(1 / dispersion, logits=torch.mm(*terms))
    full = -(law.log_prob(counts) * observed).sum()
    loss = summed_loss(torch.mm(*terms), counts, dispersion, observed if masked else None)
    torch.testing.assert_close(
        torch.autograd.grad(2 * loss, terms), torch.autograd.grad(2 * full, terms), rtol=1e-4, atol=1e-3
    )
    constant = LogGammas(sparse.csr_matrix(counts.T)).total(dispersion)
    assert loss.item() + constant == pytest.approx(full.item(), rel=1e-4)


def test_dispersion_likelihoods_match_scipy():
    rng = np.random.default_rng(0)
    mean = rng.lognormal(0, 2, (6, 200))
    counts, grid = rng.poisson(mean * rng.gamma(2, 0.5, mean.shape)), np.array([0.01, 0.5, 30])
    expected = [(log_pmf(counts, mean, each) - stats.poisson.logpmf(counts, mean)).sum(1) for each in grid]
    found = dispersion_likelihoods(*(torch.tensor(each).float() for each in (counts, mean, grid)))
    found += LogGammas(sparse.csr_matrix(counts, dtype=np.float32)).over_poisson(torch.tensor(grid))
    np.testing.assert_allclose(found, np.transpose(expected), rtol=1e-3, atol=0.05)


def test_genes_without_counts_have_no_log_gammas():
    tally = LogGammas(sparse.csr_matrix((3, 5), dtype=np.float32))
    assert tally.total(torch.ones(3)) == 0 and tally.over_poisson(torch.ones(2)).tolist() == [[0, 0]] * 3


def test_moments_recover_the_dispersion():
    rng, truth = np.random.default_rng(0), np.array([0.1, 0.5, 2])
    mean = rng.lognormal(1, 1, (20_000, 3))
    counts = rng.poisson(mean * rng.gamma(1 / truth, truth, mean.shape))
    np.testing.assert_allclose(
        moment_dispersion(torch.tensor(counts.T), torch.tensor(mean.T)), truth, rtol=0.1
    )


def test_surprise_is_the_one_sided_likelihood_ratio():
    counts, mean = np.array([1.0, 4, 30]), np.array([3.0, 0.1, 2])
    expected = (log_pmf(counts, counts, 0.3) - log_pmf(counts, mean, 0.3)) * [0, 1, 1]
    np.testing.assert_allclose(
        surprise(torch.tensor(counts), torch.tensor(mean), torch.tensor(0.3)), expected, 1e-5
    )
