"""The negative binomial, with variance `mean + dispersion * mean**2`."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


def summed_loss(logits: Tensor, counts: Tensor, dispersion: Tensor, observed: Tensor | None = None) -> Tensor:
    """Return minus the log likelihood, up to terms free of `logits = log(mean * dispersion)`.

    Those terms hold every log-gamma, so a training step needs none. Counts are 0 where not `observed`.
    """
    sizes = (1 if observed is None else observed) / dispersion
    trials, clamped = (counts + sizes).view(-1), logits.detach().clamp(max=30).view(-1)
    # The gradient is written out, since autograd's would make a run a twentieth slower.
    with torch.autocast(logits.device.type, enabled=False):
        normalisers = clamped.exp().add_(1)
        slope = logits.view(-1) @ (sizes - (trials / normalisers).view_as(counts)).view(-1)
        return trials @ normalisers.log_() - counts.view(-1) @ clamped + (slope - slope.detach())


class LogGammas:
    """The terms that :func:`summed_loss` leaves out, from a tally of each gene's counts. Genes are rows."""

    def __init__(self, counts: sparse.csr_matrix) -> None:
        # Fractional counts would hardly ever repeat, so they are rounded to half precision.
        rounded = counts.data.astype(np.float32)
        np.copyto(rounded, rounded.clip(max=2048).astype(np.float16), where=rounded < 2048)
        values = np.unique(rounded)
        parts = np.ones_like(rounded), np.searchsorted(values, rounded).astype(np.int32), counts.indptr
        self.values = torch.from_numpy(values).double()
        # Values x genes: transposing sorts the entries, which brings the repeats together.
        self.tally = sparse.csr_matrix(parts, (counts.shape[0], len(values))).T.tocsr()
        self.tally.sum_duplicates()

    def total(self, dispersion: Tensor) -> float:
        """Return their sum, for one dispersion per gene."""
        tally, sizes = self.tally.tocoo(), 1 / dispersion.cpu().double()
        apart = (self.values + 1).lgamma().numpy()[tally.row] + sizes.lgamma().numpy()[tally.col]
        together = torch.from_numpy(self.values.numpy()[tally.row] + sizes.numpy()[tally.col]).lgamma_()
        return float((apart - together.numpy()) @ tally.data)

    def over_poisson(self, dispersions: Tensor) -> Tensor:
        """Return genes x dispersions: the part of the log likelihood ratio that is free of the mean."""
        values, sizes = self.values[:, None], 1 / dispersions.double()
        terms = (values + sizes).lgamma() - sizes.lgamma() - values * sizes.log()
        return torch.from_numpy(self.tally.T @ terms.numpy()).float()


def moment_dispersion(counts: Tensor, mean: Tensor) -> Tensor:
    """Estimate each row's dispersion from its residuals."""
    weight = (mean + 2).square_().reciprocal_()
    excess = (counts - mean).square_().sub_(counts).mul_(weight).sum(dim=1)
    # A tenth of a cell's worth of prior keeps genes without counts finite.
    return ((excess + 0.0025) / (weight.mul_(mean).mul_(mean).sum(dim=1) + 0.025)).clamp_(0.01, 10)


def dispersion_likelihoods(counts: Tensor, mean: Tensor, dispersions: Tensor) -> Tensor:
    """Return rows x dispersions: what :meth:`LogGammas.over_poisson` leaves of the log likelihood ratio."""
    costs = []
    for dispersion in dispersions.tolist():
        logs = (mean * dispersion).log1p_()
        costs.append(logs.sum(dim=1) / dispersion + logs.mul_(counts).sum(dim=1))
    return mean.sum(dim=1, keepdim=True) - torch.stack(costs, dim=1)


def surprise(counts: Tensor, mean: Tensor, dispersion: Tensor) -> Tensor:
    """Return half the deviance of counts above their mean, and 0 for the others."""
    dispersion = dispersion.clamp(min=1e-3)
    spread = (counts + 1 / dispersion) * ((counts - mean) * dispersion / (1 + dispersion * mean)).log1p()
    return torch.where(counts > mean, counts * (counts / mean).log() - spread, 0)
