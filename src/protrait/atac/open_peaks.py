"""The binarised peak matrix, as products with dense matrices that take one sequential pass each."""

from collections.abc import Iterable
from copy import copy

import numba
import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from protrait.data.counts import CountMatrix
from protrait.data.design import Design
from protrait.engine.threads import map_threads, thread_parts

_THREADED_ENTRIES = 100_000
_BAND_PEAKS = 8192


class OpenPeaks:
    """Cells x peaks, 1 where a count was seen, less any hidden entries."""

    def __init__(self, counts: CountMatrix) -> None:
        self.shape, self.design = counts.shape, counts.design
        self._counts = counts
        self._hidden: sparse.csr_matrix | None = None
        self._in_memory = list(counts.patterns()) if counts.in_memory else None

    def hiding(self, entries: sparse.csr_matrix) -> "OpenPeaks":
        """Return the same matrix, with these open entries read as zeros."""
        view = copy(self)
        view._hidden = entries
        return view

    def dot(self, per_peak: torch.Tensor) -> torch.Tensor:
        """Return, for each cell, the sum of the rows of its open peaks."""
        per_peak = per_peak.float().contiguous()
        sums = torch.empty(self.shape[0], per_peak.shape[1])
        for rows, starts, peaks in self._blocks():
            sums[rows] = sum_open(starts, peaks, per_peak)
        if self._hidden is not None:
            sums -= sum_open(self._hidden.indptr, self._hidden.indices, per_peak)
        return sums

    def transposed_dot(self, per_cell: torch.Tensor) -> torch.Tensor:
        """Return, for each peak, the sum of the rows of the cells in which it is open."""
        values = per_cell.float().contiguous().numpy()
        sums = np.zeros((self.shape[1], values.shape[1]), np.float32)
        for rows, starts, peaks in self._blocks():
            _spread(starts, peaks, values[rows], sums)
        if self._hidden is not None:
            _spread(self._hidden.indptr, self._hidden.indices, -values, sums)
        return torch.from_numpy(sums)

    def batch_totals(self) -> torch.Tensor:
        """Return batches x peaks: in how many of a batch's cells each peak is open."""
        totals = np.zeros((self.design.n_batches, self.shape[1]), np.float32)
        for rows, starts, peaks in self._blocks():
            _count(starts, peaks, self.design.batches[rows], totals, 1)
        if self._hidden is not None:
            _count(self._hidden.indptr, self._hidden.indices, self.design.batches, totals, -1)
        return torch.from_numpy(totals)

    def fingerprints(self, peak_keys: np.ndarray) -> np.ndarray:
        """Return each cell's `fingerprints`."""
        parts = [
            fingerprints(starts, peaks, self.design[rows], peak_keys)
            for rows, starts, peaks in self._blocks()
        ]
        return np.concatenate(parts)

    def rows(self, cells: np.ndarray) -> sparse.csr_matrix:
        """Return the given cells, which must be in ascending order."""
        parts = []
        for rows, starts, peaks in self._blocks():
            block = sparse.csr_matrix(
                (np.ones(len(peaks), bool), peaks, starts), (len(starts) - 1, self.shape[1])
            )
            parts.append(block[cells[(cells >= rows.start) & (cells < rows.stop)] - rows.start])
        is_open = sparse.vstack(parts, format="csr")
        return is_open if self._hidden is None else is_open > self._hidden[cells]

    def subset(self, cells: np.ndarray) -> "OpenPeaks":
        """Return the given cells, in memory."""
        return OpenPeaks(CountMatrix(self.rows(cells), design=self.design[cells]))

    def _blocks(self) -> Iterable[tuple[slice, np.ndarray, np.ndarray]]:
        return self._in_memory or self._counts.patterns()


def sum_open(starts: np.ndarray, peaks: np.ndarray, per_peak: torch.Tensor) -> torch.Tensor:
    """Return the product of a binary CSR matrix, given by its index arrays, and a dense one."""
    indices, offsets = (
        torch.from_numpy(np.require(each, requirements="W")).to(per_peak.device) for each in (peaks, starts)
    )
    return functional.embedding_bag(indices, per_peak, offsets, mode="sum", include_last_offset=True)


def fingerprints(starts: np.ndarray, peaks: np.ndarray, design: Design, peak_keys: np.ndarray) -> np.ndarray:
    """Return a 64-bit number that identifies each cell by its batch and open peaks.

    Names cannot do that: barcodes and row numbers recur from one sample to the next.
    """
    return _row_sums(starts, peaks, peak_keys) + design.batches


def _spread(starts: np.ndarray, peaks: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    def add_to(part: slice) -> None:
        _add_rows(starts, peaks, values, sums, part.start, part.stop)

    map_threads(add_to, thread_parts(len(sums), most_parts=len(peaks) // _THREADED_ENTRIES))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_rows(
    starts: np.ndarray, peaks: np.ndarray, values: np.ndarray, sums: np.ndarray, first: int, last: int
) -> None:
    cursors = starts[:-1].copy()
    for cell in range(len(cursors)):
        cursors[cell] += np.searchsorted(peaks[starts[cell] : starts[cell + 1]], first)
    # One band of peaks at a time keeps the sums in the cache, which is three times faster.
    for band in range(first, last, _BAND_PEAKS):
        stop = min(band + _BAND_PEAKS, last)
        for cell in range(len(cursors)):
            entry, end = np.uint64(cursors[cell]), np.uint64(starts[cell + 1])
            while entry < end and peaks[entry] < stop:
                peak = np.uint64(peaks[entry])
                for column in range(values.shape[1]):
                    sums[peak, column] += values[cell, column]
                entry += np.uint64(1)
            cursors[cell] = entry


@numba.njit(cache=True, nogil=True)
def _row_sums(starts: np.ndarray, peaks: np.ndarray, keys: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(starts) - 1, keys.dtype)
    for cell in range(len(sums)):
        for entry in range(starts[cell], starts[cell + 1]):
            sums[cell] += keys[peaks[entry]]
    return sums


@numba.njit(cache=True, nogil=True)
def _count(starts: np.ndarray, peaks: np.ndarray, batches: np.ndarray, totals: np.ndarray, sign: int) -> None:
    for cell in range(len(starts) - 1):
        for entry in range(starts[cell], starts[cell + 1]):
            totals[batches[cell], peaks[entry]] += sign
