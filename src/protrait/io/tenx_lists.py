"""The lists beside a Matrix Market file: barcodes, and genes, features or peaks."""

import re
from itertools import pairwise
from pathlib import Path

import pandas as pd

from protrait.genome.regions import is_peak, match_region
from protrait.io.tenx import GENES, MODALITIES, PEAKS
from protrait.io.text import SAMPLE_LINES, find_separator, numbered_lines, peak_name, split_fields

_HEADING = re.compile(
    r"x|v1|(?:cell|gene|feature|peak|barcode)s?[ _.]?(?:id|name|barcode|symbol)?s?|id|name|symbol"
    r"|chr|chrom|chromosome|seqnames",
    re.IGNORECASE,
)
_KINDS = {kind.lower(): kind for kind in MODALITIES}


def read_barcodes(path: Path) -> list[str]:
    """Return the cells' names."""
    rows, separator = _rows(path)
    return [" ".join(row) if separator == " " else row[0] for row in rows]


def read_features(path: Path) -> pd.DataFrame:
    """Return `gene_ids` and `feature_types`, by name. A BED file's peaks are named `chrom:start-end`."""
    rows, _ = _rows(path)
    if all(map(peak_name, rows[-3:])) or re.search(r"peaks\.\w+(\.gz)?$", path.name.lower()):
        names = _peak_names(rows, path)
        return pd.DataFrame({"gene_ids": names, "feature_types": PEAKS}, index=names)
    ids, names, kinds = ([row[i] if i < len(row) else "" for row in rows] for i in range(3))
    kinds = [_KINDS.get(kind.lower(), kind) for kind in (" ".join(kind.split()) for kind in kinds)]
    # Other tools put other things in the third column, or leave it out.
    if MODALITIES.keys().isdisjoint(kinds):
        # In a mixed list, a gene may be named like orf_1_2.
        has_only_regions = all(map(match_region, ids))
        kinds = [PEAKS if has_only_regions or is_peak(name) else GENES for name in ids]
    columns = {"gene_ids": ids, "feature_types": [kind or GENES for kind in kinds]}
    if any(len(row) >= 6 for row in rows):
        columns["interval"] = [_interval(row[3:6]) for row in rows]
    return pd.DataFrame(columns, index=[name or gene for name, gene in zip(names, ids, strict=True)])


def _interval(fields: list[str]) -> str:
    return (peak_name(fields) or "{}:{}-{}".format(*fields)) if len(fields) == 3 and fields[0] else "NA"


def _rows(path: Path) -> tuple[list[list[str]], str]:
    """Return the fields, less titles, a header and row numbers, and their separator."""
    lines = [line for _, line in numbered_lines(path) if not line.startswith(("#", "track ", "browser "))]
    separator = find_separator(lines[:SAMPLE_LINES])
    # In a list of one column, a few names may hold a space or a comma.
    if 2 * sum(separator in line for line in lines) < len(lines):
        separator = "\t"
    rows = [fields for line in lines if (fields := split_fields(line, separator))]
    rows = rows[next((n for n, pair in enumerate(pairwise(rows[:6]), 1) if _is_header(*pair)), 0) :]
    # R and pandas number the rows by default, but a BED file may start with contig 1.
    if rows and rows[0][0] in ("0", "1") and not (len(rows[0]) == 3 and peak_name(rows[0])):
        is_numbered = all(len(row) > 1 and row[0] == str(n) for n, row in enumerate(rows, int(rows[0][0])))
        rows = [row[1:] for row in rows] if is_numbered else rows
    return rows, separator


def _is_header(row: list[str], below: list[str]) -> bool:
    headings = row if row[0] else row[1:]
    # pandas numbers the columns that have no name, but cells may go by numbers too.
    if headings == list(map(str, range(len(headings)))):
        return below != ["1"]
    # R heads a vector with x, which is also a chromosome.
    return bool(_HEADING.fullmatch(headings[0])) and not peak_name(row)


def _peak_names(rows: list[list[str]], path: Path) -> list[str]:
    names: list[str] = []
    for row in rows:
        if name := peak_name(row) or (row[0] if match_region(row[0]) else None):
            names.append(name)
        # Lines above the first peak are titles; the matrix's shape checks that none was a peak.
        elif names or (len(row) > 2 and any(field[:1].isdigit() for field in row[1:3])):
            raise ValueError(
                f"After {len(names):,} peaks, {path} has {row[:3]}; each line needs a contig, and a start "
                "and an end as plain whole numbers."
            )
    return names
