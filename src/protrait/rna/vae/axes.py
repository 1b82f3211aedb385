"""Finds the directions of a trained VAE that matter for expression."""

import torch
from torch import Tensor

from protrait.rna.module import DGANModule
from protrait.rna.vae.inputs import EncoderCells

# A direction that moves log means by less is not worth fitting.
_LEAST_EFFECT = 0.01
_MOST_DIRECTIONS = 48
# Below 1, so that the directions which set only a rare type apart are not drowned.
_WEIGHT_POWER = 0.75


def embedding_axes(module: DGANModule, data: EncoderCells) -> Tensor:
    """Return the latent directions that move expression most, each scaled by how much.

    The VAE spreads every dimension alike, so one that hardly matters would blur the neighbours.
    """
    latent = module.vae.encode(data.features, data.covariates)[0]
    factors = module.vae.decoder.factors(latent)
    centre, basis = factor_basis(module, factors)
    effects = torch.linalg.pinv(latent - latent.mean(dim=0)) @ ((factors - centre) @ basis)
    squares, axes = torch.linalg.eigh(effects @ effects.T)
    sizes = (squares / squares[-1].clamp(min=1e-20)).clamp(min=1e-8).sqrt()
    return (axes * sizes**_WEIGHT_POWER).flip(1)


def factor_basis(module: DGANModule, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the factors' centre, and a basis in which the VAE's own loadings are about standard normal."""
    totals = module.inputs.shares[module.inputs.genes] * module.inputs.typical_depth * len(factors)
    weights = totals.clamp(max=100) / totals.clamp(max=100).sum()
    loadings = module.vae.decoder.loadings
    variances, axes = torch.linalg.eigh((loadings * weights) @ loadings.T)
    basis, centre = axes * (variances.clamp(min=0) + 1e-5).sqrt(), factors.mean(dim=0)
    _, strengths, turn = torch.linalg.svd((factors - centre) @ basis, full_matrices=False)
    n_useful = int((strengths > _LEAST_EFFECT * len(factors) ** 0.5).sum())
    return centre, basis @ turn[: min(max(n_useful, 1), _MOST_DIRECTIONS)].T
