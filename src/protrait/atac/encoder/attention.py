"""ProbDep self-attention (equations 4 to 6 of the paper)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from protrait.engine.threads import job_generator

# The heads' first reaches, in bases. With wider spacing and no gain, one run missed a planted pair.
_SHORTEST_REACH, _LONGEST_REACH = 90, 360
# Adam moves every weight about equally far, and a bias has further to go. Saved models depend on this value.
_BIAS_GAIN = 3.0


class ProbDep(nn.Module):
    """Lets the `factor * ln(length)` most selective queries attend; the others count as zero.

    A query is selective if its best key stands far above its mean key, judged on a random sample of keys
    in training, or else on all.
    """

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """Mix batch x heads x length x width values. `bias`, heads x length x length, adds to the scores."""
        n_heads, length, width = queries.shape[-3:]
        n_kept = n_dominant(length, self.factor)
        with torch.no_grad():
            probes = keys
            if self.training:
                shuffled = torch.randperm(length, generator=job_generator.get(), device=keys.device)
                probes = keys[:, :, shuffled[:n_kept]]
            scores = probes @ queries.mT
            dominant = (scores.amax(-2) - scores.mean(-2)).topk(n_kept, sorted=False).indices
        rows = dominant[..., None].expand(-1, -1, -1, width)
        scores = queries.gather(2, rows) * width**-0.5 @ keys.mT
        if bias is None:
            unselected = values.mean(2, keepdim=True).expand_as(values)
        else:
            # Unlike indexing, `embedding` sums its gradient in a fixed order on any number of threads.
            first_rows = length * torch.arange(n_heads, device=bias.device)[:, None]
            scores = scores + functional.embedding(first_rows + dominant, bias.flatten(0, 1))
            unselected = torch.einsum("hqk,bhkw->bhqw", bias.softmax(-1), values)
        attended = scores.softmax(-1) @ values
        return unselected.to(attended.dtype).scatter(2, rows, attended)


def n_dominant(length: int, factor: float) -> int:
    """Return the paper's u."""
    return min(max(math.ceil(factor * math.log(length)), 1), length)


class DistanceBias(nn.Module):
    """For each head, a learned score of the distance between two tokens."""

    def __init__(self, n_heads: int, length: int, token_bases: int) -> None:
        super().__init__()
        reaches = torch.linspace(math.log(_SHORTEST_REACH), math.log(_LONGEST_REACH), n_heads).exp()
        past_reach = torch.arange(length) - reaches[:, None] / token_bases
        self.by_distance = nn.Parameter(-functional.softplus(past_reach) / _BIAS_GAIN)

    def forward(self) -> Tensor:
        """Return heads x length x length."""
        scores = _BIAS_GAIN * self.by_distance
        return scores[:, token_distances(scores.shape[1], scores.device)]


class SelfAttention(nn.Module):
    """Multi-head attention. `attend` maps the heads' queries, keys, values and bias to their outputs."""

    def __init__(self, width: int, n_heads: int, attend: nn.Module, bias: DistanceBias | None) -> None:
        super().__init__()
        self.n_heads, self.attend, self.distance_bias = n_heads, attend, bias
        self.project_in = nn.Linear(width, 3 * width)
        self.project_out = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Mix batch x length x width tokens."""
        heads = self.project_in(tokens).unflatten(2, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        bias = None if self.distance_bias is None else self.distance_bias()
        return self.project_out(self.attend(*heads.contiguous(), bias).transpose(1, 2).flatten(2))


def token_distances(length: int, device: torch.device) -> Tensor:
    """Return length x length."""
    places = torch.arange(length, device=device)
    return (places[:, None] - places).abs()
