"""Names of genomic regions and contigs. Coordinates are 0-based and half-open."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_POSITION = r"\d{1,3}(?:,\d{3}){1,4}|\d{1,15}"
# The contig is greedy because its name may hold the separators too: chr11_KI270721v1_random_1_900.
_REGION = re.compile(rf"(\S*[^\s:])(?:[:_-]|:?\s+)({_POSITION})(?:\s*[:_\u2013-]\s*|\s+|\.\.)({_POSITION})")


class Region(NamedTuple):
    """A stretch of one contig."""

    contig: str
    start: int
    end: int


def match_region(name: str) -> Region | None:
    """Read `chr1:100-600`, `chr1-100-600`, `chr1_100_600` or `chr1:1,000-1,600`; None for other text."""
    match = _REGION.fullmatch(name.strip())
    if match is None:
        return None
    contig, start, end = match.groups()
    return Region(contig, int(start.replace(",", "")), int(end.replace(",", "")))


def is_peak(name: str) -> bool:
    """Whether a name can only be a region's. Cells are named like `plate_1_12` too."""
    region = match_region(name)
    is_region = region is not None and region.start < region.end
    return is_region and (":" in name or name.lower().startswith("chr"))


def parse_region(name: str) -> Region:
    """Read a region's name, or say why it is none."""
    if (region := match_region(name)) is None:
        raise ValueError(f"{name!r} is not a region like 'chr1:100-600', 'chr1-100-600' or 'chr1_100_600'.")
    if region.end <= region.start:
        raise ValueError(f"Region {name!r} is empty: its end must lie after its start.")
    return region


def parse_regions(names: Iterable[str]) -> list[Region]:
    """Read the names of a set of peaks."""
    names = list(map(str, names))
    known = set(names)
    # `var_names_make_unique` adds -1 to a repeated peak.
    return [parse_region(stem if (stem := name.rpartition("-")[0]) in known else name) for name in names]


def window_starts(starts: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Return where the `length` bases around each region's centre begin."""
    return (starts + ends) // 2 - length // 2


def contig_name(value: object) -> str:
    """Return a table's entry as a contig's name; pandas may have turned chromosome 1 into 1.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())


def contig_key(name: str) -> str:
    """Return what a contig's UCSC and Ensembl names share: `chr2L` and `2L`, `chrM` and `MT`."""
    key = name.lower().removeprefix("chr")
    # UCSC wraps a scaffold's accession, KI270721.1, as chr11_KI270721v1_random.
    if scaffold := re.search(r"(?:^|_)([a-z]{2}\d{6})(?:[v.]\d+)?(?:_|$)", key):
        return scaffold[1]
    return "m" if key in ("mt", "mito", "mtdna", "mitochondrion_genome") else key
