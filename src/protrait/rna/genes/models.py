"""Each gene's mean and dispersion given the VAE's factors, and the posterior mean that follows."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.engine.fitted import FittedModule
from protrait.rna.negative_binomial import surprise

# Saved models' output depends on these four numbers.
# A count this many nats beyond its gene's noise starts to be kept as seen: it may mark an unknown type.
_OUTLIER_NATS = 6.0
# The bar for a Poisson gene, which chance passes in about one cell of a million, so that it stays flat.
POISSON_OUTLIER_NATS = 11.0
# An outlier is kept whole this many nats later, so that the output does not jump.
_OUTLIER_RAMP = 4.0
# Where structured genes hold under half the molecules, they are rescaled by at most this much.
_MAX_ADJUSTMENT = 0.1


class GeneModels(FittedModule):
    """`log share = log_shares[gene, batch]`, plus `loadings . factors[fold]` for the `structured` genes.

    `steady` genes have counts that ignore depth and everything else, as ambient RNA does. Their counts are
    compared with those at their batch's mean depth, or normalising would make them markers of shallow cells.
    """

    log_shares: Tensor
    dispersion: Tensor
    structured: Tensor
    folds: Tensor
    loadings: Tensor
    steady: Tensor
    batch_depths: Tensor

    def __init__(self) -> None:
        super().__init__("log_shares", "dispersion", "folds", "loadings", "batch_depths")
        for name in ("structured", "steady"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))

    def forward(
        self, cells: Chunk, depth: Tensor, factors: Tensor, unit: Tensor, transform_batch: int | None = None
    ) -> Tensor:
        """Return the posterior mean, genes x cells. `depth` is in molecules, of `unit` counts each."""
        batches = torch.as_tensor(cells.design.batches, device=self.device)
        expected = self._shares(batches, factors).mul_(depth)
        relative_depth = depth / self.batch_depths[batches].clamp(min=1e-6) if len(self.steady) else depth
        expected[self.steady] /= relative_depth
        genes, columns, counts = _stored_entries(cells.counts, self.device)
        places, values = columns.add(genes, alpha=len(depth)), expected.view(-1)
        posterior = _posterior(
            counts.div_(unit), values.index_select(0, places), self.dispersion.index_select(0, genes)
        )
        total = torch.zeros_like(depth).index_add_(0, columns, counts)
        if cells.missing is not None:
            genes, columns, _ = _stored_entries(cells.missing, self.device)
            missing = columns.add(genes, alpha=len(depth))
            total.index_add_(0, columns, imputed := values[missing])
            places, posterior = torch.cat([places, missing]), torch.cat([posterior, imputed])
        expected.div_((expected * self.dispersion[:, None]).add_(1))
        values.scatter_(0, places, posterior)
        expected[self.steady] *= relative_depth
        if transform_batch is not None:
            expected.mul_((self.log_shares[:, [transform_batch]] - self.log_shares).exp()[:, batches])
        return self._summing_to(total.clamp(min=1e-6), expected).mul_(unit)

    def _shares(self, batches: Tensor, factors: Tensor) -> Tensor:
        levels = self.log_shares
        # Repeating one column is quicker than selecting it.
        logits = levels.repeat(1, len(batches)) if levels.shape[1] == 1 else levels.index_select(1, batches)
        for fold in self.folds.unique().tolist():
            members = (self.folds == fold).nonzero()[:, 0]
            logits.index_add_(0, self.structured[members], self.loadings[members] @ factors[fold].T)
        return logits.clamp_(-30, 0).exp_()

    def _summing_to(self, total: Tensor, expected: Tensor) -> Tensor:
        """Rescale each cell, through its structured genes where they can bear it.

        One factor for all genes would stamp the cell's type, faintly but exactly, on every flat gene.
        """
        is_structured = torch.zeros_like(self.dispersion).index_fill_(0, self.structured, 1)
        groups = torch.stack([is_structured, 1 - is_structured])
        structured, flat = groups @ expected
        gap = total - structured - flat
        if groups[1] @ self.log_shares.exp().mean(dim=1) < 0.5:
            structured_scale = (1 + gap / structured.clamp(min=1e-30)).clamp(0.1, 10)
        else:
            change = gap / torch.maximum(structured, total / 3)
            structured_scale = 1 + change.clamp(-_MAX_ADJUSTMENT, _MAX_ADJUSTMENT)
        flat_scale = ((total - structured_scale * structured) / flat.clamp(min=1e-30)).clamp(0.2, 1.25)
        scales = torch.stack([structured_scale, flat_scale])
        scales *= total / (structured_scale * structured + flat_scale * flat)
        return expected.mul_(groups.T @ scales)


def _stored_entries(matrix: sparse.csr_matrix, device: torch.device) -> tuple[Tensor, ...]:
    """Return the gene, the cell and the value of each entry that a cells x genes matrix stores."""
    entries = matrix.tocoo()
    parts = entries.col.astype(np.int64), entries.row.astype(np.int64), entries.data.copy()
    return tuple(torch.from_numpy(part).to(device) for part in parts)


def _posterior(counts: Tensor, prior: Tensor, dispersion: Tensor) -> Tensor:
    """Return the posterior mean at non-zero counts, or the count itself if it is an outlier."""
    inflation = (dispersion * prior).add_(1)
    posterior = (dispersion * counts).add_(1).mul_(prior).div_(inflation)
    # Half the squared Pearson residual bounds the surprise, and needs no logarithm.
    suspects = ((counts - prior).square_() > inflation.mul_(prior).mul_(2 * _OUTLIER_NATS)).nonzero()[:, 0]
    counts, prior, dispersion = counts[suspects], prior[suspects], dispersion[suspects]
    onset = torch.where(dispersion > 0, _OUTLIER_NATS, POISSON_OUTLIER_NATS)
    kept = ((surprise(counts, prior, dispersion) - onset) / _OUTLIER_RAMP).clamp_(0, 1)
    posterior[suspects] = posterior[suspects].lerp(counts, kept)
    return posterior
