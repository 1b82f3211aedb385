"""Windows of DNA from a FASTA, BGZF or 2bit genome."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import py2bit
from numpy.typing import ArrayLike

from protrait.genome.fasta import Fasta
from protrait.genome.regions import contig_key
from protrait.seq.alphabet import N, encode

_TWO_BIT_MAGIC = bytes.fromhex("4327411a")


class Genome:
    """A genome file, open for reading. Contigs go by their UCSC or Ensembl names alike."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.is_file():
            raise FileNotFoundError(f"No genome file at {self.path}; pass the path of a FASTA or 2bit file.")
        with self.path.open("rb") as file:
            is_two_bit = file.read(4) == _TWO_BIT_MAGIC
        self._source = _TwoBit(self.path) if is_two_bit else Fasta(self.path)
        self.lengths: dict[str, int] = self._source.lengths
        self._aliases: dict[str, list[str]] = {}
        for name in self.lengths:
            self._aliases.setdefault(contig_key(name), []).append(name)

    def resolve(self, contig: str) -> str | None:
        """Return the genome's own name for a contig, or None if it has no single match."""
        if contig in self.lengths:
            return contig
        matches = self._aliases.get(contig_key(contig), [])
        return matches[0] if len(matches) == 1 else None

    def contig_lengths(self, contigs: ArrayLike) -> np.ndarray:
        """Return each contig's length, or 0 where the genome lacks it."""
        lengths = np.zeros(np.size(contigs), dtype=np.int64)
        for contig, rows in self._rows_by_contig(contigs):
            lengths[rows] = self.lengths[contig]
        return lengths

    def fetch(self, contigs: ArrayLike, starts: ArrayLike, length: int) -> np.ndarray:
        """Return uint8 codes, windows x `length`, from 0-based starts; N wherever the genome has no base."""
        starts = np.asarray(starts, dtype=np.int64)
        windows = np.full((len(starts), length), N, dtype=np.uint8)
        for contig, rows in self._rows_by_contig(contigs):
            # In file order, each compressed block is unpacked once.
            for row in rows[np.argsort(starts[rows])]:
                start = int(starts[row])
                low, high = max(start, 0), min(start + length, self.lengths[contig])
                if low < high:
                    windows[row, low - start : high - start] = encode(self._source.read(contig, low, high))
        return windows

    def close(self) -> None:
        """Release the file."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _rows_by_contig(self, contigs: ArrayLike) -> Iterator[tuple[str, np.ndarray]]:
        names = pd.Series(np.asarray(contigs))
        for name, rows in names.groupby(names, sort=False).indices.items():
            if (contig := self.resolve(str(name))) is not None:
                yield contig, rows


class _TwoBit:
    def __init__(self, path: Path) -> None:
        try:
            self._file = py2bit.open(str(path))
            self.lengths: dict[str, int] = self._file.chroms()
            # Only reading the last base shows that the file is whole.
            for contig, length in list(self.lengths.items())[-1:]:
                self.read(contig, length - 1, length)
        except RuntimeError as error:
            raise ValueError(f"The 2bit file {path} is damaged or cut short; download it again.") from error

    def read(self, contig: str, start: int, end: int) -> str:
        return self._file.sequence(contig, start, end)

    def close(self) -> None:
        self._file.close()
