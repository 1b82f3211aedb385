"""ProbDep self-attention (equations 4 to 6 of the paper), and the layers that the paper compares it with."""

import math

import torch
from torch import nn
from torch.nn import functional


def probdep_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, *, factor: float, sample_keys: bool
) -> torch.Tensor:
    """Let the `factor * ln(length)` most selective queries attend; the others get the mean value.

    Inputs are batch x heads x length x width. A query is selective if its best key stands far above
    its mean key, judged on a random sample of keys if `sample_keys`, or else on all.
    """
    length, width = queries.shape[-2:]
    n_kept = n_dominant(length, factor)
    with torch.no_grad():
        probes = keys[:, :, torch.randperm(length, device=keys.device)[:n_kept]] if sample_keys else keys
        scores = probes @ queries.mT
        measure = scores.amax(-2) - scores.mean(-2)
        dominant = measure.topk(n_kept, sorted=False).indices[..., None].expand(-1, -1, -1, width)
    weights = (queries.gather(2, dominant) * width**-0.5 @ keys.mT).softmax(-1)
    attended = weights @ values
    return values.mean(2, keepdim=True).to(attended.dtype).expand_as(values).scatter(2, dominant, attended)


def n_dominant(length: int, factor: float) -> int:
    """Return the paper's u."""
    return min(max(math.ceil(factor * math.log(length)), 1), length)


def position_angles(length: int, width: int, base: float) -> torch.Tensor:
    """Return length x width/2 angles, the arguments of equations 1 and 2."""
    return torch.arange(length)[:, None] / base ** (torch.arange(0, width, 2) / width)


class SelfAttention(nn.Module):
    """Multi-head attention: `"probdep"`, `"transformer"` (full) or `"longformer"` (a sliding window)."""

    def __init__(self, width: int, n_heads: int, *, kind: str, factor: float, rotary: bool) -> None:
        super().__init__()
        self.n_heads, self.kind, self.factor, self.rotary = n_heads, kind, factor, rotary
        self.project_in = nn.Linear(width, 3 * width)
        self.project_out = nn.Linear(width, width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Mix batch x length x width tokens."""
        length = tokens.shape[1]
        heads = self.project_in(tokens).unflatten(2, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads.contiguous().unbind()
        if self.rotary:
            queries, keys = _rotated(queries), _rotated(keys)
        if self.kind == "probdep":
            mixed = probdep_attention(queries, keys, values, factor=self.factor, sample_keys=self.training)
        else:
            visible = None
            if self.kind == "longformer":
                # A window as wide as ProbDep's u, so that both score the same number of pairs.
                at = torch.arange(length, device=tokens.device)
                visible = (at[:, None] - at).abs() <= n_dominant(length, self.factor) // 2
            mixed = functional.scaled_dot_product_attention(queries, keys, values, visible)
        return self.project_out(mixed.transpose(1, 2).flatten(2))


class Recurrence(nn.Module):
    """A bidirectional GRU in the place of attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Mix batch x length x width tokens."""
        return self.gru(tokens)[0]


def _rotated(heads: torch.Tensor) -> torch.Tensor:
    length, width = heads.shape[-2:]
    angles = position_angles(length, width, max(length, 2)).to(heads)
    first, second = heads.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
