"""The lists beside a Matrix Market file: barcodes, and genes, features or peaks."""

import re
from itertools import pairwise
from pathlib import Path

import pandas as pd

from protrait.genome.regions import is_peak, match_region
from protrait.io.tenx import GENES, MODALITIES, PEAKS
from protrait.io.text import open_table, split_fields, whole_number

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
    is_bed = all(map(_bed_name, rows[-3:]))
    if is_bed or path.name.lower().removesuffix(".gz").rpartition(".")[0].endswith("peaks"):
        names = _peak_names(rows, path)
        return pd.DataFrame({"gene_ids": names, "feature_types": PEAKS}, index=names)
    ids = [row[0] for row in rows]
    kinds = [" ".join(row[2].split()) if len(row) > 2 else GENES for row in rows]
    kinds = [_KINDS.get(kind.lower(), kind) for kind in kinds]
    # Other tools put other things in the third column, or leave it out.
    if not any(len(row) > 2 and kind in MODALITIES for row, kind in zip(rows, kinds, strict=True)):
        # In a mixed list, a gene may be named like orf_1_2.
        has_only_regions = all(map(match_region, ids))
        kinds = [PEAKS if has_only_regions or is_peak(name) else GENES for name in ids]
    names = [row[1] if len(row) > 1 and row[1] else row[0] for row in rows]
    features = pd.DataFrame({"gene_ids": ids, "feature_types": kinds}, index=names)
    if any(len(row) >= 6 for row in rows):
        features["interval"] = [
            "{}:{}-{}".format(*row[3:6]) if len(row) >= 6 and row[3] else "NA" for row in rows
        ]
    return features


def _rows(path: Path) -> tuple[list[list[str]], str]:
    """Return the fields, less titles, a header and row numbers, and their separator."""
    separator, numbered = open_table(path, comments=("#", "track ", "browser "))
    lines = [line for _, line in numbered]
    # In a list of one column, a few names may hold a space or a comma.
    if 2 * sum(separator in line for line in lines) < len(lines):
        separator = "\t"
    rows = [fields for line in lines if (fields := split_fields(line, separator))]
    top = pairwise(rows[:6])
    start = next((number for number, (row, below) in enumerate(top, 1) if _is_header(row, below)), 0)
    return _without_row_numbers(rows[start:]), separator


def _is_header(row: list[str], below: list[str]) -> bool:
    headings = row if row[0] else row[1:]
    # pandas numbers the columns that have no name, but cells may go by numbers too.
    if headings == list(map(str, range(len(headings)))):
        return below != ["1"]
    # R heads a vector with x, which is also a chromosome.
    return bool(_HEADING.fullmatch(headings[0])) and not _bed_name(row)


def _without_row_numbers(rows: list[list[str]]) -> list[list[str]]:
    """Drop a first column that only numbers the rows, as R and pandas write by default."""
    if not rows or rows[0][0] not in ("0", "1") or (len(rows[0]) == 3 and _bed_name(rows[0])):
        return rows
    is_numbered = all(len(row) > 1 and row[0] == str(n) for n, row in enumerate(rows, int(rows[0][0])))
    return [row[1:] for row in rows] if is_numbered else rows


def _bed_name(row: list[str]) -> str | None:
    ends = [whole_number(field) for field in row[1:3]]
    return "{}:{}-{}".format(row[0], *ends) if row[0] and len(ends) == 2 and None not in ends else None


def _peak_names(rows: list[list[str]], path: Path) -> list[str]:
    names: list[str] = []
    for row in rows:
        if name := _bed_name(row) or (row[0] if match_region(row[0]) else None):
            names.append(name)
        # Lines above the first peak are titles; the matrix's shape checks that none was a peak.
        elif names or (len(row) > 2 and any(field[:1].isdigit() for field in row[1:3])):
            raise ValueError(
                f"After {len(names):,} peaks, {path} has {row[:3]}; each line needs a contig, and a start "
                "and an end as plain whole numbers."
            )
    return names
