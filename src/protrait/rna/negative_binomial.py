"""The negative binomial, with variance `mean + dispersion * mean**2`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

# Temporaries of this many values stay in the processor's cache, and need no fresh pages.
_TILE_VALUES = 2**17


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, genes: Tensor, counts: Tensor, sizes: Tensor) -> Tensor:
        logits = (cells @ genes).clamp_(max=30)
        loss = -counts.view(-1) @ logits.view(-1)
        normaliser = logits.exp_().add_(1)
        gradient = (counts + sizes).div_(normaliser)
        ctx.save_for_backward(cells, genes, torch.sub(sizes, gradient, out=gradient))
        return loss + counts.view(-1) @ normaliser.log_().view(-1) + normaliser.mul_(sizes).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:  # type: ignore[override]
        cells, genes, gradient = ctx.saved_tensors
        return (genes @ gradient.T).T * upstream, (cells * upstream).T @ gradient, None, None


def summed_loss(
    cells: Tensor, genes: Tensor, counts: Tensor, dispersion: Tensor, observed: Tensor | None = None
) -> Tensor:
    """Return minus the log likelihood, up to terms free of `cells @ genes = log(mean * dispersion)`.

    Those terms hold every log-gamma, so a training step needs none. Counts are 0 where not `observed`.
    """
    # Half precision would round a log mean by several percent.
    with torch.autocast(cells.device.type, enabled=False):
        return _Loss.apply(cells, genes, counts, (1 if observed is None else observed) / dispersion)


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
    estimates = []
    for seen, expected in _tiles(counts, mean):
        weight = (expected + 2).square_().reciprocal_()
        excess = (seen - expected).square_().sub_(seen).mul_(weight).sum(dim=1)
        # A tenth of a cell's worth of prior keeps genes without counts finite.
        estimates.append((excess + 0.0025) / (weight.mul_(expected).mul_(expected).sum(dim=1) + 0.025))
    return torch.cat(estimates).clamp_(0.01, 10)


def dispersion_likelihoods(counts: Tensor, mean: Tensor, dispersions: Tensor) -> Tensor:
    """Return rows x dispersions: what :meth:`LogGammas.over_poisson` leaves of the log likelihood ratio."""
    parts = []
    for seen, expected in _tiles(counts, mean):
        costs = []
        for dispersion in dispersions.tolist():
            logs = (expected * dispersion).log1p_()
            costs.append(logs.sum(dim=1) / dispersion + logs.mul_(seen).sum(dim=1))
        parts.append(expected.sum(dim=1, keepdim=True) - torch.stack(costs, dim=1))
    return torch.cat(parts)


def surprise(counts: Tensor, mean: Tensor, dispersion: Tensor) -> Tensor:
    """Return half the deviance of counts above their mean, and 0 for the others."""
    dispersion = dispersion.clamp(min=1e-3)
    spread = (counts + 1 / dispersion) * ((counts - mean) * dispersion / (1 + dispersion * mean)).log1p()
    return torch.where(counts > mean, counts * (counts / mean).log() - spread, 0)


def _tiles(counts: Tensor, mean: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    n_rows = max(_TILE_VALUES * torch.get_num_threads() // counts.shape[1], 16)
    return zip(counts.split(n_rows), mean.split(n_rows), strict=True)
