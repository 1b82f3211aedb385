"""Matrix Market files, through SciPy's fast but trusting parser."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from scipy import sparse
from scipy.io import mminfo, mmread

from protrait.data.memory import require_memory
from protrait.io.text import DAMAGED_GZIP, open_binary

_BLOCK_BYTES = 1 << 20
# Two indices and a value, as read and again by row.
_BYTES_PER_ENTRY = 28
_NUMBER_BYTES = b"0123456789.eE+- \t\r\n"


def read_shape(path: Path) -> tuple[int, int]:
    """Return the numbers of rows and columns, or refuse a matrix that would not fit in memory."""
    with _opened(path) as file:
        n_rows, n_columns, n_entries, *_ = mminfo(file)
    require_memory(_BYTES_PER_ENTRY * n_entries, f"Reading {path}", "Convert it to h5ad, and read it backed.")
    return n_rows, n_columns


def read_matrix(path: Path) -> sparse.coo_array:
    """Return the matrix, as floats."""
    with _opened(path) as file:
        return sparse.coo_array(mmread(file, spmatrix=False))


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with open_binary(path) as file:
            yield io.BufferedReader(_Screened(file), _BLOCK_BYTES)
    except (ValueError, OverflowError, *DAMAGED_GZIP) as error:
        raise ValueError(f"Cannot read {path} as a Matrix Market file: {error}") from error


class _Screened(io.RawIOBase):
    """Hands SciPy only what it reads right.

    It ignores the rest of a value that it cannot parse, so that as integers R's 1e+05 is 1 and 2.5 is 2. It
    crashes on a null byte, and on a last line with no ending.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._blocks, self._block = self._screen(file), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._block.readinto(buffer):
            return size
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.readinto(buffer)

    @staticmethod
    def _screen(file: IO[bytes]) -> Iterator[bytes]:
        yield re.sub(rb"(?i)\binteger\b", b"real", file.readline(1024).removeprefix(BOM_UTF8))
        block = next((line for line in file if line.strip() and not line.lstrip().startswith(b"%")), b"")
        while block:
            if stray := block.translate(None, _NUMBER_BYTES):
                line = block[block.rfind(b"\n", 0, block.index(stray[:1])) + 1 :].partition(b"\n")[0]
                raise ValueError(f"the line {line[:40]!r} holds more than plain numbers.")
            yield block
            block = file.read(_BLOCK_BYTES)
        yield b"\n"
