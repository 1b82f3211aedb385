"""Tell from a table's names which axis holds the cells."""

import re
from collections.abc import Sequence
from typing import Literal

from protrait.genome.regions import is_peak

_CELL = re.compile(r"[ACGT]{8}|^(?i:cell|barcode)[ _.-]?\d|^(?:[SED]RR|GSM)\d{5}")
_FEATURE_ID = re.compile(
    r"ENS[A-Z]*[GT]\d{6}|FBgn\d|WBGene\d|AT[1-5CM]G\d{5}|ERCC[-_.]\d{5}|^(?:gene|peak|feature)[ _.-]?\d",
    re.IGNORECASE,
)
# Large gene families and housekeeping genes: any long list of symbols has a few percent of these.
_SYMBOL = re.compile(
    r"M?RP[LS]\d+[A-Z]?|MT[-.](?:ND|CO|ATP|CYB)\w*|(?:ZNF|ZFP|TMEM|CCDC|LINC|KIAA)\d+[A-Z]?|SLC\d+A\d+|C\d+ORF\d+"
    r"|FAM\d+[A-Z]\d?|\w+RIK|HLA[-.]\w+|S100[AB]\d*|NDUF[ABSV]\d+|COL\d+A\d|EEF\d\w*|EIF\d\w*|KRT\d+|HB[AB]\d?"
    r"|CD3[DEG]|CD8[AB]|CD79[AB]|ACTB|GAPDH|B2M|MALAT1|NEAT1|XIST|PTPRC|TP53|VIM|LYZ|NKG7|MS4A\d+|GATA\d|SOX\d+",
    re.IGNORECASE,
)


def cell_axis(row_names: Sequence[str], column_names: Sequence[str]) -> Literal["rows", "columns"] | None:
    """Return where the cells are, or None if the names say nothing or disagree."""
    in_rows = _are_cells(row_names) or _are_features(column_names)
    in_columns = _are_cells(column_names) or _are_features(row_names)
    if in_rows == in_columns:
        return None
    return "rows" if in_rows else "columns"


def _are_cells(names: Sequence[str]) -> bool:
    return sum(bool(_CELL.search(name)) for name in names) > 0.5 * len(names)


def _are_features(names: Sequence[str]) -> bool:
    n_ids = sum(bool(_FEATURE_ID.search(name)) or is_peak(name) for name in names)
    n_symbols = sum(bool(_SYMBOL.fullmatch(name)) for name in names)
    return n_ids > 0.5 * len(names) or n_symbols > 0.01 * len(names)
