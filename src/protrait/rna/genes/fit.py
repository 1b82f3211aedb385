"""Fits every gene to the trained VAE's factors, with no more freedom than its own counts support."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.engine.threads import map_threads
from protrait.rna.cell_sample import gene_shares
from protrait.rna.genes.evidence import (
    Batches,
    GeneBlock,
    batch_evidence,
    directions_to_test,
    ignores_depth,
    structure_evidence,
    structure_p_values,
)
from protrait.rna.genes.models import GeneModels
from protrait.rna.genes.regression import GeneRegression
from protrait.rna.module import N_FOLDS, DGANModule
from protrait.rna.negative_binomial import LogGammas, dispersion_likelihoods
from protrait.rna.vae.axes import factor_basis

_BLOCK_VALUES = 2**19
_PSEUDOCOUNT = 5
# A gene seen in fewer cells has hardly a chance to pass a test, so it does not count as one.
_TESTABLE_CELLS = 5
_DISPERSIONS = torch.logspace(-2.25, 2.25, 10)
# A gene without structure is taken as Poisson unless overdispersion gains it this many nats.
_OVERDISPERSED_NATS = 2.7


@torch.no_grad()
def fit_genes(module: DGANModule, cells: Chunk) -> tuple[GeneModels, GeneModels]:
    """Return the gene models, and the baseline in which no gene has structure."""
    fit = _GeneFit(module, cells)
    if not module.config.models_counts:
        return GeneModels().to(module.device), fit.baseline
    return fit.with_structure(module.factors(module.inputs(cells))), fit.baseline


class _GeneFit:
    """Fits the baseline at once, and adds structure to it on request."""

    def __init__(self, module: DGANModule, cells: Chunk) -> None:
        self.module, self.depth = module, module.inputs.depth(cells)[None]
        self.counts = cells.counts.T.tocsr()
        self.counts.data /= float(module.inputs.reads_per_molecule)
        self.missing = None if cells.missing is None else cells.missing.T.tocsr()
        self.batches = Batches(
            torch.as_tensor(cells.design.batches, device=module.device), module.inputs.n_batches
        )
        self.log_share = torch.from_numpy(gene_shares(cells)).to(module.device).log()
        self.log_gammas = self.log_share.new_zeros(len(self.log_share), len(_DISPERSIONS))

        self.baseline = GeneModels().to(module.device)
        self.baseline.log_shares = self.log_share[:, None].repeat(1, self.batches.count)
        self.batch_evidence = torch.zeros_like(self.log_share)
        self.likelihoods = torch.zeros_like(self.log_gammas)
        self._each_block(torch.ones_like(self.log_share, dtype=torch.bool), self._fit_flat)
        self.baseline.dispersion = _dispersions(self.likelihoods + self.log_gammas, self.baseline.structured)

    def with_structure(self, factors: Tensor) -> GeneModels:
        """Test each gene against its fold's factors, and regress those that pass on them."""
        model, likelihoods = copy.deepcopy(self.baseline), self.likelihoods.clone()
        model.batch_depths = self.batches.means(self.depth)[0]
        centre, basis = factor_basis(self.module, factors[-1])
        folds, factors = _folds(self.module, len(self.log_share)), (factors - centre) @ basis
        structure = self._structure(folds, factors)
        loadings = self.log_share.new_zeros(len(folds), len(basis))
        is_steady = torch.zeros_like(folds, dtype=torch.bool)

        def regress(regression: GeneRegression, genes: Tensor, block: GeneBlock) -> None:
            evidence = structure[genes], self.batch_evidence[genes]
            weights, log_shares, mean = regression.fit(block, self.log_share[genes], *evidence)
            loadings[genes] = weights @ basis.T
            model.log_shares[genes] = log_shares - (loadings[genes] @ centre)[:, None]
            likelihoods[genes] = dispersion_likelihoods(block.counts, mean, _DISPERSIONS)

        def refit_steady(genes: Tensor, block: GeneBlock) -> None:
            steady = is_steady[genes] = ignores_depth(block)
            genes, block = genes[steady], block[steady]
            levels = model.log_shares[genes].exp() * model.batch_depths
            likelihoods[genes] = _flat_likelihoods(block, levels, block.exposure.sign())

        for fold in folds[structure > 0].unique().tolist():
            self._each_block(
                (folds == fold) & (structure > 0), partial(regress, GeneRegression(factors[fold]))
            )
        self._each_block(structure == 0, refit_steady)
        model.structured, model.steady = structure.nonzero()[:, 0], is_steady.nonzero()[:, 0]
        model.folds, model.loadings = folds[model.structured], loadings[model.structured]
        model.dispersion = _dispersions(likelihoods + self.log_gammas, model.structured)
        return model

    def _fit_flat(self, genes: Tensor, block: GeneBlock) -> None:
        tally = LogGammas(self.counts[genes.cpu().numpy()])
        self.log_gammas[genes] = tally.over_poisson(_DISPERSIONS).to(genes.device)
        evidence = self.batch_evidence[genes] = batch_evidence(block)
        self.baseline.log_shares[genes] += _batch_offsets(block, self.log_share[genes], evidence)
        levels = self.baseline.log_shares[genes].exp()
        self.likelihoods[genes] = _flat_likelihoods(block, levels, block.exposure)

    def _structure(self, folds: Tensor, factors: Tensor) -> Tensor:
        p_values = torch.ones_like(self.log_share)

        def test(directions: Tensor, genes: Tensor, block: GeneBlock) -> None:
            p_values[genes] = structure_p_values(block, directions)

        for fold in folds.unique().tolist():
            self._each_block(folds == fold, partial(test, directions_to_test(factors[fold], self.batches)))
        return structure_evidence(p_values, int((self.counts.getnnz(axis=1) >= _TESTABLE_CELLS).sum()))

    def _each_block(self, is_wanted: Tensor, job: Callable[[Tensor, GeneBlock], None]) -> None:
        """Hand the wanted genes to `job` on all threads, as dense blocks that fit the processor's cache."""
        inputs, wanted = self.module.inputs, is_wanted.nonzero()[:, 0]

        def run(genes: Tensor) -> None:
            rows = genes.cpu().numpy()
            exposure = self.depth if self.missing is None else self.depth * ~inputs.dense(self.missing[rows])
            job(genes, GeneBlock(inputs.dense(self.counts[rows]), exposure, self.batches))

        n_blocks = max(len(wanted) // max(_BLOCK_VALUES // self.depth.numel(), 32), torch.get_num_threads())
        map_threads(run, [genes for genes in wanted.tensor_split(n_blocks) if len(genes)])


def _flat_likelihoods(block: GeneBlock, levels: Tensor, exposure: Tensor) -> Tensor:
    return dispersion_likelihoods(block.counts, block.batches.spread(levels) * exposure, _DISPERSIONS)


def _folds(module: DGANModule, n_genes: int) -> Tensor:
    """Return the fold that hides each gene; a gene that the encoder never reads needs none."""
    folds = torch.full((n_genes,), N_FOLDS, device=module.device)
    for fold, genes in enumerate(module.folds):
        folds[module.inputs.genes[genes]] = fold
    return folds


def _batch_offsets(block: GeneBlock, log_share: Tensor, evidence: Tensor) -> Tensor:
    expected = block.batches.sums(block.exposure) * log_share.exp()[:, None]
    return (
        evidence[:, None]
        * ((block.batches.sums(block.counts) + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)).log()
    )


def _dispersions(likelihoods: Tensor, structured: Tensor) -> Tensor:
    """Return each gene's posterior geometric mean, under a prior on the grid that all genes share."""
    # Deep genes pin their dispersion far more closely than the steps at which it was tried.
    tried = _DISPERSIONS.log()
    grid = torch.linspace(tried[0], tried[-1], 3 * len(tried) - 2)
    curves = likelihoods @ likelihoods.new_tensor(CubicSpline(tried, torch.eye(len(tried)))(grid)).T
    evidence, prior = curves.softmax(dim=1), torch.ones_like(curves[0])
    for _ in range(20):
        prior = prior * ((evidence @ prior).reciprocal_() @ evidence) / len(evidence) + 0.01 / len(grid)
    dispersion = (evidence @ (prior * grid.to(prior)) / (evidence @ prior)).exp()
    return dispersion * (likelihoods.amax(dim=1) > _OVERDISPERSED_NATS).index_fill_(0, structured, True)
