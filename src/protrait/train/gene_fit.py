"""Fits every gene to the trained VAE's factors, with no more freedom than its own counts support."""

from collections.abc import Iterator

import torch
from torch import Tensor

from protrait.io.counts import Chunk
from protrait.nn.dgan import N_FOLDS, DGANModule
from protrait.nn.gene_models import GeneModels
from protrait.nn.negative_binomial import dispersion_likelihoods, moment_dispersion
from protrait.train.cell_sample import gene_shares
from protrait.train.gene_tests import (
    GeneBlock,
    batch_evidence,
    directions_to_test,
    ignores_depth,
    structure_evidence,
)

_BLOCK_VALUES = 2**20
_NEWTON_STEPS = 6
# A marker looks wildly dispersed until it is fitted, and would never be if that muted its counts.
_MAX_WORKING_DISPERSION = 0.5

# No step raises a log mean by more than this.
_MAX_STEP = 3.0
# Each gene's prior variances start here, and the start weighs as much as this many coefficients.
_BATCH_VARIANCE, _PRIOR_WEIGHT = 0.003, 2.0
_PSEUDOCOUNT = 5
_DISPERSIONS = torch.logspace(-2.25, 2.25, 10)
# A gene without structure is taken as Poisson unless overdispersion gains it this many nats.
_OVERDISPERSED_NATS = 2.7


class _Regression:
    """Negative binomial regression of many genes on one set of factors, by Newton's method.

    Coefficients have Gaussian priors whose variances follow each gene's evidence (MacKay's update).
    """

    def __init__(self, factors: Tensor) -> None:
        self.design = torch.cat([factors, torch.ones_like(factors[:, :1])], dim=1)
        size = self.design.shape[1]
        first, second = torch.triu_indices(size, size, device=factors.device)
        self.products = self.design[:, first] * self.design[:, second]
        self.places = first.new_zeros(size, size)
        self.places[first, second] = self.places[second, first] = torch.arange(
            len(first), device=first.device
        )

    def fit(
        self, block: GeneBlock, log_share: Tensor, structure: Tensor, batch: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the loadings, the log shares by batch, and the fitted means."""
        weights = block.counts.new_zeros(len(log_share), self.design.shape[1])
        offsets = block.counts.new_zeros(len(log_share), block.members.shape[1])
        variance, batch_variance = torch.ones_like(structure), torch.full_like(structure, _BATCH_VARIANCE)
        logits = log_share[:, None].expand_as(block.counts).clone()
        for step in range(_NEWTON_STEPS):
            mean = logits.clamp(max=0).exp_().mul_(block.exposure)
            if step % 2 == 0:
                dispersion = moment_dispersion(block.counts, mean, dim=1)[:, None].clamp(
                    max=_MAX_WORKING_DISPERSION
                )
            precision = (1 / (variance * structure**4 + 1e-8))[:, None].repeat(1, weights.shape[1])
            precision[:, -1] = 0.01
            batch_precision = (1 / (batch_variance * batch**4 + 1e-8))[:, None]
            move, shift, spread, batch_spread = self._newton(
                block, mean, dispersion, weights, offsets, precision, batch_precision
            )
            change = (move @ self.design.T).add_(block.per_cell(shift))
            length = (_MAX_STEP / change.amax(dim=1, keepdim=True).clamp(min=_MAX_STEP)).nan_to_num_(0)
            weights.addcmul_(move, length), offsets.addcmul_(shift, length), logits.addcmul_(change, length)
            variance = _evidence_update(weights[:, :-1], (precision * spread)[:, :-1], 1.0)
            batch_variance = _evidence_update(offsets, batch_precision * batch_spread, _BATCH_VARIANCE)
        log_shares = offsets + (log_share + weights[:, -1])[:, None]
        return weights[:, :-1], log_shares, logits.clamp_(max=0).exp_().mul_(block.exposure)

    def _newton(
        self,
        block: GeneBlock,
        mean: Tensor,
        dispersion: Tensor,
        weights: Tensor,
        offsets: Tensor,
        precision: Tensor,
        batch_precision: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the steps of the weights and the batch offsets, and the posterior variances of both."""
        damping = (mean * dispersion).add_(1).reciprocal_()
        residuals = (block.counts - mean).mul_(damping)
        curvature = (block.counts * dispersion).add_(1).mul_(mean).mul_(damping.square_())
        gradient = residuals @ self.design - precision * weights
        hessian = (curvature @ self.products)[:, self.places]
        # The batches' block of the Hessian is diagonal, so they are eliminated, however many there are.
        batch_gradient = block.per_batch(residuals) - batch_precision * offsets
        batch_spread = 1 / (block.per_batch(curvature) + batch_precision)
        if offsets.shape[1] == 1:
            crossed = hessian[:, -1:]
        else:
            crossed = torch.stack(
                [curvature[:, rows] @ self.design[rows] for rows in block.members.T.bool()], dim=1
            )
        coupling = crossed * batch_spread[:, :, None]
        hessian = hessian - coupling.mT @ crossed
        # The relative term keeps rounding from making a deep gene's Hessian indefinite.
        hessian.diagonal(dim1=1, dim2=2).add_(precision + 1e-5 * hessian.diagonal(dim1=1, dim2=2).abs())
        covariance = torch.linalg.inv_ex(hessian).inverse.nan_to_num_(0, 0, 0)
        move = (covariance @ (gradient - (coupling * batch_gradient[:, :, None]).sum(dim=1))[:, :, None])[
            :, :, 0
        ]
        shift = batch_spread * batch_gradient - (coupling @ move[:, :, None])[:, :, 0]
        batch_spread = batch_spread + (coupling @ covariance * coupling).sum(dim=2)
        return move, shift, covariance.diagonal(dim1=1, dim2=2), batch_spread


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
        regression = _Regression(own)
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


def _evidence_update(coefficients: Tensor, shrinkage: Tensor, start: float) -> Tensor:
    n_determined = (1 - shrinkage).clamp(0, 1).sum(dim=1)
    return (coefficients.square().sum(dim=1) + _PRIOR_WEIGHT * start) / (n_determined + _PRIOR_WEIGHT)


def _dispersions(likelihoods: Tensor, is_structured: Tensor) -> Tensor:
    """Return each gene's posterior geometric mean, under a prior on the grid that all genes share."""
    prior = torch.ones_like(likelihoods[0])
    for _ in range(20):
        posterior = (likelihoods + prior.log()).softmax(dim=1)
        prior = posterior.mean(dim=0) + 1e-3
    dispersion = (posterior @ _DISPERSIONS.to(prior).log()).exp()
    return dispersion * (is_structured | (likelihoods.amax(dim=1) > _OVERDISPERSED_NATS))
