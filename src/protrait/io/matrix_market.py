"""Matrix Market files, screened for SciPy: it reads R's integer 1e+05 as 1, and crashes on a null byte."""

import io
import re
from codecs import BOM_UTF8
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread

from protrait.data.counts import CHUNK_ENTRIES
from protrait.data.memory import require_memory
from protrait.io.text import DAMAGED_GZIP, open_binary

_ENTRY = np.dtype([("row", np.int32), ("column", np.int32), ("value", np.float64)])


def read_matrix(path: Path) -> sparse.coo_array:
    """Return the matrix as floats, or refuse one that would not fit in memory."""
    try:
        with open_binary(path) as file, io.BytesIO() as text:
            text.write(re.sub(rb"(?i)\binteger\b", b"real", file.readline().removeprefix(BOM_UTF8)))
            block = next((line for line in file if line.strip() and not line.lstrip().startswith(b"%")), b"")
            n_entries = mminfo(io.BytesIO(text.getvalue() + _screened(block) + b"\n"))[2]
            # Each entry is held twice: as text and parsed, then parsed and sorted by row.
            n_bytes = 2 * _ENTRY.itemsize * n_entries
            require_memory(n_bytes, f"Reading {path}", "Convert it to h5ad, and read it backed.")
            while block:
                text.write(_screened(block))
                block = file.read(CHUNK_ENTRIES) + file.readline()
            # SciPy also crashes on a last line with no ending.
            text.write(b"\n")
            text.seek(0)
            return sparse.coo_array(mmread(text, spmatrix=False))
    except (ValueError, OverflowError, *DAMAGED_GZIP) as error:
        raise ValueError(f"Cannot read {path} as a Matrix Market file: {error}") from error


def _screened(lines: bytes) -> bytes:
    if stray := lines.translate(None, b"0123456789.eE+- \t\r\n"):
        line = next(line for line in lines.splitlines() if stray[0] in line)
        raise ValueError(f"the line {line[:40]!r} holds more than plain numbers.")
    return lines
