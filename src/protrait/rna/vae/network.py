"""DGAN's variational autoencoder. Both presets are sizes and switches of it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from protrait.rna.vae.inputs import EncoderCells

# Hiding an eighth of the genes is milder than training's dropout. Saved models rely on this number.
N_FOLDS = 8
_ACTIVATIONS = {"silu": nn.SiLU, "tanh": nn.Tanh}


@dataclass(frozen=True)
class VAESizes:
    """The sizes of a :class:`VAE`. A part of size 0 is left out."""

    n_genes: int
    n_hidden: int
    n_latent: int
    n_pcs: int
    n_factors: int
    n_components: int
    n_covariates: int
    activation: Literal["silu", "tanh"]


class CellEncoder(nn.Module):
    """One hidden layer, with a linear path from fixed principal components that skips it."""

    axes: Tensor

    def __init__(self, sizes: VAESizes) -> None:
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

    def __init__(self, sizes: VAESizes) -> None:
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
        """Return cells x genes of logits. The offsets join the one product, which saves passes over it."""
        ones, levels = torch.ones_like(cell_offsets), self.levels + gene_offsets
        cells = torch.column_stack([self.factors(latent).float(), covariates, ones, cell_offsets])
        genes = torch.cat([self.loadings, self.covariate_effects, levels, torch.ones_like(levels)])
        # Half precision would round a log mean by several percent.
        with torch.autocast(cells.device.type, enabled=False):
            return cells @ genes


class Prior(nn.Module):
    """A learned mixture of Gaussians or, with no components, the standard normal."""

    def __init__(self, sizes: VAESizes) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.randn(sizes.n_components, sizes.n_latent))
        self.log_variances = nn.Parameter(torch.full((sizes.n_components, sizes.n_latent), -1.0))
        self.logits = nn.Parameter(torch.zeros(sizes.n_components))
        self.requires_grad_(sizes.n_components > 0)

    def divergence(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        """Return the posteriors' summed KL divergence from the prior; for a mixture, an upper bound."""
        if not len(self.logits):
            return (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        precisions = (-self.log_variances).exp()
        pulls = self.means * precisions
        levels = self.logits.log_softmax(dim=0) - (self.log_variances + self.means * pulls).sum(dim=1) / 2
        with torch.autocast(mean.device.type, enabled=False):
            # Each component's expected log density, with its weight.
            fits = levels + mean @ pulls.T - (mean.square() + log_variance.exp()) @ precisions.T / 2
        return -fits.logsumexp(dim=1).sum() - (log_variance + 1).sum() / 2


class VAE(nn.Module):
    """Encoder, decoder and prior."""

    def __init__(self, sizes: VAESizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.encoder, self.decoder, self.prior = CellEncoder(sizes), Decoder(sizes), Prior(sizes)
        self.folds = [
            slice(sizes.n_genes * fold // N_FOLDS, sizes.n_genes * (fold + 1) // N_FOLDS)
            for fold in range(N_FOLDS)
        ]

    def encode(self, data: EncoderCells) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log variance."""
        return self.encoder(*self.encoder.project(data.features), data.covariates)

    def sample(self, data: EncoderCells) -> tuple[Tensor, Tensor]:
        """Return a reparameterised draw from each cell's posterior, and their summed KL divergence."""
        mean, log_variance = self.encode(data)
        draw = mean.addcmul(torch.randn_like(mean), (log_variance * 0.5).exp())
        return draw, self.prior.divergence(mean, log_variance)

    def factors_by_fold(self, data: EncoderCells) -> Tensor:
        """Return the factors with each fold of genes hidden from the encoder, and last with none hidden."""
        parts = zip(*(self.encoder.project(data.features, fold) for fold in self.folds), strict=True)
        pcs, direct = (_leaving_each_out(torch.stack(each)).flatten(0, 1) for each in parts)
        mean = self.encoder(pcs, direct, data.covariates.repeat(N_FOLDS + 1, 1))[0]
        return self.decoder.factors(mean).unflatten(0, (N_FOLDS + 1, -1))


def _leaving_each_out(parts: Tensor) -> Tensor:
    """Return the sum without each part, scaled up to make good the loss, and last the whole sum."""
    whole = parts.sum(dim=0, keepdim=True)
    return torch.cat([(whole - parts) * (len(parts) / (len(parts) - 1)), whole])


def _uniform(n_inputs: int, n_outputs: int) -> Tensor:
    return (2 * torch.rand(n_inputs, n_outputs) - 1) / max(n_inputs, 1) ** 0.5
