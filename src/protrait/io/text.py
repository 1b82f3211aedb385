"""Lines, fields and coordinates of the text files that people write.

`csv.Sniffer` misses the separator below a title, and CleverCSV takes 6 s over a table of 20,000 columns.
"""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

DAMAGED_GZIP = (EOFError, gzip.BadGzipFile, zlib.error)
SEPARATORS = ("\t", ";", ",", " ")
MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none"})
# The header must lie within these, and rows of data must outnumber the titles above it.
SAMPLE_LINES = 60

# Thousands may be grouped, but "1.234" could be a fraction.
_WHOLE_NUMBER = re.compile(r"(\d{1,15}|\d{1,3}(?:[,'\s]\d{3}){1,4}|\d{1,3}(?:\.\d{3}){2,4})(?:[.,]00?)?")
_EXPONENT_FORM = re.compile(r"\d(?:[.,](\d{1,15}))?([eE])\+?(0?\d|1[0-4])")


def open_binary(path: Path) -> IO[bytes]:
    """Open a file, unpacking it on the fly if it is gzip."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that holds more than separators, with its 1-based number and without its ending."""
    filler = "".join(SEPARATORS) + '"\n'
    try:
        with io.TextIOWrapper(open_binary(path), encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.lstrip(filler):
                    yield number, line.rstrip("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8').") from error
    except DAMAGED_GZIP as error:
        raise ValueError(f"{path} is damaged or cut short ({error}); download it again.") from error


def split_fields(line: str, separator: str) -> list[str]:
    """Split a line, honouring quotes, and drop the spaces around fields and the empty fields at its end."""
    if '"' in line:
        try:
            fields = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            # Under the wrong separator, a wide line is one field, longer than csv allows.
            fields = [line]
    else:
        fields = line.split(None if separator == " " else separator)
    fields = list(map(str.strip, fields))
    while fields and not fields[-1]:
        fields.pop()
    return fields


def whole_number(text: str) -> int | None:
    """Read a coordinate as R, pandas or a spreadsheet writes it; None if it is none, or has lost digits."""
    if text.isascii() and text.isdigit() and len(text) < 16:
        return int(text)
    if grouped := _WHOLE_NUMBER.fullmatch(text):
        return int(re.sub(r"\D", "", grouped[1]))
    if not (short := _EXPONENT_FORM.fullmatch(text)):
        return None
    decimals, power = short[1] or "", int(short[3])
    # R's 1.2e+07 is exact, but a spreadsheet's 1.2E+07 is rounded for display.
    if len(decimals.rstrip("0")) > power or (short[2] == "E" and len(decimals) < power):
        return None
    return round(float(text.replace(",", ".")))


def peak_name(fields: Sequence[str]) -> str | None:
    """Join a contig, a start and an end as `chrom:start-end`; None if the fields start with other things."""
    ends = [whole_number(field) for field in fields[1:3]]
    return "{}:{}-{}".format(fields[0], *ends) if len(ends) == 2 and fields[0] and None not in ends else None


def find_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of fields, two or more."""

    def agreement(separator: str) -> float:
        widths = Counter(len(split_fields(line, separator)) for line in lines if separator in line)
        # R leaves the header one field short.
        agreeing = max((n + 0.9 * widths[width - 1] for width, n in widths.items() if width > 1), default=0)
        # Names and titles hold spaces, and decimal commas give commas the look of a separator.
        return agreeing * {" ": 0.3, ",": 0.8}.get(separator, 1)

    return max(SEPARATORS, key=agreement)
