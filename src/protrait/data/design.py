"""What is known of each cell besides its counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Design:
    """Each cell's batch, as a code below `n_batches`, and its other covariates as cells x terms."""

    batches: np.ndarray
    n_batches: int
    covariates: np.ndarray

    @classmethod
    def of_batches(cls, batches: np.ndarray, n_batches: int = 1) -> Self:
        """Return the design of cells that differ by batch alone."""
        return cls(np.asarray(batches, np.int64), n_batches, np.empty((len(batches), 0), np.float32))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the cells of all parts, in order."""
        batches, covariates = zip(*((part.batches, part.covariates) for part in parts), strict=True)
        return cls(np.concatenate(batches), parts[0].n_batches, np.concatenate(covariates))

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, cells: np.ndarray | slice) -> Self:
        return replace(self, batches=self.batches[cells], covariates=self.covariates[cells])

    def indicators(self) -> np.ndarray:
        """Return cells x batches, with a 1 in each cell's batch."""
        return (self.batches[:, None] == np.arange(self.n_batches)).astype(np.float32)

    def matrix(self) -> np.ndarray:
        """Return cells x terms. Batches come last, so that a new one adds a column and moves none."""
        return np.hstack([self.covariates, self.indicators()]) if self.n_batches > 1 else self.covariates
