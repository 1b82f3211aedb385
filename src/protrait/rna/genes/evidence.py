"""Tests whether a gene differs among cells or batches by more than depth explains. Genes are rows."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from protrait.data.design import Design
from protrait.rna.negative_binomial import moment_dispersion

# A null gene that passes correlates strongly with real ones, so this is stricter than the customary 5%.
_SIGNIFICANCE = 0.02
# A false batch offset correlates with every true one, so batches need stronger evidence.
_BATCH_SIGNIFICANCE = 3e-4


class Batches:
    """Sums the columns of cells by batch, and spreads batches' values back over their cells."""

    def __init__(self, design: Design, device: torch.device) -> None:
        self.codes, self.count = torch.as_tensor(design.batches, device=device), design.n_batches
        self.sizes = self.codes.bincount(minlength=self.count)
        self.cells = self.codes.argsort(stable=True).split(self.sizes.tolist())

    def sums(self, values: Tensor) -> Tensor:
        """Turn rows x cells into rows x batches."""
        if self.count == 1:
            return values.sum(dim=1, keepdim=True)
        return values.new_zeros(len(values), self.count).index_add_(1, self.codes, values)

    def means(self, values: Tensor) -> Tensor:
        """Do as `sums`, for means."""
        return self.sums(values) / self.sizes.clamp(min=1)

    def spread(self, values: Tensor) -> Tensor:
        """Turn rows x batches into what broadcasts to rows x cells."""
        return values if self.count == 1 else values.gather(1, self.codes.expand(len(values), -1))


@dataclass(frozen=True)
class GeneBlock:
    """Dense genes x cells. `exposure` is each cell's depth, or 0 where an entry is missing."""

    counts: Tensor
    exposure: Tensor
    batches: Batches

    def __getitem__(self, genes: Tensor) -> "GeneBlock":
        is_shared = self.exposure.shape != self.counts.shape
        return GeneBlock(
            self.counts[genes], self.exposure if is_shared else self.exposure[genes], self.batches
        )

    def batch_means(self, exposure: Tensor) -> Tensor:
        """Return the means under which counts follow `exposure` within each batch."""
        rates = self.batches.sums(self.counts) / self.batches.sums(exposure).clamp(min=1e-9)
        return exposure * self.batches.spread(rates)


def directions_to_test(factors: Tensor, batches: Batches) -> Tensor:
    """Return an orthonormal basis of the factors' variation within batches, the strongest first."""
    centred = factors - batches.spread(batches.means(factors.T)).T
    basis, strengths, _ = torch.linalg.svd(centred, full_matrices=False)
    return basis[:, strengths > 1e-4 * strengths[0]]


def structure_p_values(block: GeneBlock, directions: Tensor) -> Tensor:
    """Test whether each gene follows the factors.

    A gene must contradict two nulls: that its counts follow depth, and that they ignore it, as a
    shuffled gene's do. Cell types differ in depth, so either alone mistakes the other for structure.
    """
    p_values = _score_test(block, block.exposure, directions)
    suspects = (p_values < _SIGNIFICANCE).nonzero()[:, 0]
    rest = block[suspects]
    p_values[suspects] = p_values[suspects].maximum(_score_test(rest, rest.exposure.sign(), directions))
    return p_values


def discoveries(p_values: Tensor) -> Tensor:
    """Return which genes pass, with the significance level as the false discovery rate."""
    adjusted = stats.false_discovery_control(p_values.nan_to_num(1).clamp(max=1).cpu().numpy())
    return torch.from_numpy(adjusted < _SIGNIFICANCE).to(p_values.device)


def differs_by_batch(block: GeneBlock) -> Tensor:
    """Return whether each gene differs among batches, by Pearson's statistic under overdispersion."""
    exposures = block.batches.sums(block.exposure)
    if exposures.shape[1] == 1:
        return torch.zeros_like(block.counts[:, 0], dtype=torch.bool)
    shares = block.counts.sum(dim=1, keepdim=True) / exposures.sum(dim=1, keepdim=True).clamp(min=1e-9)
    within = block.batch_means(block.exposure)
    inflation = (block.counts - within).square_().sum(dim=1) / within.sum(dim=1).clamp(min=1e-9)
    expected = shares * exposures
    statistic = ((block.batches.sums(block.counts) - expected).square() / expected.clamp(min=0.5)).sum(dim=1)
    freedom = ((exposures > 0).sum(dim=1) - 1).clamp(min=1)
    return _chi_square_tail(statistic / inflation.clamp(min=1), freedom) < _BATCH_SIGNIFICANCE


def ignores_depth(block: GeneBlock) -> Tensor:
    """Return whether a gene's counts are clearly better explained by a constant than by depth."""
    following, constant = block.batch_means(block.exposure), block.batch_means(block.exposure.sign())
    log_ratios = ((constant + 1e-20) / (following + 1e-20)).log_()
    inflation = (block.counts - constant).square_().sum(dim=1) / constant.sum(dim=1).clamp(min=1e-9)
    return is_significant(log_ratios.mul_(block.counts).sum(dim=1) / inflation.clamp(min=1))


def is_significant(log_likelihood_ratios: Tensor) -> Tensor:
    """Return which gains justify one more parameter (Wilks)."""
    return 2 * log_likelihood_ratios > special.chdtri(1, _SIGNIFICANCE)


def _score_test(block: GeneBlock, exposure: Tensor, directions: Tensor) -> Tensor:
    if not directions.shape[1]:
        return torch.ones_like(block.counts[:, 0])
    mean = block.batch_means(exposure)
    weight = (mean * moment_dispersion(block.counts, mean)[:, None]).add_(1).reciprocal_()
    residuals, variance = (block.counts - mean).mul_(weight), mean.mul_(weight)
    scores, squares = residuals @ directions, residuals.square_()
    inflation = (squares.sum(dim=1) / variance.sum(dim=1).clamp(min=1e-9)).clamp(min=1)
    # Half the variance is the model's and half is observed, so that one outlying count proves nothing.
    variance = squares.addcmul_(variance, inflation[:, None]) @ directions.square() / 2
    statistics = (scores.square() / variance.clamp(min=1e-20)).cumsum(dim=1)
    # A gene may follow few directions or many, so this is the harmonic mean p of all, half, a quarter...
    ranks = directions.shape[1] >> np.arange(directions.shape[1].bit_length())
    return 1 / _chi_square_tail(statistics[:, ranks - 1], torch.from_numpy(ranks)).reciprocal().mean(dim=1)


def _chi_square_tail(statistic: Tensor, freedom: Tensor) -> Tensor:
    return torch.from_numpy(special.chdtrc(freedom.cpu().numpy(), statistic.cpu().numpy())).to(statistic)
