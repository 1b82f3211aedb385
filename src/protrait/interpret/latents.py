"""Latent vectors of many sequences, and of many small edits of a few."""

from collections.abc import Callable

import numpy as np
import torch

from protrait.nn.encoder import SequenceEncoder
from protrait.nn.stem import MotifStem

Editor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class SequenceReader:
    """An encoder that takes and gives NumPy arrays, averaged over both strands."""

    def __init__(self, encoder: SequenceEncoder) -> None:
        self.encoder, self.length = encoder.eval(), encoder.length
        self._device = next(encoder.parameters()).device

    def latents(self, codes: np.ndarray) -> np.ndarray:
        """Return sequences x latent."""
        return self._batched(self.encoder.both_strands, codes)

    def editor(self, codes: np.ndarray) -> Editor:
        """Return a function of `(rows, starts, inserts)` that gives the latents of the edited rows."""
        stem, originals = self.encoder.stem, self._tensor(codes)
        if isinstance(stem, MotifStem) and stem.both_strands:
            edit = self._local_edit(stem, originals)
        else:

            def edit(rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor) -> torch.Tensor:
                return self.encoder.both_strands(_overwritten(originals[rows], starts, inserts))

        return lambda rows, starts, inserts: self._batched(edit, rows, starts, inserts)

    @torch.inference_mode()
    def _local_edit(self, stem: MotifStem, originals: torch.Tensor) -> Callable[..., torch.Tensor]:
        """Return an edit that scans again only the windows which can see the change."""
        padded = stem.padded(originals)
        tokens, margin, overhang = stem.windows(padded), (padded.shape[1] - self.length) // 2, 2 * stem.reach

        def edit(rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor) -> torch.Tensor:
            starts = starts + margin
            n_windows = min((inserts.shape[1] + overhang - 2) // stem.pool + 2, tokens.shape[1])
            first = ((starts - overhang) // stem.pool).clamp(0, tokens.shape[1] - n_windows)
            stretches = padded.unfold(1, n_windows * stem.pool + overhang, stem.pool)[rows, first]
            changed = stem.windows(_overwritten(stretches, starts - first * stem.pool, inserts))
            return self.encoder.trunk_both_strands(_overwritten(tokens[rows], first, changed))

        return edit

    @torch.inference_mode()
    def _batched(self, function: Callable[..., torch.Tensor], *arrays: np.ndarray) -> np.ndarray:
        batches = zip(*(self._tensor(array).split(self.encoder.batch_size) for array in arrays), strict=True)
        return torch.cat([function(*batch) for batch in batches]).float().cpu().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)


def _overwritten(rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor) -> torch.Tensor:
    """Write each insert into its row, in place."""
    which = torch.arange(len(rows), device=rows.device)[:, None]
    rows[which, starts[:, None] + torch.arange(inserts.shape[1], device=rows.device)] = inserts
    return rows
