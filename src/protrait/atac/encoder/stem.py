"""Motif embeddings: from DNA codes to a shorter row of tokens."""

import torch
from torch import nn
from torch.nn import functional

from protrait.atac.encoder.motif_scan import FILTER_WIDTH, scan
from protrait.seq.alphabet import N

# A token starts to respond this many standard deviations above a filter's usual best score.
_THRESHOLD = 1.0
_DEEP_POOLS = (2, 4, 4, 4)
_DEEP_WIDTH = 5


class MotifStem(nn.Module):
    """Scores each filter at each base, and keeps its best score in each window of `pool` bases.

    With `both_strands`, the best is over both, so the reverse complement's tokens are these in reverse order.
    """

    reach = FILTER_WIDTH // 2

    def __init__(self, n_filters: int, *, pool: int, both_strands: bool) -> None:
        super().__init__()
        self.pool, self.both_strands = pool, both_strands
        self.filters = nn.Parameter(_standardised(torch.randn(n_filters, FILTER_WIDTH, 4)))
        self.norm = nn.BatchNorm1d(n_filters)
        nn.init.constant_(self.norm.bias, -_THRESHOLD)

    @torch.no_grad()
    def start_from(self, log_odds: list[torch.Tensor]) -> None:
        """Set the first filters to motifs, each at most 15 x 4."""
        for weights, motif in zip(self.filters, log_odds, strict=False):
            spare = FILTER_WIDTH - len(motif)
            weights.copy_(_standardised(functional.pad(motif, (0, 0, spare // 2, spare - spare // 2))))

    @torch.no_grad()
    def calibrate(self, codes: torch.Tensor) -> None:
        """Take each filter's usual best score from these sequences."""
        scores = self.best_scores(self.padded(codes))
        self.norm.running_var, self.norm.running_mean = torch.var_mean(scores, dim=(0, 1), correction=0)

    def padded(self, codes: torch.Tensor) -> torch.Tensor:
        """Add N to both ends, so that token `t` reads from `t * pool` to `(t + 1) * pool + 2 * reach`."""
        spare = -codes.shape[-1] % self.pool
        return functional.pad(codes, (self.reach + spare // 2, self.reach + spare - spare // 2), value=N)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        """Return batch x tokens x filters."""
        return self.windows(self.padded(codes))

    def windows(self, padded: torch.Tensor) -> torch.Tensor:
        """Return the tokens of `padded` rows, or of any run of whole windows cut from them."""
        scores = self.best_scores(padded)
        return functional.relu(self.norm(scores.flatten(0, 1))).view_as(scores)

    def best_scores(self, padded: torch.Tensor) -> torch.Tensor:
        """Return each filter's best raw score in each window."""
        if padded.device.type != "cpu" or not self.both_strands:
            return self.dense_best_scores(padded)
        strands = torch.stack([self.filters, self.filters.flip(1, 2)]).permute(2, 3, 0, 1)
        return scan(
            padded, torch.cat([strands, strands.mean(1, keepdim=True)], 1), self.pool, coarse=self.training
        )

    def dense_best_scores(self, padded: torch.Tensor) -> torch.Tensor:
        """Return the same through an ordinary convolution."""
        filters = torch.cat([self.filters, self.filters.flip(1, 2)]) if self.both_strands else self.filters
        scores = functional.conv1d(one_hot(padded, filters.dtype), filters.mT)
        scores = functional.max_pool1d(scores, self.pool).mT
        return torch.maximum(*scores.chunk(2, dim=2)) if self.both_strands else scores.contiguous()


class DeepStem(nn.Module):
    """Alternating convolution and pooling, which shortens long inputs 128 times."""

    both_strands = False
    pool = int(torch.tensor(_DEEP_POOLS).prod())

    def __init__(self, n_filters: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for depth, pool in enumerate(_DEEP_POOLS):
            self.layers.append(nn.Conv1d(n_filters if depth else 4, n_filters, _DEEP_WIDTH, padding="same"))
            self.layers.extend([nn.MaxPool1d(pool, ceil_mode=True), nn.ELU()])

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        """Return batch x tokens x filters."""
        return self.layers(one_hot(codes, next(self.parameters()).dtype)).mT


def other_strand(codes: torch.Tensor) -> torch.Tensor:
    """Return the reverse complement of each row."""
    return torch.where(codes == N, N, 3 - codes).flip(-1)


def one_hot(codes: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return batch x 4 x length, with N as a quarter of each base."""
    letters = torch.cat([torch.eye(4), torch.full((1, 4), 0.25)]).to(codes.device, dtype)
    return letters[codes.long()].mT


def _standardised(filters: torch.Tensor) -> torch.Tensor:
    """Give filters one size, so that one learning rate suits them all."""
    filters = filters - filters.mean(-1, keepdim=True)
    return filters / filters.norm(dim=(-2, -1), keepdim=True)
