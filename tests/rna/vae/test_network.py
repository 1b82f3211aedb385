import pytest
import torch
from torch import distributions

from protrait.rna.vae.inputs import EncoderCells
from protrait.rna.vae.network import VAE, VAESizes


def make_vae(n_components):
    torch.manual_seed(0)
    vae = VAE(VAESizes(12, 8, 3, 4, 5, n_components, 1, "silu"))
    vae.encoder.axes.normal_()
    return vae.requires_grad_(False)


@pytest.mark.parametrize("n_components", [0, 1])
def test_divergence_from_one_gaussian_is_exact(n_components):
    prior, mean, log_variance = make_vae(n_components).prior, torch.randn(6, 3), torch.randn(6, 3)
    target = (prior.means, (prior.log_variances / 2).exp()) if n_components else (0.0, 1.0)
    exact = distributions.kl_divergence(
        distributions.Normal(mean, (log_variance / 2).exp()), distributions.Normal(*target)
    )
    torch.testing.assert_close(prior.divergence(mean, log_variance), exact.sum())


def test_divergence_from_a_mixture_is_a_close_upper_bound():
    prior, mean, log_variance = make_vae(5).prior, torch.randn(6, 3), torch.full((6, 3), -3.0)
    posterior = distributions.Independent(distributions.Normal(mean, (log_variance / 2).exp()), 1)
    parts = distributions.Independent(distributions.Normal(prior.means, (prior.log_variances / 2).exp()), 1)
    mixture = distributions.MixtureSameFamily(distributions.Categorical(logits=prior.logits), parts)
    draws = posterior.sample((20_000,))
    bounds = torch.stack(
        [prior.divergence(*cell) for cell in zip(mean.split(1), log_variance.split(1), strict=True)]
    )
    gap = bounds - (posterior.log_prob(draws) - mixture.log_prob(draws)).mean(0)
    assert gap.min() > -0.05 and gap.max() < 0.3


def test_a_fold_of_genes_cannot_reach_its_own_factors():
    vae, data = make_vae(2), EncoderCells(None, None, torch.randn(6, 12), torch.randn(6, 1), None)
    before = vae.factors_by_fold(data)
    torch.testing.assert_close(before[-1], vae.decoder.factors(vae.encode(data)[0]))
    data.features[:, vae.folds[1]] += 1
    changes = (vae.factors_by_fold(data) - before).abs().amax(dim=(1, 2))
    assert (changes < 1e-4).nonzero().tolist() == [[1]]
