"""Peak lists."""

import re
from pathlib import Path

from protrait.io.text import open_table
from protrait.seq.regions import match_region

# R writes 100000 as 1e+05, and pandas may write it as 100000.0.
_POSITION = re.compile(r"\d{1,15}(\.0+)?|\d(\.\d+)?e\+\d\d", re.IGNORECASE)


def read_peak_names(path: Path) -> list[str]:
    """Return `chrom:start-end` for each line of a BED file. A list of such names is returned as it is."""
    names: list[str] = []
    for number, fields in open_table(path, comments=("#", "track ", "browser ")).rows():
        positions = [field.replace(",", "") for field in fields[1:3]]
        if len(positions) == 2 and all(map(_POSITION.fullmatch, positions)):
            names.append(f"{fields[0]}:{float(positions[0]):.0f}-{float(positions[1]):.0f}")
        elif match_region(fields[0]):
            names.append(fields[0])
        # Lines above the first peak are titles or a header; the matrix's shape checks that none was a peak.
        elif names:
            raise ValueError(
                f"Line {number:,} of {path} should give a contig, start and end, but has {fields[:3]}."
            )
    return names
