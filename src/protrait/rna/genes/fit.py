"""Fits every gene to the trained VAE's factors, with no more freedom than its own counts support."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.engine.threads import map_threads
from protrait.rna.genes import evidence
from protrait.rna.genes.evidence import Batches, GeneBlock
from protrait.rna.genes.models import GeneModels
from protrait.rna.genes.regression import GeneRegression
from protrait.rna.negative_binomial import LogGammas, dispersion_likelihoods
from protrait.rna.totals import BLOCK_VALUES, gene_shares
from protrait.rna.vae.inputs import EncoderCells, GeneInputs
from protrait.rna.vae.network import N_FOLDS, VAE

# From almost Poisson to a gene that is seen in a few cells only.
_DISPERSIONS = torch.logspace(-2.25, 2.25, 10)
# A direction that moves log means by less only costs time.
_LEAST_EFFECT = 0.01
# The regressions take memory by the square of their directions.
_MOST_DIRECTIONS = 48


class GeneFit:
    """Fits the `baseline`, in which no gene has structure, at once, and adds structure to it on request."""

    def __init__(self, inputs: GeneInputs, cells: Chunk) -> None:
        self.inputs, self.depth = inputs, inputs.depth(cells)[None]
        self.counts = cells.counts.T.tocsr()
        self.counts.data /= float(inputs.reads_per_molecule)
        self.missing = None if cells.missing is None else cells.missing.T.tocsr()
        self.batches = Batches(cells.design, inputs.device)
        self.log_share = torch.from_numpy(gene_shares(cells)).to(inputs.device).log()
        self.log_gammas = self.log_share.new_zeros(len(self.log_share), len(_DISPERSIONS))

        self.baseline = GeneModels().to(inputs.device)
        self.baseline.log_shares = self.log_share[:, None].repeat(1, self.batches.count)
        self.by_batch = torch.zeros_like(self.log_share, dtype=torch.bool)
        self.likelihoods = torch.zeros_like(self.log_gammas)
        self._each_block(torch.ones_like(self.log_share, dtype=torch.bool), self._fit_flat)
        self.baseline.dispersion = _dispersions(self.likelihoods + self.log_gammas, self.baseline.structured)

    def with_structure(self, vae: VAE, data: EncoderCells) -> GeneModels:
        """Test each gene against its fold's factors, and regress those that pass on them."""
        model, likelihoods = copy.deepcopy(self.baseline), self.likelihoods.clone()
        model.batch_depths = self.batches.means(self.depth)[0]
        factors = vae.factors_by_fold(data)
        centre = factors[-1].mean(dim=0)
        basis = _factor_basis(vae.decoder.loadings, factors[-1] - centre)
        factors = (factors - centre) @ basis
        # A gene that the encoder never reads needs no fold to hide it.
        folds = torch.full_like(self.log_share, N_FOLDS, dtype=torch.long)
        for fold, genes in enumerate(vae.folds):
            folds[self.inputs.genes[genes]] = fold
        is_structured = self._test_structure(folds, factors)
        loadings = self.log_share.new_zeros(len(folds), len(basis))
        is_steady = torch.zeros_like(folds, dtype=torch.bool)

        def regress(regression: GeneRegression, genes: Tensor, block: GeneBlock) -> None:
            weights, log_shares, mean = regression.fit(block, self.log_share[genes], self.by_batch[genes])
            loadings[genes] = weights @ basis.T
            model.log_shares[genes] = log_shares - (loadings[genes] @ centre)[:, None]
            likelihoods[genes] = dispersion_likelihoods(block.counts, mean, _DISPERSIONS)

        def refit_steady(genes: Tensor, block: GeneBlock) -> None:
            steady = is_steady[genes] = evidence.ignores_depth(block)
            genes, block = genes[steady], block[steady]
            levels = model.log_shares[genes].exp() * model.batch_depths
            likelihoods[genes] = _flat_likelihoods(block, levels, block.exposure.sign())

        for fold in folds[is_structured].unique().tolist():
            self._each_block((folds == fold) & is_structured, partial(regress, GeneRegression(factors[fold])))
        self._each_block(~is_structured, refit_steady)
        model.structured, model.steady = is_structured.nonzero()[:, 0], is_steady.nonzero()[:, 0]
        model.folds, model.loadings = folds[model.structured], loadings[model.structured]
        model.dispersion = _dispersions(likelihoods + self.log_gammas, model.structured)
        return model

    def _fit_flat(self, genes: Tensor, block: GeneBlock) -> None:
        tally = LogGammas(self.counts[genes.cpu().numpy()])
        self.log_gammas[genes] = tally.over_poisson(_DISPERSIONS).to(genes.device)
        self.by_batch[genes] = evidence.differs_by_batch(block)
        expected = block.batches.sums(block.exposure) * self.log_share[genes, None].exp()
        offsets = block.batches.sums(block.counts).log1p() - expected.log1p()
        self.baseline.log_shares[genes] += self.by_batch[genes, None] * offsets
        levels = self.baseline.log_shares[genes].exp()
        self.likelihoods[genes] = _flat_likelihoods(block, levels, block.exposure)

    def _test_structure(self, folds: Tensor, factors: Tensor) -> Tensor:
        p_values = torch.ones_like(self.log_share)

        def test(directions: Tensor, genes: Tensor, block: GeneBlock) -> None:
            p_values[genes] = evidence.structure_p_values(block, directions)

        for fold in folds.unique().tolist():
            directions = evidence.directions_to_test(factors[fold], self.batches)
            self._each_block(folds == fold, partial(test, directions))
        # Genes without counts are no tests, and would only raise the bar for the others.
        tested = torch.from_numpy(self.counts.getnnz(axis=1) > 0).to(folds.device)
        return tested.masked_scatter(tested, evidence.discoveries(p_values[tested]))

    def _each_block(self, is_wanted: Tensor, job: Callable[[Tensor, GeneBlock], None]) -> None:
        """Hand the wanted genes to `job` on all threads, as dense blocks of bounded size."""
        inputs, wanted = self.inputs, is_wanted.nonzero()[:, 0]

        def run(genes: Tensor) -> None:
            rows = genes.cpu().numpy()
            exposure = self.depth if self.missing is None else self.depth * ~inputs.dense(self.missing[rows])
            job(genes, GeneBlock(inputs.dense(self.counts[rows]), exposure, self.batches))

        n_blocks = max(len(wanted) // max(BLOCK_VALUES // self.depth.numel(), 32), torch.get_num_threads())
        map_threads(run, [genes for genes in wanted.tensor_split(n_blocks) if len(genes)])


def _flat_likelihoods(block: GeneBlock, levels: Tensor, exposure: Tensor) -> Tensor:
    return dispersion_likelihoods(block.counts, block.batches.spread(levels) * exposure, _DISPERSIONS)


def _factor_basis(loadings: Tensor, factors: Tensor) -> Tensor:
    """Return the factors' useful directions, scaled so that the `loadings` are about standard normal."""
    variances, axes = torch.linalg.eigh(loadings @ loadings.T / loadings.shape[1])
    basis = axes * (variances.clamp(min=0) + 1e-5).sqrt()
    _, strengths, turn = torch.linalg.svd(factors @ basis, full_matrices=False)
    n_useful = (strengths > _LEAST_EFFECT * len(factors) ** 0.5).sum()
    return basis @ turn[: int(n_useful.clamp(1, _MOST_DIRECTIONS))].T


def _dispersions(likelihoods: Tensor, structured: Tensor) -> Tensor:
    """Return each gene's posterior geometric mean, under a prior on the grid that all genes share."""
    # Deep genes pin their dispersion far more closely than the steps at which it was tried.
    tried = _DISPERSIONS.log()
    grid = torch.linspace(tried[0], tried[-1], 3 * len(tried) - 2)
    curves = likelihoods @ likelihoods.new_tensor(CubicSpline(tried, torch.eye(len(tried)))(grid)).T
    support, prior = curves.softmax(dim=1), torch.ones_like(curves[0])
    for _ in range(20):
        prior = prior * ((support @ prior).reciprocal_() @ support) / len(support) + 0.01 / len(grid)
    dispersion = (support @ (prior * grid.to(prior)) / (support @ prior)).exp()
    # A gene without structure is taken as Poisson, and so as flat, unless it is clearly not.
    return dispersion * evidence.is_significant(likelihoods.amax(dim=1)).index_fill_(0, structured, True)
