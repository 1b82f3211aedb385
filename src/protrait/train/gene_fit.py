"""Fits every gene to the trained VAE's factors, with no more freedom than its own counts support."""

from collections.abc import Iterator

import torch
from torch import Tensor

from protrait.io.counts import Chunk
from protrait.nn.dgan import N_FOLDS, DGANModule
from protrait.nn.gene_inputs import EncoderCells
from protrait.nn.gene_models import GeneModels
from protrait.nn.negative_binomial import dispersion_likelihoods
from protrait.train.cell_sample import gene_shares
from protrait.train.gene_regression import GeneRegression
from protrait.train.gene_tests import (
    GeneBlock,
    batch_evidence,
    directions_to_test,
    ignores_depth,
    structure_evidence,
)

_BLOCK_VALUES = 2**20
_PSEUDOCOUNT = 5
_DISPERSIONS = torch.logspace(-2.25, 2.25, 10)
# A gene without structure is taken as Poisson unless overdispersion gains it this many nats.
_OVERDISPERSED_NATS = 2.7


@torch.no_grad()
def fit_genes(module: DGANModule, cells: Chunk) -> tuple[GeneModels, GeneModels]:
    """Return the gene models, and the baseline in which no gene has structure."""
    device, n_genes, data = module.device, cells.counts.shape[1], module.inputs(cells)
    log_share = torch.from_numpy(gene_shares(cells)).to(device).log()
    members = torch.nn.functional.one_hot(
        torch.as_tensor(cells.batches, device=device), module.inputs.n_batches
    )
    members = members.float()
    baseline, model = GeneModels().to(device), GeneModels().to(device)
    baseline.log_shares, model.log_shares = (log_share[:, None].repeat(1, members.shape[1]) for _ in range(2))
    flat_likelihoods, likelihoods = torch.zeros(2, n_genes, len(_DISPERSIONS), device=device)
    folds = _folds(module, n_genes)
    read = _GeneReader(module, cells, data.depth, members)
    structure, batch = torch.zeros(2, n_genes, device=device)
    is_steady = torch.zeros_like(structure, dtype=torch.bool)
    model.batch_depths = data.depth @ members / members.sum(dim=0).clamp(min=1)
    uses_factors = module.config.models_counts
    factors = module.factors(data) if uses_factors else data.depth.new_zeros(N_FOLDS + 1, len(data.depth), 1)
    centre, basis = _factor_basis(module, factors[-1]) if uses_factors else (factors[0, 0], factors[0, :1])
    loadings = log_share.new_zeros(n_genes, len(basis))

    for fold, own in enumerate(factors):
        genes_of_fold, own = (folds == fold).nonzero()[:, 0], (own - centre) @ basis
        directions = directions_to_test(own, members)
        for genes, block in read(genes_of_fold):
            structure[genes], batch[genes] = structure_evidence(block, directions), batch_evidence(block)
            baseline.log_shares[genes] += _batch_offsets(block, log_share[genes], batch[genes])
            mean = block.per_cell(baseline.log_shares[genes].exp()) * block.exposure
            flat_likelihoods[genes] = likelihoods[genes] = dispersion_likelihoods(
                block.counts, mean, _DISPERSIONS
            )
            steady = (structure[genes] == 0) & ignores_depth(block)
            is_steady[genes], block, genes = steady, block[steady], genes[steady]
            mean = (
                block.per_cell(baseline.log_shares[genes].exp() * model.batch_depths) * block.exposure.sign()
            )
            likelihoods[genes] = dispersion_likelihoods(block.counts, mean, _DISPERSIONS)
        model.log_shares[genes_of_fold] = baseline.log_shares[genes_of_fold]
        regression = GeneRegression(own)
        for genes, block in read(genes_of_fold[structure[genes_of_fold] > 0]):
            weights, log_shares, mean = regression.fit(
                block, log_share[genes], structure[genes], batch[genes]
            )
            loadings[genes] = weights @ basis.T
            model.log_shares[genes] = log_shares - (loadings[genes] @ centre)[:, None]
            likelihoods[genes] = dispersion_likelihoods(block.counts, mean, _DISPERSIONS)

    model.structured, model.steady = structure.nonzero()[:, 0], is_steady.nonzero()[:, 0]
    model.folds, model.loadings = folds[model.structured], loadings[model.structured]
    model.dispersion = _dispersions(likelihoods, structure > 0)
    baseline.dispersion = _dispersions(flat_likelihoods, structure > 1)
    return model, baseline


class _GeneReader:
    """Reads genes as dense blocks that fit the processor's cache."""

    def __init__(self, module: DGANModule, cells: Chunk, depth: Tensor, members: Tensor) -> None:
        self.inputs, self.depth, self.members = module.inputs, depth[None], members
        self.counts = cells.counts.T.tocsr()
        self.missing = None if cells.missing is None else cells.missing.T.tocsr()

    def __call__(self, genes: Tensor) -> Iterator[tuple[Tensor, GeneBlock]]:
        for part in genes.split(max(_BLOCK_VALUES // len(self.members), 32)) if len(genes) else ():
            rows = part.cpu().numpy()
            counts = self.inputs.dense(self.counts[rows]).div_(self.inputs.reads_per_molecule)
            exposure = (
                self.depth if self.missing is None else self.depth * ~self.inputs.dense(self.missing[rows])
            )
            yield part, GeneBlock(counts, exposure, self.members)


def _folds(module: DGANModule, n_genes: int) -> Tensor:
    """Return the fold that hides each gene; a gene that the encoder never reads needs none."""
    folds = torch.full((n_genes,), N_FOLDS, device=module.device)
    for fold, genes in enumerate(module.folds):
        folds[module.inputs.genes[genes]] = fold
    return folds


@torch.no_grad()
def embedding_axes(module: DGANModule, data: EncoderCells) -> Tensor:
    """Return the latent directions that move expression most, each scaled by the root of how much.

    The VAE spreads every dimension alike, so one that hardly matters would blur the neighbours.
    """
    latent = module.vae.encode(data.features, data.covariates)[0]
    factors = module.vae.decoder.factors(latent)
    centre, basis = _factor_basis(module, factors)
    effects = torch.linalg.pinv(latent - latent.mean(dim=0)) @ ((factors - centre) @ basis)
    squares, axes = torch.linalg.eigh(effects @ effects.T)
    return (axes * (squares / squares[-1].clamp(min=1e-20)).clamp(min=1e-8) ** 0.25).flip(1)


def _factor_basis(module: DGANModule, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the factors' centre, and a basis in which the VAE's own loadings are about standard normal."""
    totals = module.inputs.shares[module.inputs.genes] * module.inputs.typical_depth * len(factors)
    weights = totals.clamp(max=100) / totals.clamp(max=100).sum()
    loadings = module.vae.decoder.loadings
    variances, axes = torch.linalg.eigh((loadings * weights) @ loadings.T)
    basis, centre = axes * (variances.clamp(min=0) + 1e-5).sqrt(), factors.mean(dim=0)
    _, strengths, turn = torch.linalg.svd((factors - centre) @ basis, full_matrices=False)
    # A direction that moves log means by under a hundredth is not worth fitting.
    n_useful = int((strengths > 0.01 * len(factors) ** 0.5).sum())
    return centre, basis @ turn[: min(max(n_useful, 1), 48)].T


def _batch_offsets(block: GeneBlock, log_share: Tensor, evidence: Tensor) -> Tensor:
    expected = block.per_batch(block.exposure) * log_share.exp()[:, None]
    return (
        evidence[:, None] * ((block.per_batch(block.counts) + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)).log()
    )


def _dispersions(likelihoods: Tensor, is_structured: Tensor) -> Tensor:
    """Return each gene's posterior geometric mean, under a prior on the grid that all genes share."""
    prior = torch.ones_like(likelihoods[0])
    for _ in range(20):
        posterior = (likelihoods + prior.log()).softmax(dim=1)
        prior = posterior.mean(dim=0) + 1e-3
    dispersion = (posterior @ _DISPERSIONS.to(prior).log()).exp()
    return dispersion * (is_structured | (likelihoods.amax(dim=1) > _OVERDISPERSED_NATS))
