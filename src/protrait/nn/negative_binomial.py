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


def moment_dispersion(counts: Tensor, mean: Tensor, *, dim: int) -> Tensor:
    """Estimate each gene's dispersion from its residuals over the cells along `dim`."""
    weight = (1 + mean / 2).square_().reciprocal_()
    excess = ((counts - mean).square_().sub_(counts) * weight).sum(dim)
    # A tenth of a cell's worth of prior keeps genes without counts finite.
    return ((excess + 0.01) / ((mean.square() * weight).sum(dim) + 0.1)).clamp(0.01, 10)


def dispersion_likelihoods(counts: Tensor, mean: Tensor, dispersions: Tensor) -> Tensor:
    """Return each row's log likelihood under each dispersion, less its Poisson log likelihood."""
    rows, columns = counts.nonzero(as_tuple=True)
    seen, expected = counts[rows, columns], mean[rows, columns]
    values, which = seen.unique(return_inverse=True)
    values, total = values.double(), mean.sum(dim=1)
    likelihoods = []
    for dispersion in dispersions.tolist():
        size = values.new_tensor(1 / dispersion)
        gammas = ((values + size).lgamma() - size.lgamma() - values * size.log()).float()
        everywhere = total - (mean * dispersion).log1p_().sum(dim=1) / dispersion
        likelihoods.append(
            everywhere.index_add_(0, rows, gammas[which] - seen * (expected * dispersion).log1p_())
        )
    return torch.stack(likelihoods, dim=1)


def surprise(counts: Tensor, mean: Tensor, dispersion: Tensor) -> Tensor:
    """Return half the deviance of counts above their mean, and 0 for the others."""
    dispersion = dispersion.clamp(min=1e-3)
    spread = (counts + 1 / dispersion) * ((counts - mean) * dispersion / (1 + dispersion * mean)).log1p()
    return torch.where(counts > mean, counts * (counts / mean).log() - spread, 0)
