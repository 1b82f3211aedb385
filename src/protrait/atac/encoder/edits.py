"""Many small edits of a few sequences, each of which changes only a few of the stem's tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from protrait.atac.encoder.stem import MotifStem
from protrait.engine.threads import map_threads


class TokenCache:
    """The stem's tokens of the unedited rows."""

    @torch.no_grad()
    def __init__(self, stem: MotifStem, originals: Tensor) -> None:
        self._stem, self._padded = stem, stem.padded(originals)
        self._margin = (self._padded.shape[1] - originals.shape[1]) // 2
        self.tokens = stem.windows(self._padded)

    def rescan(self, rows: Tensor, starts: Tensor, inserts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first window that can see each edit, and the new tokens from there on."""
        pool, overhang, n_tokens = self._stem.pool, 2 * self._stem.reach, self.tokens.shape[1]
        starts = starts + self._margin
        n_windows = min((inserts.shape[1] + overhang - 2) // pool + 2, n_tokens)
        first = ((starts - overhang) // pool).clamp(0, n_tokens - n_windows)
        stretches = self._padded.unfold(1, n_windows * pool + overhang, pool)[rows, first]
        return first, self._stem.windows(overwritten(stretches, starts - first * pool, inserts))


def spans(rows: Tensor, starts: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Return the index of `width` places in each row, from its start on."""
    return rows[:, None], starts[:, None] + torch.arange(width, device=rows.device)


def overwritten(rows: Tensor, starts: Tensor, inserts: Tensor) -> Tensor:
    """Write each insert into its row, in place."""
    rows[spans(torch.arange(len(rows), device=rows.device), starts, inserts.shape[1])] = inserts
    return rows


@torch.no_grad()
def in_batches(function: Callable[..., Tensor], size: int, device: torch.device, *inputs: Tensor) -> Tensor:
    """Apply `function` to `size` rows of the inputs at a time, on `device`."""
    batches = list(zip(*(each.to(device).split(size) for each in inputs), strict=True))
    return torch.cat(map_threads(lambda batch: function(*batch), batches))
