"""Variants from a VCF, a table or their names, as one row for each alternative allele.

pandas guesses no separator below a title, and cyvcf2 is an optional extra, which only BCF needs.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from protrait._extras import import_extra
from protrait.genome.regions import contig_name
from protrait.io.text import (
    DAMAGED_GZIP,
    MISSING,
    SAMPLE_LINES,
    SEPARATORS,
    numbered_lines,
    open_binary,
    split_fields,
    whole_number,
)

Variants: TypeAlias = str | PathLike[str] | pd.DataFrame | Iterable[str]
# A stated limit: every allele is held in memory, and scored in each group.
MOST_ALLELES = 5_000_000

# Where each row stands, for messages, and its fields.
_Rows = Iterator[tuple[str, list[str]]]
_HEADINGS = {
    "chrom": ("chrom", "chr", "chromosome", "contig", "seqnames", "chrname"),
    "pos": ("pos", "position", "bp", "basepairlocation", "chrpos"),
    "ref": ("ref", "reference", "refallele", "referenceallele"),
    "alt": ("alt", "alternate", "alternative", "altallele", "alternateallele", "alternativeallele"),
    "id": ("id", "rsid", "snp", "snpid", "variant", "variantid", "name"),
}
_NAME = re.compile(r"(\S+?)[:_-]([\d,]+)[:_ -](?:([A-Z]+)[:_>/-])?([A-Z]+(?:,[A-Z]+)*)", re.IGNORECASE)


def read_variants(variants: Variants) -> pd.DataFrame:
    """Return `variant` (its ID or a name), `chrom`, `pos` (1-based), `ref` and `alt`, in input order.

    `ref` is empty where the input gives none.
    """
    alleles = list(islice(_alleles(_rows(variants)), MOST_ALLELES + 1))
    if not alleles:
        source = variants if isinstance(variants, str | PathLike) else "the input"
        raise ValueError(f"There are no variants in {source}.")
    if len(alleles) > MOST_ALLELES:
        raise ValueError(f"There are over {MOST_ALLELES:,} alleles. Keep those in peaks, or split them up.")
    return pd.DataFrame(alleles, columns=["variant", "chrom", "pos", "ref", "alt"])


def _rows(variants: Variants) -> _Rows:
    if isinstance(variants, str) and _NAME.fullmatch(variants) and not Path(variants).exists():
        variants = [variants]
    if isinstance(variants, str | PathLike):
        yield from _file_rows(Path(variants).expanduser())
    elif isinstance(variants, pd.DataFrame):
        yield "the table's columns", list(map(str, variants.columns))
        for label, *values in variants.itertuples(name=None):
            yield f"row {label!r}", ["" if value is None else str(value).strip() for value in values]
    else:
        yield "the names", ["chrom", "pos", "ref", "alt"]
        for name in variants:
            if not (match := _NAME.fullmatch(str(name).strip())):
                raise ValueError(f"{name!r} is not a variant such as 'chr1:1000:A:G'.")
            yield repr(name), list(match.groups(""))


def _file_rows(path: Path) -> _Rows:
    if not path.is_file():
        raise FileNotFoundError(f"No file at {path}; pass a VCF, a table, or names such as 'chr1:1000:A:G'.")
    # Reading the lines says what is wrong with a damaged file.
    with suppress(*DAMAGED_GZIP), open_binary(path) as file:
        if file.read(4) == b"BCF\x02":
            return _bcf_rows(path)
    lines = (entry for entry in numbered_lines(path) if not entry[1].startswith(("##", '"##')))
    top = list(islice(lines, SAMPLE_LINES))
    if not top:
        raise ValueError(f"{path} is empty, but for any comments.")
    # The header decides, since a VCF's INFO is full of semicolons and commas.
    fitting = (each for _, line in top for each in SEPARATORS if _columns(split_fields(line, each)))
    separator = next(fitting, "\t")
    return ((f"{path}, line {number}", split_fields(line, separator)) for number, line in chain(top, lines))


def _bcf_rows(path: Path) -> _Rows:
    yield str(path), ["chrom", "pos", "id", "ref", "alt"]
    with closing(import_extra("cyvcf2", extra="vcf").VCF(str(path), samples=[])) as records:
        for site in records:
            yield str(path), [site.CHROM, str(site.POS), site.ID or "", site.REF, ",".join(site.ALT) or "."]


def _alleles(rows: _Rows) -> Iterator[tuple[str, str, int, str, str]]:
    header, columns, rows = _below_header(rows)
    for where, fields in rows:
        if fields == header or not any(fields) or fields[0].startswith("#"):
            continue
        if len(fields) > len(header):
            raise ValueError(
                f"At {where} there are {len(fields)} fields under {len(header)} headings. "
                "Give every column a heading, and put quotes around a list of alleles."
            )
        row = {key: fields[column] if column < len(fields) else "" for key, column in columns.items()}
        chrom, ref, name = (_unless_missing(row.get(key, "")) for key in ("chrom", "ref", "id"))
        if not chrom or not row["alt"]:
            raise ValueError(f"At {where} the chromosome or the ALT allele is missing: {fields[:6]}.")
        chrom, pos, ref = contig_name(chrom), whole_number(row["pos"]), _bases(ref)
        # A VCF puts a breakend in a telomere at 0.
        if pos is None or (pos == 0 and not set(row["alt"]) & set("[].")):
            raise ValueError(f"At {where} the position is {row['pos']!r}, not a whole number counted from 1.")
        for alt in map(_bases, re.split("[,/;|]", _unless_missing(row["alt"]) or ".")):
            yield name or ":".join(filter(None, [chrom, str(pos), ref, alt])), chrom, pos, ref, alt


def _below_header(rows: _Rows) -> tuple[list[str], dict[str, int], _Rows]:
    top = list(islice(rows, SAMPLE_LINES))
    for index, (_, header) in enumerate(top):
        if columns := _columns(header):
            body, pos = top[index + 1 :], columns["pos"]
            # R leaves out the heading of the row names.
            if all(len(row) == len(header) + 1 and whole_number(row[pos + 1]) is not None for _, row in body):
                header, columns = ["", *header], {key: place + 1 for key, place in columns.items()}
            return header, columns, chain(body, rows)
    raise ValueError(
        "Variants need the headings chrom, pos (counted from 1) and alt, and may have ref and id; "
        f"at {top[0][0]} there is {top[0][1][:8]}."
    )


def _columns(header: list[str]) -> dict[str, int]:
    """Return where each known column stands, or nothing if the row is no header."""
    headings = [re.sub(r"[^a-z0-9]", "", heading.lower()) for heading in header]
    found = {key: [headings.index(n) for n in names if n in headings] for key, names in _HEADINGS.items()}
    columns = {key: matches[0] for key, matches in found.items() if matches}
    return columns if {"chrom", "pos", "alt"} <= set(columns) else {}


def _bases(allele: str) -> str:
    # R reads a column of nothing but T as logical.
    return "T" if (bases := allele.strip().upper()) == "TRUE" else bases


def _unless_missing(value: str) -> str:
    return "" if value.lower() in MISSING or value in (".", "<NA>") else value
