"""Motif files: MEME, JASPAR and HOMER in, MEME out.

Biopython rounds MEME's probabilities (0.01 becomes 0); it and memelite both fail on odd spacing.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, takewhile
from os import PathLike
from pathlib import Path

import numpy as np

from protrait.io.atomic import refuse_existing, replacing
from protrait.io.text import numbered_lines
from protrait.seq.alphabet import BASES
from protrait.seq.motif import Motif

# Stated limits, which bound the time and memory of scanning.
MOST_MOTIFS, WIDEST_MOTIF = 10_000, 100

_BASE_LABEL = re.compile(r"([ACGT])(?![A-Z])[\s:|\[]*(.*)", re.IGNORECASE)
_MATRIX_ROW = re.compile(r"(?:[ACGT][\s:|\[]+)?\d[\d.]*(?:\s+\d[\d.]*){3,}[\s\]]*")


def read_motifs(path: str | PathLike[str]) -> list[Motif]:
    """Read every motif of a MEME, JASPAR or HOMER file, plain or gzip, with unrounded probabilities."""
    path, motifs = Path(path).expanduser(), list[Motif]()
    for number, (header, *lines) in _records(path):
        if len(motifs) == MOST_MOTIFS:
            raise ValueError(f"{path} holds more than {MOST_MOTIFS:,} motifs; split it.")
        try:
            motifs.append(_motif(header, lines))
        except ValueError as error:
            raise ValueError(f"Cannot read the motif at {path}, line {number}: {error}") from None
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


def _records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each motif's lines, and the number of the first."""
    start, record = 0, list[str]()
    for number, line in ((number, line.strip()) for number, line in numbered_lines(path)):
        # A full MEME report may list a motif's sites as FASTA.
        if re.match(r"MOTIF\s" if record and record[0].startswith("MOTIF") else r"MOTIF\s|>", line):
            if record:
                yield start, record
            start, record = number, [line]
        elif record and not line.startswith("#"):
            record.append(line)
        elif _MATRIX_ROW.fullmatch(line):
            raise ValueError(f"Line {number} of {path} is a row of a motif; put a line '>NAME' above it.")
    if not record:
        raise ValueError(f"{path} holds no motif: no line starts with 'MOTIF' (MEME) or '>' (JASPAR, HOMER).")
    yield start, record


def _motif(header: str, lines: list[str]) -> Motif:
    if header.startswith(">"):
        # HOMER's names may hold spaces, and its fields are parted by tabs.
        title = header[1:].strip()
        words, matrix = re.split(r"\s*\t\s*" if "\t" in title else r"\s+", title), _jaspar_or_homer(lines)
    else:
        # In a full report, the motif's statistics follow its names.
        words, matrix = header.partition("width =")[0].split()[1:], _meme(lines)
    if not any(words):
        raise ValueError("it has no name.")
    if len(matrix) > WIDEST_MOTIF:
        raise ValueError(f"it is {len(matrix)} positions wide, and the limit is {WIDEST_MOTIF}.")
    return Motif(words[0], words[:2][-1], matrix)


def _meme(lines: list[str]) -> np.ndarray:
    # A full report has sites and a log-odds matrix before the probabilities.
    lines = list(dropwhile(lambda line: not line.lower().startswith("letter-probability"), lines))
    if not lines:
        raise ValueError("it has no 'letter-probability matrix' line.")
    rows = list(takewhile(re.compile(r"[-+]?\.?\d").match, lines[1:]))
    if (width := re.search(r"\bw\s*=\s*(\d+)", lines[0])) and int(width[1]) != len(rows):
        raise ValueError(f"it declares w={width[1]} and has {len(rows)} rows.")
    return _matrix(rows)


def _jaspar_or_homer(lines: list[str]) -> np.ndarray:
    if by_base := {label[1].upper(): label[2] for label in map(_BASE_LABEL.fullmatch, lines) if label}:
        if not len(by_base) == len(lines) == 4:
            raise ValueError("it needs one row for each of A, C, G and T, and no other.")
        return _matrix([by_base[base] for base in BASES]).T
    matrix = _matrix(lines)
    # Every position has the same total, which tells how a matrix of four by four lies.
    has_even_rows = np.ptp(matrix.sum(axis=1)) <= np.ptp(matrix.sum(axis=0))
    return matrix if matrix.shape[1] == 4 and (len(matrix) != 4 or has_even_rows) else matrix.T


def _matrix(lines: list[str]) -> np.ndarray:
    rows = [line.strip("[] \t").split() for line in lines]
    if len(lengths := sorted(set(map(len, rows)))) != 1:
        raise ValueError(f"its rows differ in length: {lengths}." if rows else "it has no numbers.")
    try:
        return np.array([list(map(float, row)) for row in rows])
    except ValueError as error:
        raise ValueError(f"its rows should hold only numbers ({error!s:.100}).") from None
