"""The negative binomial, with variance `mean + dispersion * mean**2`."""

from typing import Any

import torch
from torch import Tensor


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, counts: Tensor, totals: Tensor) -> Tensor:
        odds = logits.clamp(max=30).exp_()
        normaliser = odds + 1
        ctx.save_for_backward(odds.div_(normaliser).mul_(totals).sub_(counts))
        return totals.flatten() @ normaliser.log_().flatten() - counts.flatten() @ logits.flatten()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return ctx.saved_tensors[0] * upstream, None, None


def summed_loss(logits: Tensor, counts: Tensor, dispersion: Tensor, observed: Tensor | None = None) -> Tensor:
    """Return minus the log likelihood, up to terms free of `logits = log(mean * dispersion)`.

    Those terms hold every log-gamma, so a training step needs none. Counts are 0 where not `observed`.
    """
    totals = counts + 1 / dispersion
    with torch.autocast(logits.device.type, enabled=False):
        return _Loss.apply(logits, counts, totals if observed is None else totals * observed)


class LogGammas:
    """The terms that :func:`summed_loss` leaves out, from a tally of each gene's counts."""

    def __init__(self, counts: Tensor) -> None:
        cells, genes = counts.nonzero(as_tuple=True)
        keys = counts[cells, genes].round().long() * counts.shape[1] + genes
        keys, self.tally = keys.unique(return_counts=True)
        self.values, self.genes = (keys // counts.shape[1]).double(), keys % counts.shape[1]

    def __call__(self, dispersion: Tensor) -> float:
        """Return their sum."""
        sizes = 1 / dispersion.cpu().double()[self.genes]
        terms = sizes.lgamma() + (self.values + 1).lgamma() - (self.values + sizes).lgamma()
        return float((terms * self.tally).sum())


def moment_dispersion(counts: Tensor, mean: Tensor, *, dim: int) -> Tensor:
    """Estimate each gene's dispersion from its residuals over the cells along `dim`."""
    weight = (1 + mean / 2).square_().reciprocal_()
    excess = ((counts - mean).square_().sub_(counts) * weight).sum(dim)
    # A tenth of a cell's worth of prior keeps genes without counts finite.
    return ((excess + 0.01) / ((mean.square() * weight).sum(dim) + 0.1)).clamp(0.01, 10)


def dispersion_likelihoods(counts: Tensor, mean: Tensor, dispersions: Tensor) -> Tensor:
    """Return each row's log likelihood under each dispersion, less its Poisson log likelihood."""
    entries = counts.flatten().nonzero()[:, 0]
    seen, expected = counts.take(entries), mean.take(entries)
    values, which = seen.unique(return_inverse=True)
    values, sizes = values.double()[:, None], 1 / dispersions.to(values.device).double()
    gammas = ((values + sizes).lgamma() - sizes.lgamma() - values * sizes.log()).float()
    terms = torch.outer(expected, dispersions.to(mean)).log1p_()
    terms = gammas.index_select(0, which).addcmul_(terms, seen[:, None], value=-1)
    at_counts = torch.segment_reduce(terms, "sum", lengths=counts.count_nonzero(dim=1), unsafe=True)
    everywhere = [(mean * each).log1p_().sum(dim=1) / each for each in dispersions.tolist()]
    return at_counts + mean.sum(dim=1, keepdim=True) - torch.stack(everywhere, dim=1)


def surprise(counts: Tensor, mean: Tensor, dispersion: Tensor) -> Tensor:
    """Return half the deviance of counts above their mean, and 0 for the others."""
    dispersion = dispersion.clamp(min=1e-3)
    spread = (counts + 1 / dispersion) * ((counts - mean) * dispersion / (1 + dispersion * mean)).log1p()
    return torch.where(counts > mean, counts * (counts / mean).log() - spread, 0)
