"""Find a count table's header, and which of its columns hold names and which hold counts."""

import re
from collections import Counter
from typing import NamedTuple

from protrait.io.text import MISSING, find_separator, split_fields

_NUMBER = re.compile(r"[-+]?(?:[.,]?\d[\d.,' \u00a0\u202f]*(?:e[-+]?\d+)?|inf)", re.IGNORECASE)
_NAMES_HEADING = re.compile(
    r"(?:(?:cell|gene|feature|peak|barcode|sample|symbol|name|index|id|row|entrez)s?[ _.-]?)*|unnamed: 0",
    re.IGNORECASE,
)
# Columns of numbers that describe a feature, as featureCounts and peak callers write them.
_NUMERIC_NOTES = {"chr", "chrom", "seqnames", "start", "end", "length", "width", "entrez", "entrezid"}
# Up to this many columns, a line above the header and as wide as it is a title, not a second header.
_NARROW = 4


class Layout(NamedTuple):
    """`headings` has one entry for each column, which holds either text or counts."""

    separator: str
    header_line: int
    headings: list[str]
    text_columns: list[int]
    count_columns: list[int]


def find_layout(lines: list[tuple[int, str]]) -> Layout:
    """Work the layout out from the first lines, which may start with titles."""
    separator = find_separator([line for _, line in lines])
    rows = {number: split_fields(line, separator) for number, line in lines}
    widths = Counter(len(fields) for fields in rows.values() if len(fields) > 1 and _has_counts(fields))
    if not widths:
        raise ValueError("it starts with no rows of numbers, split by tabs, commas, semicolons or spaces.")
    width = max(widths, key=lambda size: (widths[size], size))
    header_line = _header_line(rows, width)
    body = [fields for number, fields in rows.items() if number > header_line and len(fields) > 1]
    if not body:
        raise ValueError(f"no counts follow the header on line {header_line}.")
    headings = rows[header_line]
    # R leaves out the heading of the row names, and a spreadsheet may hold them in a last, unnamed column.
    if len(headings) == width - 1:
        is_last = dict(lines)[header_line].endswith(separator) and not _is_value(body[0][-1])
        headings = [*headings, ""] if is_last and _is_value(body[0][0]) else ["", *headings]
    texts = _text_columns(headings, [fields + [""] * (len(headings) - len(fields)) for fields in body])
    if len(texts) == len(headings):
        raise ValueError("none of its columns holds numbers.")
    return Layout(separator, header_line, headings, texts, sorted(set(range(len(headings))) - set(texts)))


def _is_value(field: str) -> bool:
    return field.isdigit() or field.lower() in MISSING or bool(_NUMBER.fullmatch(field))


def _has_counts(fields: list[str]) -> bool:
    """Tell a row of data, which may hold a few notes, from a row of names."""
    # Notes come first, so the end of a wide row tells. In a short row they may outnumber the counts.
    tail = [field for field in fields[1:][-200:] if field]
    n_values = sum(map(_is_value, tail))
    return n_values > 0 and (2 * n_values >= len(tail) or (len(fields) < 12 and _is_value(tail[-1])))


def _header_line(rows: dict[int, list[str]], width: int) -> int:
    wide = [number for number, fields in rows.items() if len(fields) >= width - 1]
    first_counts = next(number for number in wide if len(rows[number]) > 1 and _has_counts(rows[number]))
    above = [number for number in wide if number < first_counts]
    if len(above) > 1 and (width > _NARROW or len(set(rows[above[-1]])) < len(rows[above[-1]])):
        # A title may split into many words, but seldom into just as many as the header has.
        above = [number for number in above if len(rows[number]) <= width] or above
        if len(above) > 1:
            raise ValueError(f"lines {above[0]} and {above[1]} could each be the header; keep just one.")
    if above:
        return above[-1]
    corner, *names = rows[first_counts]
    is_numbering = len(names) > 2 and any(names == [str(i + n) for i in range(len(names))] for n in (0, 1))
    if is_numbering or _NAMES_HEADING.fullmatch(corner) or len(names) == width - 2:
        return first_counts
    raise ValueError(f"line {first_counts} holds counts, but no header names all {width} columns; add one.")


def _text_columns(headings: list[str], body: list[list[str]]) -> list[int]:
    found: list[int] = []
    for column, (heading, *fields) in enumerate(zip(headings, *body, strict=False)):
        is_leading = column == len(found)
        if _is_value(fields[0]) and fields[0].lower() not in MISSING and not is_leading:
            continue
        present = [field for field in fields if field.lower() not in MISSING]
        is_text = 2 * sum(not _is_value(field) for field in present) > len(present)
        is_note = is_leading and (heading.lower() in _NUMERIC_NOTES or _NAMES_HEADING.fullmatch(heading))
        if is_text or is_note or not (heading or present):
            found.append(column)
    return found
