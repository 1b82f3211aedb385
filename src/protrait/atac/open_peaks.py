"""The binarised peak matrix, as products with dense matrices that take one sequential pass each."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import partial
from itertools import pairwise

import numba
import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from protrait.data.counts import CountMatrix
from protrait.data.design import Design
from protrait.engine.threads import map_threads

# The sums of this many peaks stay in the cache, which makes the product eight times faster than SciPy's.
_BAND_PEAKS = 8192


class OpenPeaks:
    """Cells x peaks, 1 where a count was seen, less any hidden entries."""

    def __init__(self, counts: CountMatrix) -> None:
        self.shape, self.design, self._counts = counts.shape, counts.design, counts
        self._hidden = sparse.csr_matrix(self.shape, dtype=bool)
        self._in_memory = list(counts.patterns()) if counts.in_memory else None

    def hiding(self, entries: sparse.csr_matrix) -> "OpenPeaks":
        """Return the same matrix, with these open entries read as zeros."""
        view = copy(self)
        view._hidden = entries
        return view

    def dot(self, per_peak: Tensor) -> Tensor:
        """Return, for each cell, the sum of the rows of its open peaks."""
        per_peak = per_peak.float().contiguous()
        sums = torch.zeros(self.shape[0], per_peak.shape[1])
        for sign, rows, starts, peaks in self._terms():
            sums[rows].add_(sum_open(starts, peaks, per_peak), alpha=sign)
        return sums

    def transposed_dot(self, per_cell: Tensor) -> Tensor:
        """Return, for each peak, the sum of the rows of the cells in which it is open."""
        values = per_cell.float().contiguous().numpy()
        sums = np.zeros((self.shape[1], values.shape[1]), np.float32)
        n_bands = max(self.shape[1] // _BAND_PEAKS, torch.get_num_threads())
        bands = list(pairwise(np.linspace(0, self.shape[1], n_bands + 1, dtype=int)))
        for sign, rows, starts, peaks in self._terms():
            map_threads(partial(_add_rows, starts, peaks, sign * values[rows], sums), bands)
        return torch.from_numpy(sums)

    def batch_totals(self) -> Tensor:
        """Return batches x peaks: in how many of a batch's cells each peak is open."""
        totals = np.zeros((self.design.n_batches, self.shape[1]), np.float32)
        for sign, rows, starts, peaks in self._terms():
            offsets = np.repeat(self.design.batches[rows] * self.shape[1], np.diff(starts))
            np.add.at(totals.ravel(), offsets + peaks, np.float32(sign))
        return torch.from_numpy(totals)

    def fingerprints(self, peak_keys: np.ndarray) -> np.ndarray:
        """Return each cell's `fingerprints`."""
        return np.concatenate(
            [
                fingerprints(starts, peaks, self.design[rows], peak_keys)
                for rows, starts, peaks in self._blocks()
            ]
        )

    def rows(self, cells: np.ndarray) -> sparse.csr_matrix:
        """Return the given cells, which must be in ascending order."""
        parts = []
        for rows, starts, peaks in self._blocks():
            block = sparse.csr_matrix(
                (np.ones(len(peaks), bool), peaks, starts), (len(starts) - 1, self.shape[1])
            )
            parts.append(block[cells[(cells >= rows.start) & (cells < rows.stop)] - rows.start])
        return sparse.vstack(parts, format="csr") > self._hidden[cells]

    def subset(self, cells: np.ndarray) -> "OpenPeaks":
        """Return the given cells, in memory."""
        return OpenPeaks(CountMatrix(self.rows(cells), design=self.design[cells]))

    def _blocks(self) -> Iterable[tuple[slice, np.ndarray, np.ndarray]]:
        return self._in_memory or self._counts.patterns()

    def _terms(self) -> Iterator[tuple[int, slice, np.ndarray, np.ndarray]]:
        """Yield the blocks, and then the hidden entries, each with the sign by which it counts."""
        yield from ((1, *block) for block in self._blocks())
        if self._hidden.nnz:
            yield -1, slice(None), self._hidden.indptr, self._hidden.indices


def sum_open(starts: np.ndarray, peaks: np.ndarray, per_peak: Tensor) -> Tensor:
    """Return the product of a binary CSR matrix, given by its index arrays, and a dense one."""
    indices, offsets = (
        torch.from_numpy(np.require(each, requirements="W")).to(per_peak.device) for each in (peaks, starts)
    )
    return functional.embedding_bag(indices, per_peak, offsets, mode="sum", include_last_offset=True)


def fingerprints(starts: np.ndarray, peaks: np.ndarray, design: Design, peak_keys: np.ndarray) -> np.ndarray:
    """Return a 64-bit number that identifies each cell by its batch and open peaks.

    Names cannot do that: barcodes and row numbers recur from one sample to the next.
    """
    return np.diff(np.cumulative_sum(peak_keys[peaks], include_initial=True)[starts]) + design.batches


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_rows(
    starts: np.ndarray, peaks: np.ndarray, values: np.ndarray, sums: np.ndarray, band: tuple[int, int]
) -> None:
    for cell in range(len(starts) - 1):
        own = peaks[starts[cell] : starts[cell + 1]]
        for peak in own[np.searchsorted(own, band[0]) : np.searchsorted(own, band[1])]:
            for column in range(values.shape[1]):
                sums[np.uint64(peak), column] += values[cell, column]
