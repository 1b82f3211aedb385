"""PROTRAIT's module: `logit = z_p . [w_c, 1] + b_c`."""

import torch

from protrait.atac.cells.embedder import CellEmbedder
from protrait.atac.encoder.network import SequenceEncoder
from protrait.engine.fitted import FittedModule


class AccessibilityModule(FittedModule):
    """The encoder, and all that was fitted to the counts.

    `cells` holds `[w, b]` for each training cell, and `cell_keys` their fingerprints, made from `peak_keys`.
    `peak_effects` holds each peak's z, residual included, and `batch_offsets` batches x peaks logit offsets.
    """

    cells: torch.Tensor
    cell_keys: torch.Tensor
    peak_keys: torch.Tensor
    peak_effects: torch.Tensor
    batch_offsets: torch.Tensor
    reference_log_depth: torch.Tensor
    scores: torch.Tensor

    def __init__(self, encoder: SequenceEncoder | None, *, n_latent: int) -> None:
        super().__init__(*AccessibilityModule.__annotations__)
        self.encoder, self.n_latent = encoder, n_latent
        self.embedder = CellEmbedder()


def probabilities(
    cells: torch.Tensor, effects: torch.Tensor, offsets: torch.Tensor | None = None
) -> torch.Tensor:
    """Return cells x peaks from rows `[w, b]` and rows z."""
    logits = torch.addmm(effects[:, -1], cells[:, :-1], effects[:, :-1].T).add_(cells[:, -1:])
    return (logits if offsets is None else logits.add_(offsets)).sigmoid_()
