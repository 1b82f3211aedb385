"""The motif embedding: from DNA codes to a shorter row of tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from protrait.atac.encoder.motif_scan import FILTER_WIDTH, scan
from protrait.seq.alphabet import N

# A token starts to respond this many standard deviations above a filter's usual best score.
# At 0, chance matches swamp the counts of sites, and specificity falls.
_THRESHOLD = 1.0


class MotifStem(nn.Module):
    """Scores each filter at each base, and keeps its best score in each window of `pool` bases.

    The best is over both strands, so the reverse complement's tokens are these in reverse order.
    """

    reach = FILTER_WIDTH // 2

    def __init__(self, n_filters: int, *, pool: int) -> None:
        super().__init__()
        self.pool = pool
        self.filters = nn.Parameter(_standardised(torch.randn(n_filters, FILTER_WIDTH, 4)))
        self.norm = nn.BatchNorm1d(n_filters)
        nn.init.constant_(self.norm.bias, -_THRESHOLD)

    @torch.no_grad()
    def start_from(self, log_odds: list[Tensor]) -> None:
        """Set the first filters to motifs, each at most 15 x 4."""
        for weights, motif in zip(self.filters, log_odds, strict=False):
            spare = FILTER_WIDTH - len(motif)
            weights.copy_(_standardised(functional.pad(motif, (0, 0, spare // 2, spare - spare // 2))))

    def padded(self, codes: Tensor) -> Tensor:
        """Add N to both ends, so that token `t` reads from `t * pool` to `(t + 1) * pool + 2 * reach`."""
        spare = -codes.shape[-1] % self.pool
        return functional.pad(codes, (self.reach + spare // 2, self.reach + spare - spare // 2), value=N)

    def forward(self, codes: Tensor) -> Tensor:
        """Return batch x tokens x filters."""
        return self.windows(self.padded(codes))

    def windows(self, padded: Tensor) -> Tensor:
        """Return the tokens of `padded` rows, or of any run of whole windows cut from them."""
        scores = self.best_scores(padded)
        return functional.relu(self.norm(scores.flatten(0, 1))).view_as(scores)

    def best_scores(self, padded: Tensor) -> Tensor:
        """Return each filter's best raw score in each window."""
        if not padded.is_cpu:
            return self.dense_best_scores(padded)
        strands = torch.stack([self.filters, self.filters.flip(1, 2)]).permute(2, 3, 0, 1)
        return scan(
            padded, torch.cat([strands, strands.mean(1, keepdim=True)], 1), self.pool, coarse=self.training
        )

    def dense_best_scores(self, padded: Tensor) -> Tensor:
        """Return the same through an ordinary convolution."""
        scores = self._pooled_convolution(padded, torch.cat([self.filters, self.filters.flip(1, 2)]))
        return torch.maximum(*scores.chunk(2, dim=2))

    def _pooled_convolution(self, padded: Tensor, filters: Tensor) -> Tensor:
        scores = functional.conv1d(base_channels(padded, filters.dtype), filters.mT)
        return functional.max_pool1d(scores, self.pool).mT


def other_strand(codes: Tensor) -> Tensor:
    """Return the reverse complement of each row."""
    return torch.where(codes == N, N, 3 - codes).flip(-1)


def base_channels(codes: Tensor, dtype: torch.dtype) -> Tensor:
    """Return batch x 4 x length, one-hot, with N as a quarter of each base."""
    letters = torch.cat([torch.eye(4), torch.full((1, 4), 0.25)]).to(codes.device, dtype)
    return letters[codes.long()].mT


def _standardised(filters: Tensor) -> Tensor:
    """Give filters one size, so that one learning rate suits them all."""
    filters = filters - filters.mean(-1, keepdim=True)
    return filters / filters.norm(dim=(-2, -1), keepdim=True)
