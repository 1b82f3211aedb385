"""Motif files: MEME, JASPAR and HOMER in, MEME out.

Biopython rounds MEME's probabilities (0.01 becomes 0), and memelite fails on a matrix that states no width.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from protrait.io.atomic import refuse_existing, replacing
from protrait.io.text import numbered_lines
from protrait.seq.alphabet import BASES
from protrait.seq.motif import Motif

# Stated limits, which bound the time and memory of scanning.
MOST_MOTIFS, WIDEST_MOTIF = 10_000, 100

_HEADER = re.compile(r"(>|MOTIF\s)\s*(.*)")
_BASE_LABEL = re.compile(r"([ACGT])(?![A-Z])[\s:|\[]*(.*)", re.IGNORECASE)
_MATRIX_ROW = re.compile(r"(?:[ACGT][\s:|\[]+)?\d[\d.]*(?:\s+\d[\d.]*){3,}[\s\]]*")
_MEME_WIDTH = re.compile(r"\bw\s*=\s*(\d+)")


@dataclass
class _Record:
    where: str
    title: str
    is_meme: bool
    lines: list[tuple[int, str]] = field(default_factory=list)


def read_motifs(path: str | PathLike[str]) -> list[Motif]:
    """Read every motif of a MEME, JASPAR or HOMER file, plain or gzip, with unrounded probabilities."""
    path = Path(path).expanduser()
    motifs: list[Motif] = []
    for record in _records(path):
        if len(motifs) == MOST_MOTIFS:
            raise ValueError(f"{path} holds more than {MOST_MOTIFS:,} motifs; split it.")
        try:
            motif = _meme_motif(record) if record.is_meme else _jaspar_or_homer_motif(record)
        except ValueError as error:
            raise ValueError(f"Cannot read the motif at {record.where}: {error}") from None
        motifs.append(motif)
    if not motifs:
        raise ValueError(f"{path} holds no motif: no line starts with 'MOTIF' (MEME) or '>' (JASPAR, HOMER).")
    return motifs


def write_meme(path: str | PathLike[str], motifs: Iterable[Motif], *, overwrite: bool = False) -> None:
    """Write motifs in MEME's minimal format."""
    path = Path(path).expanduser()
    refuse_existing(path, overwrite=overwrite)
    lines = ["MEME version 4", "", "ALPHABET= ACGT", "", "strands: + -", ""]
    lines += ["Background letter frequencies", "A 0.25 C 0.25 G 0.25 T 0.25", ""]
    for motif in motifs:
        lines.append("MOTIF " + " ".join("_".join(label.split()) for label in (motif.id, motif.name)))
        lines.append(f"letter-probability matrix: alength= 4 w= {len(motif)}")
        lines += [" ".join(f"{value:.6f}" for value in row) for row in motif.probabilities] + [""]
    with replacing(path) as draft:
        draft.write_text("\n".join(lines), encoding="utf-8")


def _records(path: Path) -> Iterator[_Record]:
    record = None
    for number, line in numbered_lines(path):
        line = line.strip()
        header = _HEADER.fullmatch(line)
        # A full MEME report may list a motif's sites as FASTA.
        if header and not (header[1] == ">" and record and record.is_meme):
            if record:
                yield record
            record = _Record(f"{path}, line {number}", header[2], is_meme=header[1] != ">")
        elif record and not line.startswith("#"):
            record.lines.append((number, line))
        elif _MATRIX_ROW.fullmatch(line):
            raise ValueError(f"Line {number} of {path} is a row of a motif; put a line '>NAME' above it.")
    if record:
        yield record


def _meme_motif(record: _Record) -> Motif:
    lines = iter(record.lines)
    # A full MEME report has sites and a log-odds matrix before the probabilities.
    declaration = next((line for _, line in lines if line.lower().startswith("letter-probability")), None)
    if declaration is None:
        raise ValueError("it has no 'letter-probability matrix' line.")
    rows = []
    for number, line in lines:
        if not re.match(r"[-+]?\.?\d", line):
            break
        rows.append(_numbers(number, line))
    if (width := _MEME_WIDTH.search(declaration)) and int(width[1]) != len(rows):
        raise ValueError(f"it declares w={width[1]} and has {len(rows)} rows.")
    # In a full report, the motif's statistics follow its names.
    return _motif(" ".join(record.title.partition("width =")[0].split()), _matrix(rows))


def _jaspar_or_homer_motif(record: _Record) -> Motif:
    labels = [_BASE_LABEL.fullmatch(line) for _, line in record.lines]
    if any(labels):
        by_base = {
            label[1].upper(): _numbers(number, label[2])
            for label, (number, _) in zip(labels, record.lines, strict=True)
            if label
        }
        if not len(by_base) == len(labels) == 4:
            raise ValueError("it needs one row for each of A, C, G and T, and no other.")
        return _motif(record.title, _matrix([by_base[base] for base in BASES]).T)
    matrix = _matrix([_numbers(number, line) for number, line in record.lines])
    # Every position has the same total, which tells how a matrix of four by four lies.
    has_even_rows = np.ptp(matrix.sum(axis=1)) <= np.ptp(matrix.sum(axis=0))
    is_homer = matrix.shape[1] == 4 and (len(matrix) != 4 or has_even_rows)
    return _motif(record.title, matrix if is_homer else matrix.T)


def _numbers(number: int, line: str) -> list[float]:
    try:
        return [float(word) for word in line.strip("[] \t").split()]
    except ValueError:
        raise ValueError(f"line {number} should hold only numbers, but reads {line[:60]!r}.") from None


def _matrix(rows: list[list[float]]) -> np.ndarray:
    if len(lengths := sorted({len(row) for row in rows})) != 1:
        raise ValueError(f"its rows differ in length: {lengths}." if rows else "it has no numbers.")
    return np.array(rows)


def _motif(title: str, matrix: np.ndarray) -> Motif:
    # HOMER's names may hold spaces, and its fields are parted by tabs.
    words = [word.strip() for word in title.split("\t" if "\t" in title else None) if word.strip()]
    if not words:
        raise ValueError("it has no name.")
    if len(matrix) > WIDEST_MOTIF:
        raise ValueError(f"it is {len(matrix)} positions wide, and the limit is {WIDEST_MOTIF}.")
    return Motif(words[0], words[:2][-1], matrix)
