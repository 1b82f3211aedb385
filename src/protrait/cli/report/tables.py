"""Tables for spreadsheets, in which the user's names stay text."""

import csv
import re
from pathlib import Path
from typing import Any

import pandas as pd

# A lone sign, as for a deleted allele, and a plain number are no formulas.
_FORMULA = re.compile(r"(?![+-][\d.]*\Z)\s*[=+\-@]")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file without the index. Text that a spreadsheet would run gets a leading apostrophe."""
    texts = [name for name in table if table[name].dtype.kind not in "iufb"]
    safe = table.copy(deep=False)
    for name in texts:
        safe[name] = table[name].map(_as_text)
    # With every text in quotes, a spreadsheet that splits at semicolons cannot find a formula within one.
    safe.rename(columns=_as_text).to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
