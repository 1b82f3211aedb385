"""DGAN's variational autoencoder. Both presets are sizes and switches of it."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"silu": nn.SiLU, "tanh": nn.Tanh}


@dataclass(frozen=True)
class Architecture:
    """The sizes of a :class:`VAE`. A part of size 0 is left out."""

    n_genes: int
    n_hidden: int
    n_latent: int
    n_pcs: int
    n_factors: int
    n_components: int
    n_covariates: int
    activation: Literal["silu", "tanh"]


class Encoder(nn.Module):
    """One hidden layer, with a linear path from fixed principal components that skips it."""

    axes: Tensor

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(sizes.n_pcs, sizes.n_genes))
        self.from_genes = nn.Linear(sizes.n_genes, sizes.n_hidden)
        n_summaries = sizes.n_pcs + sizes.n_covariates
        self.from_summaries = nn.Parameter(_uniform(n_summaries, sizes.n_hidden))
        self.activation = _ACTIVATIONS[sizes.activation]()
        self.head = nn.Linear(sizes.n_hidden, 2 * sizes.n_latent)
        self.skip = nn.Parameter(torch.zeros(sizes.n_pcs, sizes.n_latent))

    def project(self, features: Tensor, genes: slice | None = None) -> tuple[Tensor, Tensor]:
        """Return the principal components and the first layer's input. Both are sums over genes."""
        parts = [features, self.axes, self.from_genes.weight]
        features, axes, weights = parts if genes is None else (part[:, genes] for part in parts)
        return nn.functional.linear(features, axes), nn.functional.linear(features, weights)

    def forward(self, pcs: Tensor, direct: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log variance."""
        hidden = (direct + self.from_genes.bias).addmm(torch.cat([pcs, covariates], 1), self.from_summaries)
        mean, log_variance = self.head(self.activation(hidden)).float().chunk(2, dim=1)
        return mean + pcs @ self.skip, log_variance.clamp(-12, 8)


class Decoder(nn.Module):
    """Latent point to factors, of which each gene's logit is a linear function."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Linear(sizes.n_latent, sizes.n_hidden), _ACTIVATIONS[sizes.activation]()
        )
        self.narrow = nn.Linear(sizes.n_hidden, sizes.n_factors) if sizes.n_factors else None
        self.loadings = nn.Parameter(_uniform(sizes.n_factors or sizes.n_hidden, sizes.n_genes))
        self.covariate_effects = nn.Parameter(torch.zeros(sizes.n_covariates, sizes.n_genes))
        self.levels = nn.Parameter(torch.zeros(1, sizes.n_genes))

    def factors(self, latent: Tensor) -> Tensor:
        """Return what all genes share."""
        hidden = self.hidden(latent)
        if self.narrow is None:
            return hidden
        return self.narrow(hidden) + nn.functional.pad(
            latent, (0, self.narrow.out_features - latent.shape[1])
        )

    def forward(
        self, latent: Tensor, covariates: Tensor, cell_offsets: Tensor, gene_offsets: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Return the cells' terms and the genes', whose product is the logits, offsets included."""
        ones = torch.ones_like(cell_offsets)
        cells = [self.factors(latent).float(), covariates, torch.stack([ones, cell_offsets], dim=1)]
        genes = [
            self.loadings,
            self.covariate_effects,
            self.levels + gene_offsets,
            torch.ones_like(self.levels),
        ]
        return torch.cat(cells, dim=1), torch.cat(genes)


class Prior(nn.Module):
    """A learned mixture of Gaussians or, with no components, the standard normal."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.randn(sizes.n_components, sizes.n_latent))
        self.log_variances = nn.Parameter(torch.full((sizes.n_components, sizes.n_latent), -1.0))
        self.logits = nn.Parameter(torch.zeros(sizes.n_components))
        self.requires_grad_(sizes.n_components > 0)

    def divergence(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        """Return the posteriors' summed KL divergence from the prior; for a mixture, an upper bound."""
        if not len(self.logits):
            return (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        with torch.autocast(mean.device.type, enabled=False):
            return _MixtureDivergence.apply(mean, log_variance, self.means, self.log_variances, self.logits)


class _MixtureDivergence(torch.autograd.Function):
    """One node in place of twenty, whose bookkeeping would cost more than their arithmetic."""

    @staticmethod
    def forward(
        ctx: Any, mean: Tensor, log_variance: Tensor, centres: Tensor, log_spreads: Tensor, logits: Tensor
    ) -> Tensor:
        variance, precisions, log_weights = log_variance.exp(), (-log_spreads).exp_(), logits.log_softmax(0)
        pulls, squares = centres * precisions, variance.addcmul(mean, mean)
        levels = log_weights.sub(log_spreads.addcmul(centres, pulls).sum(dim=1), alpha=0.5)
        fits = levels.addmm(mean, pulls.T).addmm_(squares, precisions.T, alpha=-0.5)
        members = fits.softmax(dim=1)
        sizes, sums = members.sum(dim=0)[:, None], members.T @ mean
        precision, offsets = members @ precisions, (sizes * centres).sub_(sums)
        scatter = (members.T @ squares).addcmul_(centres, offsets - sums)
        ctx.save_for_backward(
            (mean * precision).addmm_(members, pulls, alpha=-1),
            variance.mul_(precision).sub_(1).div_(2),
            offsets.mul_(precisions),
            sizes.addcmul(scatter, precisions, value=-1).div_(2),
            log_weights.exp_().mul_(len(mean)).sub_(sizes[:, 0]),
        )
        best_fit, best_share = fits.amax(dim=1), members.amax(dim=1)
        return best_share.log_().sub_(best_fit).sum() - (log_variance.sum() + mean.numel()) / 2

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(gradient * upstream for gradient in ctx.saved_tensors)


class VAE(nn.Module):
    """Encoder, decoder and prior."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        self.encoder, self.decoder, self.prior = Encoder(sizes), Decoder(sizes), Prior(sizes)

    def encode(self, features: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log variance."""
        return self.encoder(*self.encoder.project(features), covariates)

    def sample(self, features: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Return a reparameterised draw from each cell's posterior, and their summed KL divergence."""
        mean, log_variance = self.encode(features, covariates)
        draw = mean.addcmul(torch.randn_like(mean), (log_variance * 0.5).exp())
        return draw, self.prior.divergence(mean, log_variance)

    def factors_without(self, folds: list[slice], features: Tensor, covariates: Tensor) -> Tensor:
        """Return the factors with each fold of genes hidden from the encoder, and last with none hidden."""
        parts = zip(*(self.encoder.project(features, fold) for fold in folds), strict=True)
        pcs, direct = (_leaving_each_out(torch.stack(each)).flatten(0, 1) for each in parts)
        mean = self.encoder(pcs, direct, covariates.repeat(len(folds) + 1, 1))[0]
        return self.decoder.factors(mean).unflatten(0, (len(folds) + 1, -1))


def _leaving_each_out(parts: Tensor) -> Tensor:
    """Return the sum without each part, scaled up to make good the loss, and last the whole sum."""
    whole = parts.sum(dim=0, keepdim=True)
    return torch.cat([(whole - parts) * (len(parts) / (len(parts) - 1)), whole])


def _uniform(n_inputs: int, n_outputs: int) -> Tensor:
    return (2 * torch.rand(n_inputs, n_outputs) - 1) / max(n_inputs, 1) ** 0.5
