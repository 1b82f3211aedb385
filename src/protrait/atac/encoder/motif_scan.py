"""A convolution over DNA codes, fused with max-pooling, for CPUs.

On one-hot DNA, a filter's score is a sum of table rows, one for each 3-mer under it. The full score map is
never stored, and the gradient touches only the position that won each window. Scores are integers whose
lowest bits hold the position, so one maximum finds both.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Saved models depend on the width. `_find_winners` is written out for its five 3-mers.
FILTER_WIDTH, _WORD = 15, 3
_N_WORDS = FILTER_WIDTH // _WORD
# Keeps a sum of five rounded scores from overflowing.
_HEADROOM = 0.99
# In 16 bits, positions in wider windows would leave too little room for the score.
_WIDEST_COARSE_POOL = 32


def scan(codes: Tensor, letter_scores: Tensor, pool: int, *, coarse: bool = False) -> Tensor:
    """Return each filter's best score in each window, as batch x windows x filters.

    `codes` is batch x (windows * pool + 14). `letter_scores` is 15 x 5 letters x 2 strands x filters.
    `coarse` scores take half the time, and are right to about a five-hundredth of a filter's highest.
    """
    first, second, third = letter_scores.flatten(2).unflatten(0, (_N_WORDS, _WORD)).unbind(1)
    table = first[:, :, None, None] + second[:, None, :, None] + third[:, None, None, :]
    n_letters = letter_scores.shape[1]
    words = (codes[:, :-2] * n_letters + codes[:, 1:-1]) * n_letters + codes[:, 2:]
    n_bytes = 2 if coarse and pool <= _WIDEST_COARSE_POOL else table.itemsize
    return _Scan.apply(words.contiguous().numpy(), table.flatten(1, 3), pool, n_bytes)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, words: np.ndarray, table: Tensor, pool: int, n_bytes: int) -> Tensor:
        place_bits = (pool - 1).bit_length()
        highest = table.abs().amax(1).sum(0).view(2, -1).amax(0).clamp(min=1e-12)
        units = highest / (_HEADROOM * 2.0 ** (8 * n_bytes - 1 - place_bits))
        rows = (table / units.repeat(2)).round_().to(getattr(torch, f"int{8 * n_bytes}")) << place_bits
        shape = (len(words), (words.shape[1] + _WORD - FILTER_WIDTH) // pool, len(units))
        best, winners = table.new_empty(shape), np.empty(shape, np.int32)
        _find_winners(
            words, rows.contiguous().numpy(), units.numpy(), pool, place_bits, best.numpy(), winners
        )
        ctx.found = words, winners, tuple(table.shape)
        return best

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        words, winners, shape = ctx.found
        table = _credit_winners(words, winners, gradient.contiguous().numpy(), shape)
        return None, torch.from_numpy(table), None, None


@numba.njit(cache=True, nogil=True, fastmath=True)
def _find_winners(
    words: np.ndarray,
    table: np.ndarray,
    units: np.ndarray,
    pool: int,
    place_bits: int,
    best: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Fill `best`, and `winners` with twice the winning position, plus 1 on the reverse strand."""
    narrow, n_filters = table.dtype.type, len(units)
    top, place_mask = np.empty(2 * n_filters, table.dtype), narrow((1 << place_bits) - 1)
    for row in range(best.shape[0]):
        word = words[row]
        for window in range(best.shape[1]):
            top[:] = np.iinfo(table.dtype).min
            for place in range(pool):
                at = window * pool + place
                a, b, c = table[0, word[at]], table[1, word[at + 3]], table[2, word[at + 6]]
                d, e = table[3, word[at + 9]], table[4, word[at + 12]]
                for channel in range(len(top)):
                    score = narrow(a[channel] + b[channel] + c[channel] + d[channel] + e[channel] + place)
                    top[channel] = max(score, top[channel])
            reverse = top[n_filters:]
            for unit in range(n_filters):
                score = max(top[unit], reverse[unit])
                best[row, window, unit] = units[unit] * narrow(score >> place_bits)
                winners[row, window, unit] = 2 * (window * pool + (score & place_mask)) + (
                    reverse[unit] > top[unit]
                )


@numba.njit(cache=True, nogil=True)
def _credit_winners(
    words: np.ndarray, winners: np.ndarray, gradients: np.ndarray, shape: tuple
) -> np.ndarray:
    table = np.zeros(shape, gradients.dtype)
    n_filters = winners.shape[2]
    for row in range(winners.shape[0]):
        for window in range(winners.shape[1]):
            for unit in range(n_filters):
                gradient, winner = gradients[row, window, unit], winners[row, window, unit]
                at, channel = np.uint32(winner >> 1), np.uint32(unit + (winner & 1) * n_filters)
                for step in range(_N_WORDS):
                    table[step, words[row, at + np.uint32(_WORD * step)], channel] += gradient
    return table
