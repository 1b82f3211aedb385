"""Build samtools' `.fai` and `.gzi` indexes.

pyfaidx builds them line by line in Python, which takes longer for a mammal than everything else we do.
"""

import struct
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

_BLOCK_BYTES = 1 << 20
_BGZF_HEADER_BYTES = 18


@dataclass
class _Record:
    offset: int
    bases: int = 0
    line_bases: int = 0
    line_bytes: int = 0
    ended: bool = False

    def add(self, line: bytes, repeats: int) -> bool:
        """Count lines like `line`; return whether every base still has a computable position."""
        bases = len(line.rstrip())
        if bases == 0:
            self.ended = True
            self.offset += 0 if self.bases else len(line) * repeats
            return True
        if self.bases == 0:
            self.line_bases, self.line_bytes, self.ended = bases, len(line), False
        is_full = (bases, len(line)) == (self.line_bases, self.line_bytes)
        fits = not self.ended and (is_full or (repeats == 1 and bases <= self.line_bases))
        self.bases += bases * repeats
        self.ended = not is_full
        return fits


def fai_text(file: IO[bytes]) -> str:
    """Return the `.fai` index of an open FASTA file."""
    records: dict[str, _Record] = {}
    name, offset, line_number = "", 0, 1
    for raw, repeats in _runs_of_lines(file):
        line = raw.removeprefix(BOM_UTF8)
        offset += len(raw) * repeats
        if line.startswith(b">"):
            if b"\r" in line.rstrip():
                raise ValueError("its lines end in a bare carriage return; convert them with `mac2unix`.")
            name = "".join(line[1:].decode("ascii", "replace").split()[:1])
            if not name or name in records:
                raise ValueError(f"line {line_number:,} needs a name of its own, but has {name!r}.")
            records[name] = _Record(offset)
        elif not records:
            if line.strip() and not line.startswith((b";", b"#")):
                raise ValueError(f"line {line_number:,} starts with {line[:20]!r}, not with '>' and a name.")
        elif line.rstrip() != line.rstrip(b"\r\n") and line.strip():
            raise ValueError(f"line {line_number:,} ends in a space; remove such spaces.")
        elif not records[name].add(line, repeats):
            raise ValueError(
                f"the lines of {name} differ in length near line {line_number:,}; "
                "rewrap the file, for example with `seqkit seq -w 60`."
            )
        line_number += repeats
    if not records:
        raise ValueError("it holds no sequence.")
    return "".join(
        f"{key}\t{r.bases}\t{r.offset}\t{r.line_bases}\t{r.line_bytes}\n" for key, r in records.items()
    )


def _runs_of_lines(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield a line and how many lines of its length start with it. A header is a run of its own."""
    while block := file.read(_BLOCK_BYTES) + file.readline():
        data = np.frombuffer(block, dtype=np.uint8)
        starts = np.concatenate([[0], np.flatnonzero(data[:-1] == ord("\n")) + 1])
        sizes = np.diff(starts, append=len(block))
        # A run must not span lines whose length holds other things than bases.
        alone = (data[starts] == ord(">")) | (data[starts] == BOM_UTF8[0])
        alone[-1] = True
        kinds = 2 * sizes + (data[np.maximum(starts + sizes - 2, starts)] <= ord(" "))
        firsts = np.flatnonzero(np.concatenate([[True], alone[1:] | alone[:-1] | (kinds[1:] != kinds[:-1])]))
        for first, repeats in zip(firsts.tolist(), np.diff(firsts, append=len(starts)).tolist(), strict=True):
            yield block[starts[first] : starts[first] + sizes[first]], repeats


def is_bgzf_header(header: bytes) -> bool:
    """Tell a BGZF block's first bytes from those of plain gzip."""
    return len(header) == _BGZF_HEADER_BYTES and header[:4] == b"\x1f\x8b\x08\x04" and header[12:14] == b"BC"


def gzi_bytes(path: Path) -> bytes:
    """Return the `.gzi` index of a BGZF file: where each block starts, packed and unpacked."""
    starts, packed, unpacked, last_size = [], 0, 0, 0
    with path.open("rb", buffering=0) as file:
        while header := file.read(_BGZF_HEADER_BYTES):
            end = packed + int.from_bytes(header[16:], "little") + 1
            file.seek(max(end - 4, 0))
            size = file.read(4)
            if not is_bgzf_header(header) or len(size) < 4:
                raise ValueError(f"it is damaged or cut short at byte {packed:,}; download it again.")
            last_size = int.from_bytes(size, "little")
            if packed and last_size:
                starts += [packed, unpacked]
            packed, unpacked = end, unpacked + last_size
    if last_size:
        raise ValueError("it lacks BGZF's closing block, so it is cut short; download it again.")
    return struct.pack(f"<{len(starts) + 1}Q", len(starts) // 2, *starts)
