"""The layers that the paper compares ProbDep and its position embedding with."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from protrait.atac.encoder.attention import n_dominant, token_distances
from protrait.atac.encoder.layers import position_angles


class FullAttention(nn.Module):
    """The Transformer's attention, of every query to every key."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """Return each query's mix of the values."""
        return functional.scaled_dot_product_attention(queries, keys, values, bias)


class WindowedAttention(nn.Module):
    """The Longformer's sliding window, as wide as ProbDep's u, so that both score as many pairs."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """Return each query's mix of the values near it."""
        length = queries.shape[-2]
        is_far = token_distances(length, queries.device) > n_dominant(length, self.factor) // 2
        mask = torch.where(is_far, -math.inf, 0.0 if bias is None else bias)
        return functional.scaled_dot_product_attention(queries, keys, values, mask)


class Rotary(nn.Module):
    """Rotates queries and keys by their positions, and then lets them `attend`."""

    def __init__(self, attend: nn.Module) -> None:
        super().__init__()
        self.attend = attend

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """Return each query's mix of the values."""
        return self.attend(_rotated(queries), _rotated(keys), values, bias)


class Recurrence(nn.Module):
    """A bidirectional GRU in the place of attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor) -> Tensor:
        """Mix batch x length x width tokens."""
        return self.gru(tokens)[0]


def _rotated(heads: Tensor) -> Tensor:
    angles = position_angles(*heads.shape[-2:]).to(heads)
    first, second = heads.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
