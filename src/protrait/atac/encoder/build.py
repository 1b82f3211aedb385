"""Builds the encoder that the options describe."""

import torch

from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.motif_scan import FILTER_WIDTH
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.stem import MotifStem
from protrait.io.jaspar import representatives


def build_encoder(config: ProtraitConfig, n_latent: int) -> SequenceEncoder:
    """Return an untrained encoder, in evaluation mode."""
    assert config.length is not None
    encoder = SequenceEncoder(config, length=config.length, n_latent=n_latent)
    if isinstance(encoder.stem, MotifStem) and (n_known := round(config.known_filters * config.n_filters)):
        motifs = representatives(config.taxon, n_known)
        encoder.stem.start_from(
            [torch.tensor(m.cropped(FILTER_WIDTH).log_odds(0.02)).float() for m in motifs]
        )
    return encoder.eval()
