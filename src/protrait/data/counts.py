"""Count matrices of any storage, read as checked CSR chunks of cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from protrait.data.design import Design
from protrait.data.memory import require_memory

# Values in memory at a time: 64 MB with their indices, and enough that a read's overhead does not show.
CHUNK_ENTRIES = 2**23


class NotCountsError(ValueError):
    """The matrix holds values that no count can have."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive cells. `counts` is float32 with sorted indices and no stored zeros; do not change it."""

    rows: slice
    counts: sparse.csr_matrix
    design: Design
    missing: sparse.csr_matrix | None = None

    @classmethod
    def joined(cls, parts: Sequence["Chunk"]) -> "Chunk":
        """Return the cells of all parts, numbered from 0."""
        design = Design.joined([part.design for part in parts])
        missing = None if parts[0].missing is None else sparse.vstack([part.missing for part in parts], "csr")
        return cls(
            slice(0, len(design)), sparse.vstack([part.counts for part in parts], "csr"), design, missing
        )

    def __len__(self) -> int:
        return len(self.design)

    def __getitem__(self, cells: np.ndarray | slice) -> "Chunk":
        design, missing = self.design[cells], None if self.missing is None else self.missing[cells]
        return Chunk(slice(0, len(design)), self.counts[cells], design, missing)


class CountMatrix:
    """Cells x features, in memory or on disk. Every value is checked the first time that it is read.

    `columns` picks and orders the features. Non-zero entries of `missing` mark values that were not
    measured: they read as 0, whatever the matrix holds there.
    """

    def __init__(
        self,
        matrix: Any,
        *,
        cell_names: Any = None,
        feature_names: Any = None,
        columns: np.ndarray | None = None,
        design: Design | None = None,
        missing: Any = None,
        allow_fractional: bool = False,
    ) -> None:
        self._matrix = _by_row(matrix)
        self._missing = None if missing is None else _by_row(missing)
        n_cells, n_stored = map(int, matrix.shape)
        in_order = columns is None or np.array_equal(columns, np.arange(n_stored))
        self._columns = None if in_order else columns
        self.shape = (n_cells, n_stored if columns is None else len(columns))
        self.design = Design.of_batches(np.zeros(n_cells)) if design is None else design
        self.cell_names: Sequence = range(n_cells) if cell_names is None else cell_names
        self.feature_names: Sequence = range(self.shape[1]) if feature_names is None else feature_names
        self.in_memory = sparse.issparse(matrix) or isinstance(matrix, np.ndarray)
        self._allow_fractional = allow_fractional
        self._checked, self._stored_as_read = np.zeros((2, n_cells), bool)
        self._row_starts = _row_starts(self._matrix)

    def read(self, start: int, stop: int) -> Chunk:
        """Return the cells from `start` up to `stop`."""
        rows = slice(start, min(stop, self.shape[0]))
        counts, missing = self._csr(self._matrix, rows), None
        if self._missing is not None:
            missing = self._csr(self._missing, rows).astype(bool)
            counts = _without(counts, missing)
        if not self._checked[rows].all():
            self._check(counts, start)
            self._checked[rows] = True
        return Chunk(rows, counts, self.design[rows], missing)

    def chunks(self, max_rows: int | None = None) -> Iterator[Chunk]:
        """Yield all cells in order, in sequential reads of bounded size."""
        return (self.read(rows.start, rows.stop) for rows in self._spans(max_rows))

    def patterns(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield each chunk's rows, `indptr` and `indices`. Later passes over a tidy file skip its values."""
        for rows in self._spans(None):
            starts = self._row_starts[rows.start : rows.stop + 1]
            if self._stored_as_read[rows].all():
                indices = self._matrix.group["indices"][starts[0] : starts[-1]]
                yield rows, (starts - starts[0]).astype(np.int32), indices.astype(np.int32, copy=False)
                continue
            counts = self.read(rows.start, rows.stop).counts
            if hasattr(self._matrix, "group") and self._columns is None:
                stored = self._matrix.group["indices"][starts[0] : starts[-1]]
                self._stored_as_read[rows] = np.array_equal(stored, counts.indices)
            yield rows, counts.indptr, counts.indices

    def _spans(self, max_rows: int | None) -> Iterator[slice]:
        start = 0
        while start < self.shape[0]:
            fitting = np.searchsorted(self._row_starts, self._row_starts[start] + CHUNK_ENTRIES, "right") - 1
            stop = min(max(int(fitting), start + 1), start + (max_rows or self.shape[0]))
            yield slice(start, stop)
            start = stop

    def _csr(self, matrix: Any, rows: slice) -> sparse.csr_matrix:
        block = _slice_rows(matrix, rows)
        if self._columns is not None:
            block = block[:, self._columns]
        if not (block.has_canonical_format and block.data.all()):
            block = block.copy()
            block.sum_duplicates()
            block.eliminate_zeros()
        return block

    def _check(self, counts: sparse.csr_matrix, first_row: int) -> None:
        values = counts.data
        if not values.size:
            return
        if not (values.min() >= 0 and np.isfinite(values.max())):
            where = self._describe(counts, ~(np.isfinite(values) & (values >= 0)), first_row)
            raise NotCountsError(
                f"Counts must be finite and non-negative, but {where}. Use the raw counts, "
                "or for DGAN declare missing entries with `mask_layer=`."
            )
        if not self._allow_fractional and (fractional := values != np.rint(values)).any():
            raise NotCountsError(
                f"Expected raw counts, but {self._describe(counts, fractional, first_row)}, as in "
                "normalised data. For estimated, fractional counts, pass `allow_fractional=True`."
            )

    def _describe(self, counts: sparse.csr_matrix, is_bad: np.ndarray, first_row: int) -> str:
        entry = int(is_bad.argmax())
        cell = self.cell_names[first_row + int(np.searchsorted(counts.indptr, entry, "right")) - 1]
        feature = self.feature_names[counts.indices[entry]]
        return f"cell {cell!r} has {counts.data[entry]:.6g} for feature {feature!r}"


def _by_row(matrix: Any) -> Any:
    """Return a form of the matrix from which rows can be sliced cheaply."""
    if getattr(matrix, "format", None) == "csc" and not sparse.issparse(matrix):
        n_bytes = 16 * matrix.group["data"].shape[0]
        require_memory(n_bytes, "A matrix stored by column cannot be streamed, and", "Store it as CSR.")
        matrix = matrix.to_memory()
    return matrix.tocsr() if sparse.issparse(matrix) else matrix


def _row_starts(matrix: Any) -> np.ndarray:
    """Return how many stored values come before each row."""
    if sparse.issparse(matrix):
        return matrix.indptr.astype(np.int64)
    if hasattr(matrix, "group"):
        return np.asarray(matrix.group["indptr"][:], dtype=np.int64)
    return np.arange(matrix.shape[0] + 1, dtype=np.int64) * matrix.shape[1]


def _slice_rows(matrix: Any, rows: slice) -> sparse.csr_matrix:
    if not sparse.issparse(matrix):
        matrix = matrix[rows]
        if hasattr(matrix, "compute"):
            matrix = matrix.compute()
        if not sparse.issparse(matrix):
            return sparse.csr_matrix(np.asarray(matrix, dtype=np.float32))
        matrix, rows = matrix.tocsr(), slice(0, matrix.shape[0])
    starts = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    values = matrix.data[entries].astype(np.float32, copy=False)
    shape = (rows.stop - rows.start, matrix.shape[1])
    return sparse.csr_matrix((values, matrix.indices[entries], starts - starts[0]), shape=shape)


def _without(counts: sparse.csr_matrix, missing: sparse.csr_matrix) -> sparse.csr_matrix:
    # Multiplying by zero would keep a NaN, so the entries are found by their numbers.
    numbered = sparse.csr_matrix((np.arange(1, counts.nnz + 1), counts.indices, counts.indptr), counts.shape)
    counts = counts.copy()
    counts.data[numbered.multiply(missing).tocsr().data - 1] = 0
    counts.eliminate_zeros()
    return counts
