"""DGAN's variational autoencoder. Both presets are sizes and switches of it."""

from dataclasses import dataclass
from typing import Literal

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

    def project(self, features: Tensor, genes: slice | None = None) -> Tensor:
        """Return the first layer's linear part, which is a sum over genes."""
        parts = [features, self.axes, self.from_genes.weight]
        features, *weights = parts if genes is None else (part[:, genes] for part in parts)
        return torch.cat([features @ each.T for each in weights], dim=1)

    def forward(self, projected: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log variance."""
        pcs, direct = projected.tensor_split([len(self.axes)], dim=1)
        hidden = direct + self.from_genes.bias + torch.cat([pcs, covariates], dim=1) @ self.from_summaries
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
    ) -> Tensor:
        """Return the logits. The offsets ride in the one product, which saves passes over the result."""
        ones = torch.ones_like(cell_offsets)
        left = [self.factors(latent).float(), covariates, ones[:, None], cell_offsets[:, None]]
        right = [
            self.loadings,
            self.covariate_effects,
            self.levels + gene_offsets,
            torch.ones_like(self.levels),
        ]
        # Half precision would round a log mean by several percent.
        with torch.autocast(latent.device.type, enabled=False):
            return torch.cat(left, dim=1) @ torch.cat(right)


class Prior(nn.Module):
    """A learned mixture of Gaussians or, with no components, the standard normal."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.randn(sizes.n_components, sizes.n_latent))
        self.log_variances = nn.Parameter(torch.full((sizes.n_components, sizes.n_latent), -1.0))
        self.logits = nn.Parameter(torch.zeros(sizes.n_components))
        self.requires_grad_(sizes.n_components > 0)

    def divergence(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        """Return each posterior's KL divergence from the prior; for a mixture, an upper bound."""
        variance = log_variance.exp()
        if not len(self.logits):
            return (mean.square() + variance - log_variance - 1).sum(dim=1) / 2
        spread = ((mean[:, None] - self.means).square() + variance[:, None]) * (-self.log_variances).exp()
        from_each = (spread.sum(dim=2) + self.log_variances.sum(dim=1) - (log_variance + 1).sum(1, True)) / 2
        return -torch.logsumexp(self.logits.log_softmax(dim=0) - from_each, dim=1)


class VAE(nn.Module):
    """Encoder, decoder and prior."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        self.encoder, self.decoder, self.prior = Encoder(sizes), Decoder(sizes), Prior(sizes)

    def encode(self, features: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log variance."""
        return self.encoder(self.encoder.project(features), covariates)

    def sample(self, features: Tensor, covariates: Tensor) -> tuple[Tensor, Tensor]:
        """Return a reparameterised draw from each cell's posterior, and its KL divergence."""
        mean, log_variance = self.encode(features, covariates)
        draw = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        return draw, self.prior.divergence(mean, log_variance)

    def factors_without(self, folds: list[slice], features: Tensor, covariates: Tensor) -> Tensor:
        """Return the factors with each fold of genes hidden from the encoder, and last with none hidden."""
        parts = [self.encoder.project(features, fold) for fold in folds]
        whole = torch.stack(parts).sum(dim=0)
        rests = [(whole - part) * len(folds) / (len(folds) - 1) for part in parts]
        return torch.stack(
            [self.decoder.factors(self.encoder(rest, covariates)[0]) for rest in [*rests, whole]]
        )


def _uniform(n_inputs: int, n_outputs: int) -> Tensor:
    return (2 * torch.rand(n_inputs, n_outputs) - 1) / max(n_inputs, 1) ** 0.5
