"""Fits DGAN's inputs to the training cells, and starts its VAE from their principal components."""

import numpy as np
import torch
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.rna.cell_sample import gene_shares, row_blocks
from protrait.rna.module import DGANModule
from protrait.rna.negative_binomial import moment_dispersion
from protrait.rna.vae.inputs import EncoderCells, cell_depths
from protrait.rna.vae.network import Architecture

_MIN_CELLS = 3
# Cells that show this many of the encoder's genes count as shallow, and as deep.
_GENES_PER_CELL = (300, 600)
# The VAE finds subtypes that a PCA cannot, so it gets spare dimensions: more for a deep cell.
_SPARE_PER_CELL, _FEWEST_SPARE = (1 / 2000, 1 / 150), 2
_LATENT_SIZES = (3, 32)
# A component counts as signal when it stands this far above the largest that noise would give.
_NOISE_MARGIN = 1.07

# Added to each gene's standard deviation, so that scaling does not blow up the rarest genes.
_SPREAD_FLOOR = 0.05
_INPUT_NORM = 3.0


@torch.no_grad()
def start_module(module: DGANModule, cells: Chunk) -> EncoderCells:
    """Choose the encoder's genes and scaling, build the VAE, and return the cells as it reads them."""
    config, inputs = module.config, module.inputs
    shares = gene_shares(cells)
    inputs.shares = torch.from_numpy(shares)
    inputs.typical_depth = inputs.depth(cells).median()
    inputs.genes = _variable_genes(module, cells)
    inputs.centres, inputs.scales = torch.zeros(1, len(inputs.genes)), torch.ones(len(inputs.genes))
    logged = inputs(cells)
    if logged.observed is not None:
        logged.features.mul_(logged.observed.float().mean(dim=1, keepdim=True).clamp(min=0.1))
    (_standardise if config.models_counts else _scale_to_unit_range)(module, logged, cells.design.batches)
    del logged
    data = inputs(cells)

    detrended = _without_depth(data)
    n_pcs = min(max(config.n_pcs, config.n_latent or 0), *data.features.shape) if config.n_pcs else 0
    n_spare = max(round(len(data.depth) * by_depth(data, *_SPARE_PER_CELL)), _FEWEST_SPARE)
    n_latent = config.n_latent or int(np.clip(_signal_rank(detrended) + n_spare, *_LATENT_SIZES))
    module.build(
        Architecture(
            n_genes=len(inputs.genes),
            n_hidden=config.n_hidden,
            n_latent=n_latent,
            n_pcs=n_pcs,
            n_factors=config.n_factors and max(config.n_factors, n_latent),
            n_components=config.n_components,
            n_covariates=inputs.n_covariates,
            activation=config.activation,
        )
    )
    latent = _start_encoder(module, data, detrended) if n_pcs else torch.zeros(len(data.depth), n_latent)
    del detrended
    if config.models_counts:
        _start_decoder(module, data, latent, torch.from_numpy(cells.design.batches))
    return data


def by_depth(data: EncoderCells, shallow: float, deep: float) -> float:
    """Return one setting for shallow cells, another for deep ones, or a value between."""
    return float(
        np.interp(int(data.counts.count_nonzero()) / len(data.depth), _GENES_PER_CELL, (shallow, deep))
    )


def _variable_genes(module: DGANModule, cells: Chunk) -> Tensor:
    """Return the most variable genes in random order, so that each fold gets some of every kind."""
    inputs, (n_cells, n_genes) = module.inputs, cells.counts.shape
    shares, unit = inputs.shares.numpy(), float(inputs.reads_per_molecule)
    sums = np.zeros((2, n_genes))
    for batch in np.unique(cells.design.batches) if module.config.models_counts else [None]:
        members = cells if batch is None or inputs.n_batches == 1 else cells[cells.design.batches == batch]
        depth, own_shares = cell_depths(members, shares) / unit, gene_shares(members)
        for rows in row_blocks(members, 2**24):
            entries = members.counts[rows].tocoo()
            seen, depths = entries.data / unit, depth[rows][entries.row]
            if module.config.models_counts:
                # Lone counts add nothing to this factorial moment, so a gene needs repeats to rank high.
                terms = [seen * (seen - 1) / (depths * own_shares[entries.col] + _SPREAD_FLOOR)]
            else:
                logged = np.log2(1 + seen * float(inputs.typical_depth) / depths)
                terms = [logged**2, logged]
            for total, term in zip(sums, terms, strict=False):
                total += np.bincount(entries.col, term, n_genes)
        if module.config.models_counts:
            mean = own_shares * depth.mean()
            n_observed = len(depth) - (0 if members.missing is None else members.missing.getnnz(axis=0))
            sums[0] -= n_observed * mean**2 / (mean + _SPREAD_FLOOR)
    variation = sums[0] - sums[1] ** 2 / n_cells
    n_detected = cells.counts.getnnz(axis=0)
    usable = np.flatnonzero(n_detected >= min(_MIN_CELLS, n_detected.max()))
    chosen = np.sort(usable[np.argsort(-variation[usable], kind="stable")[: module.config.n_genes]])
    return torch.from_numpy(chosen)[torch.randperm(len(chosen))]


def _standardise(module: DGANModule, logged: EncoderCells, batches: np.ndarray) -> None:
    """Centre each batch, and even out the genes' spreads half-way: full scaling would amplify noise."""
    values, members = logged.features, _membership(module, torch.from_numpy(batches))
    sizes = members.sum(dim=1, keepdim=True) if logged.observed is None else members @ logged.observed.float()
    sums = members @ values
    centres = (sums + sums.sum(dim=0) / sizes.sum(dim=0).clamp(min=1)) / (sizes + 1)
    squares = values.square_().sum(dim=0) - (2 * centres * sums - sizes * centres.square()).sum(dim=0)
    variance = squares.clamp(min=0) / sizes.sum(dim=0).clamp(min=1)
    scales = (variance.sqrt() + _SPREAD_FLOOR).rsqrt()
    module.inputs.centres = centres
    module.inputs.scales = scales * _INPUT_NORM / (variance @ scales.square()).sqrt().clamp(min=1e-3)


def _scale_to_unit_range(module: DGANModule, logged: EncoderCells, _: np.ndarray) -> None:
    low, high = logged.features.aminmax(dim=0)
    module.inputs.centres, module.inputs.scales = low[None], 1 / (high - low).clamp(min=1e-3)


def _without_depth(data: EncoderCells) -> Tensor:
    """Return the features less their trend in log depth, which logs of sparse counts always have."""
    trend = torch.nn.functional.normalize(data.depth.log() - data.depth.log().mean(), dim=0, eps=1e-3)
    return torch.addr(data.features, trend, trend @ data.features, alpha=-1)


def _signal_rank(features: Tensor) -> int:
    """Count the components above the Marchenko-Pastur edge, with the genes scaled to even out their noise."""
    spread = (features - features.mean(dim=0)).square_().mean(dim=0).sqrt()
    scales = 1 / (spread + 0.1 * spread.median() + 1e-9)
    singular = torch.svd_lowrank(features * scales, min(_LATENT_SIZES[1], *features.shape), niter=2)[1]
    edge = (spread * scales).square().mean().sqrt() * sum(size**0.5 for size in features.shape)
    return int((singular > _NOISE_MARGIN * edge).sum())


def _start_encoder(module: DGANModule, data: EncoderCells, detrended: Tensor) -> Tensor:
    """Make the posterior mean the leading principal components, at unit variance, and return them."""
    encoder, prior, sizes = module.vae.encoder, module.vae.prior, module.vae.sizes
    _, singular, axes = torch.svd_lowrank(detrended, min(sizes.n_pcs + 8, *data.features.shape), niter=2)
    spread = singular[: sizes.n_pcs] / len(data.depth) ** 0.5
    spread = spread.clamp(min=1e-2 * float(spread[0]) + 1e-3)
    gains = 2 / (spread * spread[0]).sqrt()
    encoder.axes.copy_(axes[:, : sizes.n_pcs].T * gains[:, None])
    encoder.skip.copy_(torch.eye(sizes.n_pcs, sizes.n_latent) / (gains * spread)[:, None])
    encoder.from_genes.weight.zero_()
    encoder.head.weight.mul_(0.1)
    encoder.head.bias.copy_(torch.tensor([0.0, -2.0]).repeat_interleave(sizes.n_latent))
    latent = data.features @ (encoder.axes.T @ encoder.skip)
    prior.means.copy_(0.7 * latent[torch.randint(len(latent), (sizes.n_components,))])
    return latent


def _start_decoder(module: DGANModule, data: EncoderCells, latent: Tensor, batches: Tensor) -> None:
    """Start from the gene means of each batch, and half a Poisson Newton step along each component."""
    decoder, shares = module.vae.decoder, module.inputs.shares[module.inputs.genes]
    mean = torch.outer(data.depth, shares)
    mean = mean if data.observed is None else mean.mul_(data.observed)
    decoder.levels.copy_(shares.log())
    if module.inputs.n_batches > 1:
        members = _membership(module, batches)
        ratios = (members @ data.counts + 5) / (members @ mean + 5)
        decoder.covariate_effects[1:] = ratios.log() / 2
        mean *= ratios[batches]
    some = slice(None, None, len(mean) // 2000 + 1)
    module.dispersion = moment_dispersion(data.counts[some].T, mean[some].T)
    decoder.loadings.zero_()
    if decoder.narrow is not None:
        slopes = (latent.T @ data.counts - latent.T @ mean) / (mean.sum(dim=0) + 20)
        decoder.loadings[: len(slopes)] = slopes.clamp(-1, 1) / 2
        decoder.narrow.weight[: len(slopes)] *= 0.1
        decoder.narrow.bias.zero_()


def _membership(module: DGANModule, batches: Tensor) -> Tensor:
    return torch.nn.functional.one_hot(batches, module.inputs.n_batches).T.float()
