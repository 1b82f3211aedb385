"""Builds the encoder that the options describe. No other code chooses between its parts."""

import math

import torch
from torch import nn

from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.attention import DistanceBias, ProbDep, SelfAttention
from protrait.atac.encoder.layers import (
    Block,
    DirectPath,
    Dropout,
    GlobalMaxPool,
    MaxPool,
    SquaredLinear,
    position_waves,
)
from protrait.atac.encoder.motif_scan import FILTER_WIDTH
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.stem import MotifStem
from protrait.atac.paper.encoder import (
    LONGEST_UNPOOLED,
    DeepStem,
    EluWithoutLevel,
    OneStrandEncoder,
    OneStrandStem,
)
from protrait.atac.paper.mixers import FullAttention, Recurrence, Rotary, WindowedAttention
from protrait.io.jaspar import representatives

# At full strength, the position embedding drowns out the sites. Saved models depend on this value.
_FAINT_POSITIONS = 0.1


def build_encoder(config: ProtraitConfig, n_latent: int) -> SequenceEncoder:
    """Return an untrained encoder, in evaluation mode."""
    assert config.length is not None
    kind, stem = _stem(config, config.length)
    n_tokens, n_outputs = math.ceil(config.length / stem.pool), n_latent + config.direct_path
    encoder = kind(
        length=config.length,
        n_latent=n_latent,
        stem=stem,  # type: ignore[arg-type]
        project=(SquaredLinear if config.site_pairs else nn.Linear)(config.n_filters, config.width),
        positions=_positions(config, n_tokens),
        blocks=_blocks(config, n_tokens, stem.pool),
        embedder=_embedder(config, math.ceil(n_tokens / math.prod(config.pools)), n_outputs),
        direct=DirectPath(n_tokens, stem.pool, config.n_filters, n_outputs) if config.direct_path else None,
    )
    return encoder.eval()


def _stem(config: ProtraitConfig, length: int) -> tuple[type[SequenceEncoder], MotifStem | DeepStem]:
    """Return the stem, after the kind of encoder that can read both strands with it."""
    if config.stem_pool == 1 and length > LONGEST_UNPOOLED:
        return OneStrandEncoder, DeepStem(config.n_filters)
    stem = (MotifStem if config.both_strands else OneStrandStem)(config.n_filters, pool=config.stem_pool)
    motifs = representatives(config.taxon, round(config.known_filters * config.n_filters))
    stem.start_from([torch.tensor(motif.cropped(FILTER_WIDTH).log_odds()).float() for motif in motifs])
    return SequenceEncoder if config.both_strands else OneStrandEncoder, stem


def _positions(config: ProtraitConfig, n_tokens: int) -> torch.Tensor:
    if config.position == "learned":
        return nn.Parameter(_FAINT_POSITIONS * torch.randn(n_tokens, config.width))
    strength = (config.position == "fixed") * (_FAINT_POSITIONS if config.site_pairs else 1)
    return nn.Buffer(strength * position_waves(n_tokens, config.width), persistent=False)


def _blocks(config: ProtraitConfig, n_tokens: int, token_bases: int) -> nn.Sequential:
    if config.encoder == "none":
        return nn.Sequential(MaxPool(math.prod(config.pools)))
    blocks = nn.Sequential()
    for pool in config.pools:
        mixer = _mixer(config, n_tokens, token_bases)
        blocks.append(Block(mixer, width=config.width, feed_forward=config.feed_forward, pool=pool))
        n_tokens, token_bases = math.ceil(n_tokens / pool), token_bases * pool
    return blocks


def _mixer(config: ProtraitConfig, n_tokens: int, token_bases: int) -> nn.Module:
    if config.encoder == "gru":
        return Recurrence(config.width)
    attend = {
        "probdep": ProbDep(config.sampling_factor),
        "transformer": FullAttention(),
        "longformer": WindowedAttention(config.sampling_factor),
    }[config.encoder]
    return SelfAttention(
        config.width,
        config.n_heads,
        Rotary(attend) if config.position == "rotary" else attend,
        DistanceBias(config.n_heads, n_tokens, token_bases) if config.site_pairs else None,
    )


def _embedder(config: ProtraitConfig, n_tokens: int, n_outputs: int) -> nn.Sequential:
    summary, n_kept = (GlobalMaxPool(), 1) if config.site_pairs else (nn.Flatten(), n_tokens)
    embedder = nn.Sequential(
        nn.Linear(config.width, config.embedder_width),
        nn.ELU(),
        summary,
        Dropout(config.dropout),
        nn.Linear(n_kept * config.embedder_width, n_outputs),
    )
    if not config.direct_path:
        return embedder.append(EluWithoutLevel())
    # The blocks then learn only what the direct path misses.
    for weights in embedder[-1].parameters():
        nn.init.zeros_(weights)
    return embedder
