"""ProbDep self-attention (equations 4 to 6 of the paper), and the layers that the paper compares it with."""

import math

import torch
from torch import nn
from torch.nn import functional

from protrait.engine.threads import job_generator

# The heads start out attending within reaches that span these numbers of bases.
_SHORTEST_REACH, _LONGEST_REACH = 90, 360
# Adam moves every weight about equally far, and a bias has further to go.
_BIAS_GAIN = 3.0


def probdep_attention(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    *,
    factor: float,
    sample_keys: bool,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Let the `factor * ln(length)` most selective queries attend; the others count as zero.

    Inputs are batch x heads x length x width. A query is selective if its best key stands far above
    its mean key, judged on a random sample of keys if `sample_keys`, or else on all.
    `bias`, heads x length x length, adds to the scores. Without it, a zero query gets the mean value.
    """
    n_heads, length, width = queries.shape[-3:]
    n_kept = n_dominant(length, factor)
    with torch.no_grad():
        probes = keys
        if sample_keys:
            probes = keys[
                :, :, torch.randperm(length, generator=job_generator.get(), device=keys.device)[:n_kept]
            ]
        scores = probes @ queries.mT
        measure = scores.amax(-2) - scores.mean(-2)
        dominant = measure.topk(n_kept, sorted=False).indices
    rows = dominant[..., None].expand(-1, -1, -1, width)
    scores = queries.gather(2, rows) * width**-0.5 @ keys.mT
    if bias is None:
        unselected = values.mean(2, keepdim=True).expand_as(values)
    else:
        first_rows = length * torch.arange(n_heads, device=bias.device)[:, None]
        scores = scores + functional.embedding(first_rows + dominant, bias.flatten(0, 1))
        unselected = torch.einsum("hqk,bhkw->bhqw", bias.softmax(-1), values)
    attended = scores.softmax(-1) @ values
    return unselected.to(attended.dtype).scatter(2, rows, attended)


def n_dominant(length: int, factor: float) -> int:
    """Return the paper's u."""
    return min(max(math.ceil(factor * math.log(length)), 1), length)


def position_angles(length: int, width: int, base: float) -> torch.Tensor:
    """Return length x width/2 angles, the arguments of equations 1 and 2."""
    return torch.arange(length)[:, None] / base ** (torch.arange(0, width, 2) / width)


class DistanceBias(nn.Module):
    """For each head, a learned score of the distance between two tokens."""

    def __init__(self, n_heads: int, length: int, token_bases: int) -> None:
        super().__init__()
        reaches = torch.linspace(math.log(_SHORTEST_REACH), math.log(_LONGEST_REACH), n_heads).exp()
        past_reach = torch.arange(length) - reaches[:, None] / token_bases
        self.by_distance = nn.Parameter(-functional.softplus(past_reach) / _BIAS_GAIN)

    def forward(self) -> torch.Tensor:
        """Return heads x length x length."""
        return (_BIAS_GAIN * self.by_distance)[
            :, _distances(self.by_distance.shape[1], self.by_distance.device)
        ]


class SelfAttention(nn.Module):
    """Multi-head attention: `"probdep"`, `"transformer"` (full) or `"longformer"` (a sliding window)."""

    def __init__(
        self,
        width: int,
        n_heads: int,
        *,
        kind: str,
        factor: float,
        rotary: bool,
        bias: DistanceBias | None = None,
    ) -> None:
        super().__init__()
        self.distance_bias = bias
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
        bias = None if self.distance_bias is None else self.distance_bias()
        if self.kind == "longformer":
            # A window as wide as ProbDep's u, so that both score the same number of pairs.
            is_far = _distances(length, tokens.device) > n_dominant(length, self.factor) // 2
            bias = torch.where(is_far, -math.inf, 0.0 if bias is None else bias)
        if self.kind == "probdep":
            mixed = probdep_attention(
                queries, keys, values, factor=self.factor, sample_keys=self.training, bias=bias
            )
        else:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, bias)
        return self.project_out(mixed.transpose(1, 2).flatten(2))


class Recurrence(nn.Module):
    """A bidirectional GRU in the place of attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Mix batch x length x width tokens."""
        return self.gru(tokens)[0]


def _distances(length: int, device: torch.device) -> torch.Tensor:
    places = torch.arange(length, device=device)
    return (places[:, None] - places).abs()


def _rotated(heads: torch.Tensor) -> torch.Tensor:
    length, width = heads.shape[-2:]
    angles = position_angles(length, width, max(length, 2)).to(heads)
    first, second = heads.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
