"""Regresses many genes at once on the VAE's factors."""

import torch
from torch import Tensor

from protrait.rna.genes.evidence import GeneBlock
from protrait.rna.negative_binomial import moment_dispersion

# Half as many leave rare markers short of their level.
_NEWTON_STEPS = 6
# No step raises a log mean by more than this, or the fit of shallow genes overshoots.
_MAX_STEP = 3.0
# The prior variance of batch offsets starts this low, or many small batches would fit their own noise.
_BATCH_VARIANCE = 0.003


class GeneRegression:
    """Negative binomial regression of many genes on one set of factors, by Newton's method.

    Coefficients have Gaussian priors whose variances follow each gene's evidence (MacKay's update).
    """

    def __init__(self, factors: Tensor) -> None:
        self.design = torch.cat([factors, torch.ones_like(factors[:, :1])], dim=1)
        size = self.design.shape[1]
        first, second = torch.triu_indices(size, size, device=factors.device)
        self.products = self.design[:, first] * self.design[:, second]
        # Where each entry of a symmetric matrix stands among those products.
        places = first.new_zeros(size, size)
        places[first, second] = places[second, first] = torch.arange(len(first), device=first.device)
        self.places = places.view(-1)

    def fit(self, block: GeneBlock, log_share: Tensor, by_batch: Tensor) -> tuple[Tensor, ...]:
        """Return the loadings, log shares and fitted means. Only the genes `by_batch` get batch offsets."""
        weights = block.counts.new_zeros(len(log_share), self.design.shape[1])
        offsets = block.counts.new_zeros(len(log_share), block.batches.count)
        variance, batch_variance = torch.ones_like(log_share), torch.full_like(log_share, _BATCH_VARIANCE)
        logits = log_share[:, None].expand_as(block.counts).clone()
        for step in range(_NEWTON_STEPS):
            mean = logits.clamp(max=0).exp_().mul_(block.exposure)
            if step % 2 == 0:
                dispersion = moment_dispersion(block.counts, mean)[:, None]
            precision = (1 / variance)[:, None].repeat(1, weights.shape[1])
            precision[:, -1] = 0.01
            batch_precision = (1 / (batch_variance * by_batch + 1e-8))[:, None]
            move, shift, spread, batch_spread = self._newton(
                block, mean, dispersion, weights, offsets, precision, batch_precision
            )
            change = (move @ self.design.T).add_(block.batches.spread(shift))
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
        damping, size = (mean * dispersion).add_(1).reciprocal_(), weights.shape[1]
        residuals = (block.counts - mean).mul_(damping)
        curvature = (block.counts * dispersion).add_(1).mul_(mean).mul_(damping.square_())
        gradient = residuals @ self.design - precision * weights
        hessian = (curvature @ self.products).index_select(1, self.places).unflatten(1, (size, size))
        # The batches' block of the Hessian is diagonal, so they are eliminated, however many there are.
        batch_gradient = block.batches.sums(residuals) - batch_precision * offsets
        batch_spread = 1 / (block.batches.sums(curvature) + batch_precision)
        if offsets.shape[1] == 1:
            crossed = hessian[:, -1:]
        else:
            crossed = torch.stack(
                [curvature[:, rows] @ self.design[rows] for rows in block.batches.cells], dim=1
            )
        coupling = crossed * batch_spread[:, :, None]
        hessian = hessian.baddbmm(coupling.mT, crossed, alpha=-1)
        # The relative term keeps rounding from making a deep gene's Hessian indefinite.
        hessian.diagonal(dim1=1, dim2=2).add_(precision + 1e-5 * hessian.diagonal(dim1=1, dim2=2).abs())
        root, failed = torch.linalg.cholesky_ex(hessian)
        # A gene whose Hessian is singular stays where it is.
        root[failed > 0] = torch.eye(size, device=root.device)
        covariance = torch.cholesky_inverse(root).mul_(failed[:, None, None] == 0).nan_to_num_(0, 0, 0)
        pull = gradient - (coupling * batch_gradient[:, :, None]).sum(dim=1)
        move = (covariance * pull[:, None]).sum(dim=2)
        shift = batch_spread * batch_gradient - (coupling * move[:, None]).sum(dim=2)
        batch_spread = batch_spread + (coupling @ covariance).mul_(coupling).sum(dim=2)
        return move, shift, covariance.diagonal(dim1=1, dim2=2), batch_spread


def _evidence_update(coefficients: Tensor, shrinkage: Tensor, start: float) -> Tensor:
    """Return each gene's prior variance, in which `start` counts as one more coefficient."""
    n_determined = (1 - shrinkage).clamp(0, 1).sum(dim=1)
    return (coefficients.square().sum(dim=1) + start) / (n_determined + 1)
