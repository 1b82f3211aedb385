"""Turn a count table's lines into names and numbers."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

from protrait.io.table_layout import Layout
from protrait.io.text import MISSING, split_fields

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"[-+]?[\d.,]*([.,])\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_SWAP_MARKS = str.maketrans(",.", ".,")


class RowParser:
    """Reads blocks of lines: plain ones with NumPy, and the others field by field."""

    def __init__(self, layout: Layout, decimal: str | None) -> None:
        self._layout, self._separator, self._decimal = layout, layout.separator, decimal
        # A value such as 1.520 that was read as a fraction, while nothing proves it one.
        self.guessed_decimal: str | None = None

    def parse(self, lines: list[tuple[int, str]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the lines' text columns and their counts."""
        with suppress(ValueError):
            return self._parse_plain([line.rstrip(self._separator) for _, line in lines])
        return self._parse_fields(lines)

    def _parse_plain(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        texts: list[str] = []

        def set_aside(text: str) -> int:
            # NumPy keeps the quotes if a space comes before them.
            texts.append(re.sub(r'^"(.*)"$', r"\1", text.strip()))
            return 0

        # Before 2.3, NumPy only warns as it cuts a fraction to an integer.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            values = np.loadtxt(
                lines,
                np.float64 if self._decimal == "." else np.int64,
                comments=None,
                delimiter=None if self._separator == " " else self._separator,
                converters=dict.fromkeys(self._layout.text_columns, set_aside),
                quotechar='"',
                ndmin=2,
            )
        if values.shape != (len(lines), len(self._layout.headings)):
            raise ValueError("The rows are short or long, or an open quote joined them.")
        return np.array(texts, object).reshape(len(lines), -1), values.take(self._layout.count_columns, 1)

    def _parse_fields(self, lines: list[tuple[int, str]]) -> tuple[np.ndarray, np.ndarray]:
        fields = np.array([self._split(*entry) for entry in lines], dtype=object)
        written = fields[:, self._layout.count_columns]
        codes, spellings = pd.factorize(written.ravel())
        self._decimal = self._decimal or next(filter(None, map(_decimal_mark, spellings)), None)
        if self._decimal == ".":
            self.guessed_decimal = None
        elif self._decimal and self.guessed_decimal:
            raise ValueError(f'later values show {self.guessed_decimal} to be thousands; pass `decimal=","`.')
        values = np.empty(len(spellings))
        for code, text in enumerate(spellings):
            try:
                values[code] = self._number(text)
            except ValueError as error:
                row, column = divmod(int(np.argmax(codes == code)), written.shape[1])
                heading = self._layout.headings[self._layout.count_columns[column]]
                raise ValueError(f"line {lines[row][0]:,} has {text!r} under {heading!r}, {error}") from None
        return fields[:, self._layout.text_columns], values[codes].reshape(written.shape)

    def _split(self, number: int, line: str) -> list[str]:
        width = len(self._layout.headings)
        # The marker keeps empty fields at the end, which tell missing values from a line cut short.
        fields = split_fields(f"{line}{self._separator}end", self._separator)[:-1]
        if len(fields) < width or any(fields[width:]):
            raise ValueError(
                f"line {number:,}, which starts {line[:30]!r}, has {len(fields):,} fields where the table "
                f"has {width:,}. Complete it, or quote names that hold {self._separator!r}."
            )
        return fields[:width]

    def _number(self, text: str) -> float:
        if text.lower() in MISSING:
            return np.nan
        if self._decimal is None and _EITHER_WAY.fullmatch(text):
            # Semicolons come from the locales that write a thousand as 1.000.
            if "," in text or self._separator == ";":
                raise ValueError('which may hold thousands or decimals; pass `decimal="."` or `decimal=","`.')
            self.guessed_decimal = text
        decimal = self._decimal or "."
        if (grouped := _GROUPED.fullmatch(text)) and grouped[1] != decimal:
            text = text.replace(grouped[1], "")
        try:
            # Swapping the marks makes a stray point fail, where decimals follow a comma.
            return float(text.translate(_SWAP_MARKS) if decimal == "," else text)
        except ValueError:
            raise ValueError("which is no number. Correct it, or write NA if it is missing.") from None


def _decimal_mark(text: str) -> str | None:
    """Return the decimal mark that a value proves, if any."""
    fraction = _FRACTION.fullmatch(text)
    if fraction is None or _EITHER_WAY.fullmatch(text):
        return None
    mark = fraction[1]
    return mark if text.count(mark) == 1 else ",.".replace(mark, "")
