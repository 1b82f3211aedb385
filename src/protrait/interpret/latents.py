"""Latent vectors of many sequences, and of many small edits of a few."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.stem import MotifStem
from protrait.engine.threads import map_threads

Editor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_ESTIMATES_AT_ONCE = 1024


class SequenceReader:
    """An encoder that takes and gives NumPy arrays, averaged over both strands."""

    def __init__(self, encoder: SequenceEncoder) -> None:
        self.encoder, self.length = encoder.eval(), encoder.length
        self._device = next(encoder.parameters()).device
        self._has_windows = isinstance(encoder.stem, MotifStem) and encoder.stem.both_strands

    def checksum(self) -> int:
        """Return a number that changes with the encoder's weights."""
        values = torch.cat([value.flatten().float() for value in self.encoder.state_dict().values()])
        return hash(values.cpu().numpy().tobytes())

    def latents(self, codes: np.ndarray) -> np.ndarray:
        """Return sequences x latent."""
        return self.encoder.encode(self._tensor(codes)).float().cpu().numpy()

    def editor(self, codes: np.ndarray) -> Editor:
        """Return a function of `(rows, starts, inserts)` that gives the edits' changes in the latents."""
        originals, before = self._tensor(codes), self._tensor(self.latents(codes))
        scan = _Scan(self.encoder.stem, originals) if self._has_windows else None

        def edit(rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor) -> torch.Tensor:
            if scan is None:
                after = self.encoder.both_strands(_overwritten(originals[rows], starts, inserts))
            else:
                tokens = _overwritten(scan.tokens[rows], *scan.again(rows, starts, inserts))
                after = self.encoder.trunk_both_strands(tokens)
            return after - before[rows]

        return partial(self._batched, edit, self.encoder.batch_size)

    def estimator(self, codes: np.ndarray, *, weights: np.ndarray) -> Editor:
        """Return an editor that gives edits x `weights` changes in logit, approximate but far sooner.

        Motif matches are exact. The layers above them are replaced by their slopes at the unedited row.
        """
        if not self._has_windows:
            exact = self.editor(codes)
            return lambda *edits: exact(*edits) @ weights.T
        scan = _Scan(self.encoder.stem, self._tensor(codes))
        slopes = self._slopes(scan.tokens, self._tensor(weights))

        def estimate(rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor) -> torch.Tensor:
            first, changed = scan.again(rows, starts, inserts)
            where = _spans(rows, first, changed.shape[1])
            return torch.einsum("etf,etwf->ew", changed - scan.tokens[where], slopes[where])

        return partial(self._batched, estimate, _ESTIMATES_AT_ONCE)

    @torch.enable_grad()
    def _slopes(self, tokens: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Return rows x tokens x weights x filters."""
        tokens = tokens.detach().requires_grad_()
        logits = weights @ self.encoder.trunk_both_strands(tokens).sum(0)
        return torch.stack([torch.autograd.grad(one, tokens, retain_graph=True)[0] for one in logits], dim=2)

    @torch.no_grad()
    def _batched(self, function: Callable[..., torch.Tensor], size: int, *arrays: np.ndarray) -> np.ndarray:
        batches = list(zip(*(self._tensor(array).split(size) for array in arrays), strict=True))
        return torch.cat(map_threads(lambda batch: function(*batch), batches)).float().cpu().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)


class _Scan:
    """The stem's tokens of some rows, of which an edit changes only a few."""

    @torch.no_grad()
    def __init__(self, stem: Any, originals: torch.Tensor) -> None:
        self._stem, self._padded = stem, stem.padded(originals)
        self._margin = (self._padded.shape[1] - originals.shape[1]) // 2
        self.tokens = stem.windows(self._padded)

    def again(
        self, rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the first window that can see each edit, and the new tokens from there on."""
        pool, overhang, n_tokens = self._stem.pool, 2 * self._stem.reach, self.tokens.shape[1]
        starts = starts + self._margin
        n_windows = min((inserts.shape[1] + overhang - 2) // pool + 2, n_tokens)
        first = ((starts - overhang) // pool).clamp(0, n_tokens - n_windows)
        stretches = self._padded.unfold(1, n_windows * pool + overhang, pool)[rows, first]
        return first, self._stem.windows(_overwritten(stretches, starts - first * pool, inserts))


def _spans(rows: torch.Tensor, starts: torch.Tensor, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    return rows[:, None], starts[:, None] + torch.arange(width, device=rows.device)


def _overwritten(rows: torch.Tensor, starts: torch.Tensor, inserts: torch.Tensor) -> torch.Tensor:
    """Write each insert into its row, in place."""
    rows[_spans(torch.arange(len(rows), device=rows.device), starts, inserts.shape[1])] = inserts
    return rows
