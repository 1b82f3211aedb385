"""Tests whether a gene differs among cells or batches by more than depth explains. Genes are rows."""

from dataclasses import dataclass

import torch
from scipy import special
from torch import Tensor

from protrait.rna.negative_binomial import moment_dispersion

# A gene's effects fade in below this p-value, and are free from a tenth of it.
_FLAT_ABOVE = 0.02
_FALSE_DISCOVERY_RATE = 0.05
_TESTED_RANKS = (2, 4, 8, 16, 32)
# The nested tests overlap, so they count as fewer.
_EFFECTIVE_TESTS = 2
# A false batch offset correlates with every true one, so batches need stronger evidence.
_BATCH_CAUTION = 20
_STEADY_NATS = 2.0
# Up to here, a product with a one-hot matrix is quicker than a scatter.
_FEW_BATCHES = 32


class Batches:
    """Sums the columns of cells by batch, and spreads batches' values back over their cells."""

    def __init__(self, codes: Tensor, n_batches: int) -> None:
        self.codes, self.count = codes, n_batches
        self.sizes = codes.bincount(minlength=n_batches)
        self.cells = codes.argsort(stable=True).split(self.sizes.tolist())
        is_few = n_batches <= _FEW_BATCHES
        self._members = torch.nn.functional.one_hot(codes, n_batches).float() if is_few else None

    def sums(self, values: Tensor) -> Tensor:
        """Turn rows x cells into rows x batches."""
        if self._members is not None:
            return values @ self._members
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
    suspects = (p_values < _FLAT_ABOVE).nonzero()[:, 0]
    rest = block[suspects]
    p_values[suspects] = p_values[suspects].maximum(_score_test(rest, rest.exposure.sign(), directions))
    return p_values


def structure_evidence(p_values: Tensor, n_tested: int) -> Tensor:
    """Return 0 for genes with no sign of structure, 1 for clear ones, or a value between.

    Where few genes have any, the bar rises (Benjamini and Hochberg), or most that pass would be noise.
    """
    bars = torch.arange(1, len(p_values) + 1).to(p_values) * (_FALSE_DISCOVERY_RATE / max(n_tested, 1))
    passed = bars * (p_values.sort().values <= bars)
    return _fade(p_values, float(passed.max().clamp(min=bars[0]).clamp(max=_FLAT_ABOVE)))


def batch_evidence(block: GeneBlock) -> Tensor:
    """Return the evidence for differences among batches, from Pearson's statistic under overdispersion."""
    exposures = block.batches.sums(block.exposure)
    if exposures.shape[1] == 1:
        return torch.zeros_like(block.counts[:, 0])
    shares = block.counts.sum(dim=1, keepdim=True) / exposures.sum(dim=1, keepdim=True).clamp(min=1e-9)
    within = block.batch_means(block.exposure)
    inflation = (block.counts - within).square_().sum(dim=1) / within.sum(dim=1).clamp(min=1e-9)
    expected = shares * exposures
    statistic = ((block.batches.sums(block.counts) - expected).square() / expected.clamp(min=0.5)).sum(dim=1)
    freedom = ((exposures > 0).sum(dim=1) - 1).clamp(min=1)
    return _fade(_BATCH_CAUTION * _chi_square_tail(statistic / inflation.clamp(min=1), freedom))


def ignores_depth(block: GeneBlock) -> Tensor:
    """Return whether a gene's counts are clearly better explained by a constant than by depth."""
    following, constant = block.batch_means(block.exposure), block.batch_means(block.exposure.sign())
    log_ratios = ((constant + 1e-20) / (following + 1e-20)).log_()
    inflation = (block.counts - constant).square_().sum(dim=1) / constant.sum(dim=1).clamp(min=1e-9)
    return log_ratios.mul_(block.counts).sum(dim=1) > _STEADY_NATS * inflation.clamp(min=1)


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
    ranks = torch.tensor(_TESTED_RANKS, device=scores.device).clamp(max=directions.shape[1])
    return _EFFECTIVE_TESTS * _chi_square_tail(statistics[:, ranks - 1], ranks).amin(dim=1)


def _chi_square_tail(statistic: Tensor, freedom: Tensor) -> Tensor:
    return torch.from_numpy(special.chdtrc(freedom.cpu().numpy(), statistic.cpu().numpy())).to(statistic)


def _fade(p_values: Tensor, flat_above: float = _FLAT_ABOVE) -> Tensor:
    return (flat_above / p_values).log10().clamp(0, 1)
