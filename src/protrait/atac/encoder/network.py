"""The sequence encoder: motif and position embeddings, ProbDep blocks with pooling, and the embedder."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import nn
from torch.nn import functional

from protrait.atac.encoder.attention import DistanceBias, Recurrence, SelfAttention, position_angles
from protrait.atac.encoder.stem import DeepStem, MotifStem, other_strand
from protrait.engine.threads import job_generator, map_threads

EncoderKind = Literal["probdep", "transformer", "longformer", "gru", "none"]
PositionKind = Literal["fixed", "learned", "rotary", "none"]

_LONGEST_UNPOOLED = 1344
# Batches of about this many activations stay in the CPU's cache.
_BATCH_VALUES = 2**19
# The direct path starts out weighting the centre with this standard deviation, in bases.
_CENTRE_WIDTH = 110
# With `site_pairs`, the position embedding is this faint, or it would drown out the sites.
_FAINT_POSITIONS = 0.1


@dataclass(frozen=True)
class Architecture:
    """The encoder's sizes and parts."""

    encoder: EncoderKind = "probdep"
    position: PositionKind = "fixed"
    n_filters: int = 128
    stem_pool: int = 32
    both_strands: bool = True
    width: int = 32
    n_heads: int = 4
    feed_forward: int = 64
    pools: tuple[int, ...] = (2,)
    sampling_factor: float = 5.0
    embedder_width: int = 32
    direct_path: bool = True
    site_pairs: bool = True
    dropout: float = 0.1

    def __post_init__(self) -> None:
        for name, kinds in (("encoder", EncoderKind), ("position", PositionKind)):
            if getattr(self, name) not in get_args(kinds):
                raise ValueError(f"`{name}` must be one of {get_args(kinds)}, got {getattr(self, name)!r}.")
        if self.width % (2 * self.n_heads):
            raise ValueError(
                f"`width` must be a multiple of twice `n_heads`, got {self.width} and {self.n_heads}."
            )


class Block(nn.Module):
    """Attention and a feed-forward layer, each with a residual, then self-attention pooling (equation 7)."""

    def __init__(self, shape: Architecture, pool: int, bias: DistanceBias | None = None) -> None:
        super().__init__()
        width, self.pool = shape.width, pool
        self.mixer: nn.Module = (
            Recurrence(width)
            if shape.encoder == "gru"
            else SelfAttention(
                width,
                shape.n_heads,
                kind=shape.encoder,
                factor=shape.sampling_factor,
                rotary=shape.position == "rotary",
                bias=bias,
            )
        )
        self.mixer_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, shape.feed_forward),
            nn.ReLU(),
            nn.Linear(shape.feed_forward, width),
        )
        self.convolution = nn.Linear(3 * width, width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the tokens, `pool` times fewer."""
        tokens = tokens + self.mixer(self.mixer_norm(tokens))
        tokens = tokens + self.feed_forward(tokens)
        # A width-3 convolution, as one matrix product: several times faster than Conv1d at this size.
        padded = functional.pad(tokens, (0, 0, 1, 1))
        return _max_pool(
            self.convolution(torch.cat([padded[:, :-2], tokens, padded[:, 2:]], dim=2)), self.pool
        )


class SequenceEncoder(nn.Module):
    """Maps DNA codes, batch x `length`, to z: `n_latent` numbers and then the peak's overall level."""

    def __init__(self, shape: Architecture, *, length: int, n_latent: int) -> None:
        super().__init__()
        self.length, self.n_latent = length, n_latent
        n_outputs = n_latent + shape.direct_path
        self.stem: MotifStem | DeepStem
        if shape.stem_pool == 1 and length > _LONGEST_UNPOOLED:
            self.stem = DeepStem(shape.n_filters)
        else:
            self.stem = MotifStem(shape.n_filters, pool=shape.stem_pool, both_strands=shape.both_strands)
        n_tokens = math.ceil(length / self.stem.pool)
        self.batch_size = max(_BATCH_VALUES // (n_tokens * max(shape.n_filters, n_tokens)), 1)
        self.project = nn.Linear(shape.n_filters, shape.width)
        self._add_positions(shape, n_tokens)
        self.site_pairs, self.blocks, token_bases = shape.site_pairs, nn.Sequential(), self.stem.pool
        for pool in shape.pools:
            bias = DistanceBias(shape.n_heads, math.ceil(length / token_bases), token_bases)
            if shape.encoder != "none":
                self.blocks.append(Block(shape, pool, bias if shape.site_pairs else None))
            token_bases *= pool
        n_pooled = 1 if shape.site_pairs else math.ceil(length / token_bases)
        self.plain_pool = math.prod(shape.pools) if shape.encoder == "none" else 1
        self.embedder = nn.Sequential(
            nn.Linear(shape.width, shape.embedder_width),
            nn.ELU(),
            StrongestPlace() if shape.site_pairs else nn.Flatten(),
            Dropout(shape.dropout),
            nn.Linear(n_pooled * shape.embedder_width, n_outputs),
        )
        self.direct = (
            DirectPath(n_tokens, self.stem.pool, shape.n_filters, n_outputs) if shape.direct_path else None
        )
        if self.direct is not None:
            # The blocks then learn only what a weighted count of motifs misses.
            for weights in self.embedder[-1].parameters():
                nn.init.zeros_(weights)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        """Encode the given strand."""
        return self.trunk(self.stem(codes))

    def both_strands(self, codes: torch.Tensor) -> torch.Tensor:
        """Return the mean over both strands: the encoding that all predictions use."""
        if self.stem.both_strands:
            return self.trunk_both_strands(self.stem(codes))
        return (self(codes) + self(other_strand(codes))) / 2

    @torch.no_grad()
    def encode(self, codes: torch.Tensor) -> torch.Tensor:
        """Return `both_strands` of any number of sequences, a batch at a time, on the encoder's device."""
        device = self.project.weight.device
        parts = map_threads(self.both_strands, codes.to(device).split(self.batch_size) if len(codes) else [])
        return torch.cat([torch.empty(0, self.n_latent + 1, device=device), *parts])

    def trunk(self, tokens: torch.Tensor) -> torch.Tensor:
        """Encode the stem's tokens."""
        return self._through_blocks(self._projected(tokens)) + self._direct(tokens)

    def trunk_both_strands(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return `both_strands` from the tokens of a stem that reads both strands."""
        projected = self._projected(tokens)
        by_strand = self._through_blocks(torch.cat([projected, projected.flip(1)]))
        return by_strand.unflatten(0, (2, -1)).mean(0) + self._direct(tokens)

    def _projected(self, tokens: torch.Tensor) -> torch.Tensor:
        # Squaring lets true sites stand out from the many weak matches.
        return self.project(tokens * tokens if self.site_pairs else tokens)

    def _through_blocks(self, projected: torch.Tensor) -> torch.Tensor:
        embedding = self.embedder(_max_pool(self.blocks(projected + self.positions), self.plain_pool))
        # Without the direct path this is equation 8, which knows no level.
        return functional.pad(functional.elu(embedding), (0, 1)) if self.direct is None else embedding

    def _direct(self, tokens: torch.Tensor) -> torch.Tensor | float:
        return 0.0 if self.direct is None else self.direct(tokens)

    def _add_positions(self, shape: Architecture, n_tokens: int) -> None:
        if shape.position == "learned":
            self.positions = nn.Parameter(0.1 * torch.randn(n_tokens, shape.width))
            return
        angles = position_angles(n_tokens, shape.width, max(n_tokens, 2))
        waves = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
        scale = (shape.position == "fixed") * (_FAINT_POSITIONS if shape.site_pairs else 1)
        self.register_buffer("positions", scale * waves, persistent=False)


class StrongestPlace(nn.Module):
    """Keeps each channel's largest value, so that a rule learned in one place holds in all."""

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return batch x channels."""
        return tokens.max(1).values


class Dropout(nn.Dropout):
    """Dropout that draws from its thread's own generator."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Drop a share of the values in training."""
        if not self.training:
            return values
        return (
            values
            * torch.empty_like(values).bernoulli_(1 - self.p, generator=job_generator.get())
            / (1 - self.p)
        )


class DirectPath(nn.Module):
    """A linear map of motif counts, each weighted by its distance from the centre."""

    def __init__(self, n_tokens: int, pool: int, n_filters: int, n_outputs: int) -> None:
        super().__init__()
        distances = (torch.arange(n_tokens) - (n_tokens - 1) / 2) * pool
        self.log_weights = nn.Parameter(-torch.log1p((distances / _CENTRE_WIDTH / 2) ** 2) * 2)
        self.linear = nn.Linear(n_filters, n_outputs)

    def counts(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return batch x filters."""
        weights = (self.log_weights + self.log_weights.flip(0)).div(2).exp()
        # `weights @ tokens` would transpose the tokens, and their gradient with them.
        return torch.bmm(weights.expand(len(tokens), 1, -1), tokens)[:, 0]

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return batch x outputs."""
        return self.linear(self.counts(tokens))


def _max_pool(tokens: torch.Tensor, pool: int) -> torch.Tensor:
    if pool == 1:
        return tokens
    if spare := -tokens.shape[1] % pool:
        tokens = functional.pad(tokens, (0, 0, 0, spare), value=-math.inf)
    return tokens.unflatten(1, (-1, pool)).amax(2)
