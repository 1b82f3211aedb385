"""A binding motif as a table of base probabilities."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from protrait.seq.alphabet import decode


@dataclass(frozen=True, eq=False)
class Motif:
    """A position probability matrix.

    Parameters
    ----------
    id
        Matrix identifier, such as ``MA0035.5``.
    name
        The factor that binds it, such as ``GATA1``.
    probabilities
        Width x 4, for A, C, G and T. Counts are accepted: each row is scaled to sum to one.
    family
        Name shared by near-copies of this motif, where it is known.

    Examples
    --------
    >>> Motif("m1", "ac", [[9, 1, 0, 0], [0, 8, 1, 1]]).reverse_complement().consensus
    'GT'
    """

    id: str
    name: str
    probabilities: np.ndarray = field(repr=False)
    family: str | None = None

    def __post_init__(self) -> None:
        weights = np.asarray(self.probabilities, dtype=np.float64)
        if weights.ndim != 2 or weights.shape[1] != 4 or len(weights) == 0:
            raise ValueError(f"Motif {self.id!r} needs four values a position; its shape is {weights.shape}.")
        totals = weights.sum(axis=1, keepdims=True)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and totals.min() > 0):
            raise ValueError(
                f"Motif {self.id!r} has a negative, missing or all-zero position. "
                "Give counts or probabilities, not log-odds."
            )
        probabilities = weights / totals
        probabilities.flags.writeable = False
        object.__setattr__(self, "probabilities", probabilities)

    def __len__(self) -> int:
        return len(self.probabilities)

    @property
    def consensus(self) -> str:
        """The likeliest base at each position."""
        return decode(self.probabilities.argmax(axis=1))

    @property
    def information(self) -> np.ndarray:
        """Bits at each position, from 0 to 2."""
        return 2 + (self.probabilities * np.log2(np.maximum(self.probabilities, 1e-12))).sum(axis=1)

    def log_odds(self, pseudocount: float = 0.01) -> np.ndarray:
        """Return width x 4 log2 odds against uniform DNA, after adding `pseudocount` to each probability."""
        return np.log2(4 * (self.probabilities + pseudocount) / (1 + 4 * pseudocount))

    def reverse_complement(self) -> Self:
        """Return the same motif as read on the other strand."""
        return replace(self, probabilities=self.probabilities[::-1, ::-1])

    def cropped(self, width: int) -> Self:
        """Return the most informative stretch of at most `width` positions."""
        start = int(np.convolve(self.information, np.ones(min(width, len(self))), "valid").argmax())
        return replace(self, probabilities=self.probabilities[start : start + width])

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `n` binding sites, as n x width codes; stratified, so that each base gets its due share."""
        thresholds = self.probabilities.cumsum(axis=1)[:, :3]
        strata = rng.random((n, len(self), 1)).argsort(axis=0)
        return ((strata + rng.random(strata.shape)) / n >= thresholds).sum(axis=2).astype(np.uint8)
