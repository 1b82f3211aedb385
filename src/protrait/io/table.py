"""CSV and TSV count tables, read block by block into a sparse matrix.

`pandas.read_csv` holds the whole table dense, and fills a row that is cut short with NaN.
"""

import logging
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from protrait.data.counts import CHUNK_ENTRIES
from protrait.io.orientation import cell_axis
from protrait.io.table_layout import Layout, find_layout
from protrait.io.table_values import RowParser
from protrait.io.tenx import as_float
from protrait.io.text import SAMPLE_LINES, open_table, split_fields, whole_number

logger = logging.getLogger(__name__)

_TOTALS = ("total", "totals", "sum", "grand total")


def read_table(path: Path, *, cells: str | None, decimal: str | None) -> AnnData:
    """Read a table with a header of names, and return it with cells as rows."""
    if cells not in (None, "rows", "columns"):
        raise ValueError(f'`cells` must be "rows" or "columns", got {cells!r}.')
    if decimal not in (None, ".", ","):
        raise ValueError(f'`decimal` must be "." or ",", got {decimal!r}.')
    separator, lines = open_table(path)
    head = list(islice(lines, SAMPLE_LINES))
    try:
        layout = find_layout(head, separator)
        if not layout.count_columns:
            raise ValueError("none of its columns holds numbers.")
        parser = RowParser(layout, separator, decimal)
        below = (entry for entry in chain(head, lines) if entry[0] > layout.header_line)
        body = _without_notes(below, separator)
        block_rows = CHUNK_ENTRIES // max(len(line) for _, line in head) + 1
        texts, blocks = [], []
        while block := list(islice(body, block_rows)):
            names, values = parser.parse(block)
            texts.append(names)
            blocks.append(as_float(sparse.csr_matrix(values)))
        counts = sparse.vstack(blocks, format="csr")
        blocks.clear()
        columns = pd.DataFrame(index=[layout.headings[column] for column in layout.count_columns])
        counts, rows = _without_total(counts, _row_annotations(np.vstack(texts), layout))
        by_column, columns = _without_total(counts.T, columns)
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as a count table: {error}") from None
    cells = cells or cell_axis(list(rows.index), list(columns.index))
    if cells is None:
        raise ValueError(
            f"The names in {path} do not tell which axis holds the cells: rows are {list(rows.index[:3])}, "
            f'columns {list(columns.index[:3])}. Pass `cells="rows"` or `cells="columns"`.'
        )
    adata = (
        AnnData(by_column.T, rows, columns) if cells == "rows" else AnnData(by_column.tocsr(), columns, rows)
    )
    if n_missing := np.isnan(counts.data).sum():
        warnings.warn(f"{n_missing:,} values in {path} are blank or NA, and were read as NaN.", stacklevel=3)
    if text := parser.guessed_decimal:
        warnings.warn(
            f'Read {text} in {path} as a fraction. For thousands, pass `decimal=","`.', stacklevel=3
        )
    notes = f" The columns {list(rows)} became annotations." if rows.shape[1] else ""
    logger.info("Read %d cells (the table's %s) x %d features.%s", adata.n_obs, cells, adata.n_vars, notes)
    return adata


def _without_notes(lines: Iterable[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
    """Leave out comments, and sentences on lines of their own. A lone name may be a row cut short."""
    for number, line in lines:
        is_lone = len(line) < 1_000 and len(split_fields(line, separator)) == 1
        if is_lone and (line.startswith("#") or " " in line.strip()):
            logger.info("Left out the note on line %d: %r.", number, line[:60])
        else:
            yield number, line


def _row_annotations(texts: np.ndarray, layout: Layout) -> pd.DataFrame:
    """Name the rows after the leading text columns, and keep the other text columns beside them."""
    notes = {
        column: [_unquoted(text) for text in texts[:, place]]
        for place, column in enumerate(layout.text_columns)
    }
    notes = {column: values for column, values in notes.items() if any(values)}
    leading = [column for column in notes if column < layout.count_columns[0]]
    headings = [layout.headings[column].lower().lstrip("#") for column in leading]
    if headings[1:3] == ["start", "end"] and headings[0].startswith(("chr", "seq")):
        names = list(map(_peak_name, *(notes[column] for column in leading[:3])))
    elif leading:
        # Row numbers give way to real names.
        numbered = len(leading) > 1 and not headings[0] and all(map(str.isdigit, notes[leading[0]]))
        names = [notes.pop(column) for column in leading[: 1 + numbered]][-1]
    elif distinct := [column for column, values in notes.items() if len(set(values)) == len(values)]:
        names = notes.pop(distinct[0])
    else:
        names = [str(row) for row in range(len(texts))]
    # An h5ad file takes no slash in a column's name, and no column named `_index`.
    named = {
        layout.headings[column].replace("/", "_").lstrip("_") or str(column): notes[column]
        for column in notes
    }
    return pd.DataFrame(named, index=names)


def _peak_name(chrom: str, start: str, end: str) -> str:
    if chrom.lower().rstrip(":") in _TOTALS:
        return chrom
    # R writes 100000 as 1e+05.
    return f"{chrom}:{whole_number(start) or start}-{whole_number(end) or end}"


def _unquoted(text: str) -> str:
    """Drop the quotes that NumPy keeps when a space comes before them."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def _without_total(counts: sparse.spmatrix, names: pd.DataFrame) -> tuple[sparse.spmatrix, pd.DataFrame]:
    """Drop a spreadsheet's last row if it is named as a total and is the sum of the others."""
    if len(names) < 2 or names.index[-1].lower().rstrip(":") not in _TOTALS:
        return counts, names
    rest, total = counts[:-1], counts[-1].toarray()
    if not np.allclose(rest.sum(axis=0, dtype=np.float64), total, rtol=1e-4):
        raise ValueError(f"{names.index[-1]!r} is named as a total but is not the sum; remove or rename it.")
    logger.info("Left out %r, the sum of the others.", names.index[-1])
    return rest, names.iloc[:-1].copy()
