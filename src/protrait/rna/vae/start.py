"""Sizes DGAN's VAE from the training cells, and starts it from their principal components."""

import math

import torch
from torch import Tensor

from protrait.rna.module import DGANConfig, DGANModule
from protrait.rna.vae.inputs import EncoderCells
from protrait.rna.vae.network import VAESizes
from protrait.stats.noise_edge import NoiseEdge

# The VAE finds subtypes that a PCA cannot, so it gets a spare dimension for this many counts above 1.
_REPEATS_PER_SPARE = 70_000
# Real counts' noise reaches past the edge of independent noise, and dimensions spent on it blur the types.
_NOISE_MARGIN = 1.3


def start_vae(module: DGANModule, data: EncoderCells) -> None:
    """Build the VAE. If it reads principal components, its posterior mean starts as the leading ones."""
    config, (n_cells, n_genes) = module.config, data.features.shape
    n_pcs = config.n_pcs and min(max(config.n_pcs, config.n_latent or 0), n_cells, n_genes)
    features, most_latent = _without_depth(data), DGANConfig.n_factors
    _, singular, axes = torch.svd_lowrank(features, min(max(n_pcs, most_latent), n_cells, n_genes))
    variances = features.square_().mean(dim=0)
    edge = NoiseEdge(n_cells, variances).eigenvalue * variances.sum()
    n_signals = int((singular.square() > _NOISE_MARGIN * edge).sum())
    n_spare = math.ceil(int((data.counts > 1).count_nonzero()) / _REPEATS_PER_SPARE)
    n_latent = config.n_latent or min(max(n_signals + n_spare, 3), most_latent)
    module.build(
        VAESizes(
            n_genes=n_genes,
            n_hidden=config.n_hidden,
            n_latent=n_latent,
            n_pcs=n_pcs,
            n_factors=config.n_factors and max(config.n_factors, n_latent),
            n_components=config.n_components,
            n_covariates=data.covariates.shape[1],
            activation=config.activation,
        )
    )
    if n_pcs:
        encoder, spreads = module.vae.encoder, singular[:n_pcs] / n_cells**0.5
        # Whitening a component with no variance would blow up rounding errors.
        spreads = spreads.clamp(min=1e-2 * float(spreads[0]) + 1e-3)
        encoder.axes.copy_(axes[:, :n_pcs].T / spreads[0])
        encoder.skip.copy_(torch.eye(n_pcs, n_latent) * (spreads[0] / spreads)[:, None])
        encoder.from_genes.weight.zero_()
    module.start_decoder(data)


def _without_depth(data: EncoderCells) -> Tensor:
    """Return the features, centred and less their trend in log depth, which logs of sparse counts have."""
    trend = torch.nn.functional.normalize(data.depth.log() - data.depth.log().mean(), dim=0, eps=1e-3)
    return torch.addr(data.features, trend, trend @ data.features, alpha=-1).sub_(data.features.mean(dim=0))
