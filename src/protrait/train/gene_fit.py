"""Fits every gene to the trained VAE's factors, with no more freedom than its own counts support."""

import copy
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
    Batches,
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
    data = module.inputs(cells)
    fit = _GeneFit(module, cells, data.depth)
    if not module.config.models_counts:
        return GeneModels().to(module.device), fit.baseline
    return fit.with_structure(module.factors(data)), fit.baseline


class _GeneFit:
    """Fits the baseline at once, and adds structure to it on request."""

    def __init__(self, module: DGANModule, cells: Chunk, depth: Tensor) -> None:
        self.module, self.depth = module, depth[None]
        self.counts = cells.counts.T.tocsr()
        self.missing = None if cells.missing is None else cells.missing.T.tocsr()
        self.batches = Batches(torch.as_tensor(cells.batches, device=module.device), module.inputs.n_batches)
        self.log_share = torch.from_numpy(gene_shares(cells)).to(module.device).log()

        self.baseline = GeneModels().to(module.device)
        self.baseline.log_shares = self.log_share[:, None].repeat(1, self.batches.count)
        self.batch_evidence = torch.zeros_like(self.log_share)
        self.likelihoods = self.log_share.new_zeros(len(self.log_share), len(_DISPERSIONS))
        for genes, block in self._blocks(torch.ones_like(self.log_share, dtype=torch.bool)):
            evidence = self.batch_evidence[genes] = batch_evidence(block)
            self.baseline.log_shares[genes] += _batch_offsets(block, self.log_share[genes], evidence)
            self.likelihoods[genes] = _flat_likelihoods(
                block, self.baseline.log_shares[genes].exp(), block.exposure
            )
        self.baseline.dispersion = _dispersions(self.likelihoods, self.baseline.structured)

    def with_structure(self, factors: Tensor) -> GeneModels:
        """Test each gene against its fold's factors, and regress those that pass on them."""
        model, likelihoods = copy.deepcopy(self.baseline), self.likelihoods.clone()
        folds, (centre, basis) = (
            _folds(self.module, len(self.log_share)),
            _factor_basis(self.module, factors[-1]),
        )
        structure, is_steady = torch.zeros_like(self.log_share), torch.zeros_like(folds, dtype=torch.bool)
        loadings = self.log_share.new_zeros(len(folds), len(basis))
        for fold, own in enumerate((factors - centre) @ basis):
            directions, regression = directions_to_test(own, self.batches), GeneRegression(own)
            for genes, block in self._blocks(folds == fold):
                structure[genes] = structure_evidence(block, directions)
                is_steady[genes] = (structure[genes] == 0) & ignores_depth(block)
            for genes, block in self._blocks((folds == fold) & (structure > 0)):
                evidence = structure[genes], self.batch_evidence[genes]
                weights, log_shares, mean = regression.fit(block, self.log_share[genes], *evidence)
                loadings[genes] = weights @ basis.T
                model.log_shares[genes] = log_shares - (loadings[genes] @ centre)[:, None]
                likelihoods[genes] = dispersion_likelihoods(block.counts, mean, _DISPERSIONS)
        model.batch_depths = self.batches.means(self.depth)[0]
        for genes, block in self._blocks(is_steady):
            levels = model.log_shares[genes].exp() * model.batch_depths
            likelihoods[genes] = _flat_likelihoods(block, levels, block.exposure.sign())
        model.structured, model.steady = structure.nonzero()[:, 0], is_steady.nonzero()[:, 0]
        model.folds, model.loadings = folds[model.structured], loadings[model.structured]
        model.dispersion = _dispersions(likelihoods, model.structured)
        return model

    def _blocks(self, is_wanted: Tensor) -> Iterator[tuple[Tensor, GeneBlock]]:
        """Read genes as dense blocks that fit the processor's cache."""
        inputs, wanted = self.module.inputs, is_wanted.nonzero()[:, 0]
        for genes in wanted.split(max(_BLOCK_VALUES // self.depth.numel(), 32)) if len(wanted) else ():
            rows = genes.cpu().numpy()
            counts = inputs.dense(self.counts[rows]).div_(inputs.reads_per_molecule)
            exposure = self.depth if self.missing is None else self.depth * ~inputs.dense(self.missing[rows])
            yield genes, GeneBlock(counts, exposure, self.batches)


def _flat_likelihoods(block: GeneBlock, levels: Tensor, exposure: Tensor) -> Tensor:
    return dispersion_likelihoods(block.counts, block.batches.spread(levels) * exposure, _DISPERSIONS)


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
    expected = block.batches.sums(block.exposure) * log_share.exp()[:, None]
    return (
        evidence[:, None]
        * ((block.batches.sums(block.counts) + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)).log()
    )


def _dispersions(likelihoods: Tensor, structured: Tensor) -> Tensor:
    """Return each gene's posterior geometric mean, under a prior on the grid that all genes share."""
    prior = torch.ones_like(likelihoods[0])
    for _ in range(20):
        posterior = (likelihoods + prior.log()).softmax(dim=1)
        prior = posterior.mean(dim=0) + 1e-3
    dispersion = (posterior @ _DISPERSIONS.to(prior).log()).exp()
    return dispersion * (likelihoods.amax(dim=1) > _OVERDISPERSED_NATS).index_fill_(0, structured, True)
