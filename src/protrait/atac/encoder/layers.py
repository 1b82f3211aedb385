"""The encoder's layers above its stem."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from protrait.engine.threads import job_generator

# The direct path starts out weighting the centre with this standard deviation, in bases.
# Even weights lose a quarter of the specificity on a real set.
_CENTRE_WIDTH = 110


class SquaredLinear(nn.Linear):
    """A linear map of squares, which lets true sites stand out from the many weak matches."""

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the projected tokens."""
        return super().forward(tokens * tokens)


def position_angles(length: int, width: int) -> Tensor:
    """Return length x width/2 angles, the arguments of equations 1 and 2."""
    return torch.arange(length)[:, None] / max(length, 2) ** (torch.arange(0, width, 2) / width)


def position_waves(length: int, width: int) -> Tensor:
    """Return length x width, the position embedding of equations 1 and 2."""
    angles = position_angles(length, width)
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


class Block(nn.Module):
    """A mixer and a feed-forward layer, each with a residual, then self-attention pooling (equation 7)."""

    def __init__(self, mixer: nn.Module, *, width: int, feed_forward: int, pool: int) -> None:
        super().__init__()
        self.mixer, self.mixer_norm = mixer, nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, feed_forward), nn.ReLU(), nn.Linear(feed_forward, width)
        )
        self.convolution, self.pool = nn.Linear(3 * width, width), MaxPool(pool)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the tokens, `pool` times fewer."""
        tokens = tokens + self.mixer(self.mixer_norm(tokens))
        tokens = tokens + self.feed_forward(tokens)
        # A width-3 convolution, as one matrix product: several times faster than Conv1d at this size.
        padded = functional.pad(tokens, (0, 0, 1, 1))
        return self.pool(self.convolution(torch.cat([padded[:, :-2], tokens, padded[:, 2:]], dim=2)))


class MaxPool(nn.Module):
    """Keeps each channel's largest value in each run of `size` tokens."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, tokens: Tensor) -> Tensor:
        """Return batch x runs x channels."""
        if spare := -tokens.shape[1] % self.size:
            tokens = functional.pad(tokens, (0, 0, 0, spare), value=-math.inf)
        return tokens.unflatten(1, (-1, self.size)).amax(2)


class GlobalMaxPool(nn.Module):
    """Keeps each channel's largest value, so that a rule learned in one place holds in all."""

    def forward(self, tokens: Tensor) -> Tensor:
        """Return batch x channels."""
        return tokens.max(1).values


class Dropout(nn.Dropout):
    """Dropout that draws from its thread's own generator."""

    def forward(self, values: Tensor) -> Tensor:
        """Drop a share of the values in training."""
        if not self.training:
            return values
        kept = torch.empty_like(values).bernoulli_(1 - self.p, generator=job_generator.get())
        return values * kept / (1 - self.p)


class DirectPath(nn.Module):
    """A linear map of motif counts, each weighted by its distance from the centre."""

    def __init__(self, n_tokens: int, pool: int, n_filters: int, n_outputs: int) -> None:
        super().__init__()
        distances = (torch.arange(n_tokens) - (n_tokens - 1) / 2) * pool
        self.log_weights = nn.Parameter(-torch.log1p((distances / _CENTRE_WIDTH / 2) ** 2) * 2)
        self.linear = nn.Linear(n_filters, n_outputs)

    def counts(self, tokens: Tensor) -> Tensor:
        """Return batch x filters."""
        weights = (self.log_weights + self.log_weights.flip(0)).div(2).exp()
        # `weights @ tokens` would transpose the tokens, and their gradient with them.
        return torch.bmm(weights.expand(len(tokens), 1, -1), tokens)[:, 0]

    def forward(self, tokens: Tensor) -> Tensor:
        """Return batch x outputs."""
        return self.linear(self.counts(tokens))
