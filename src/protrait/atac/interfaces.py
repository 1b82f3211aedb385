"""The halves of `logit = z . [w, 1] + b`: an encoder gives `z`, and a cell embedding `w` and `b`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from protrait.data.counts import Chunk

# Takes `(rows, starts, inserts)`, writes each insert over that row from its start, and gives the changes.
Edits = Callable[[Tensor, Tensor, Tensor], Tensor]


class Encoder(Protocol):
    """Maps rows of `length` DNA codes to `z`: `n_latent` numbers, and then the peak's overall level.

    Results are means over both strands. They lie on the encoder's device, wherever the input lies.
    """

    length: int
    n_latent: int

    def encode(self, codes: Tensor) -> Tensor:
        """Return `z` for any number of rows."""

    def editor(self, codes: Tensor) -> Edits:
        """Return the exact changes in `z` that edits of these rows make, sooner than `encode` would."""

    def estimator(self, codes: Tensor, weights: Tensor) -> Edits:
        """Return the changes in `z @ weights.T`, approximate if that is far sooner."""


@dataclass(frozen=True)
class CellWeights:
    """The embedding `w`, cells x latent, and each cell's log depth `b`."""

    w: Tensor
    b: Tensor

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Return the cells of all parts, in order."""
        return cls(*map(torch.cat, zip(*((part.w, part.b) for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.b)

    def __getitem__(self, cells: object) -> "CellWeights":
        return CellWeights(self.w[cells], self.b[cells])  # type: ignore[index]

    def at_depth(self, b: Tensor | float) -> "CellWeights":
        """Return the same cells, all at one log depth."""
        return CellWeights(self.w, torch.full_like(self.b, float(b)))

    def with_level(self) -> Tensor:
        """Return `[w, 1]`, the weights of all of `z`."""
        return torch.nn.functional.pad(self.w, (0, 1), value=1.0)

    def logits(self, z: Tensor) -> Tensor:
        """Return cells x peaks."""
        return torch.addmm(self.b[:, None], self.with_level(), z.T)


class CellEmbedding(Protocol):
    """Maps a chunk of counts, with its design, to its cells' weights."""

    def __call__(self, cells: Chunk) -> CellWeights:
        """Return `w` and `b`."""
