"""CSV and TSV count tables, read block by block into a sparse matrix.

`pandas.read_csv` is slow on a wide table, holds it dense, and fills a row that is cut short with NaN.
"""

import logging
import warnings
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
from protrait.io.text import SAMPLE_LINES, numbered_lines, peak_name, split_fields

logger = logging.getLogger(__name__)


def read_table(path: Path, *, cells: str | None, decimal: str | None) -> AnnData:
    """Read a table with a header of names, and return it with cells as rows."""
    if cells not in (None, "rows", "columns"):
        raise ValueError(f'`cells` must be "rows" or "columns", got {cells!r}.')
    if decimal not in (None, ".", ","):
        raise ValueError(f'`decimal` must be "." or ",", got {decimal!r}.')
    lines = numbered_lines(path)
    head = list(islice(lines, SAMPLE_LINES))
    try:
        layout = find_layout(head)
        parser, texts, blocks = RowParser(layout, decimal), [], []
        body = (entry for entry in chain(head, lines) if _is_row(*entry, layout))
        while block := list(islice(body, CHUNK_ENTRIES // max(len(line) for _, line in head) + 1)):
            text, values = parser.parse(block)
            texts.append(text)
            blocks.append(as_float(sparse.csr_matrix(values)))
        counts = sparse.vstack(blocks, format="csr")
        blocks.clear()
        counts, rows = _without_total(counts, _row_annotations(np.vstack(texts), layout))
        columns = pd.DataFrame(index=[layout.headings[column] for column in layout.count_columns])
        counts, columns = _without_total(counts.T, columns)
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as a count table: {error}") from None
    cells = cells or cell_axis(list(rows.index), list(columns.index))
    if cells is None:
        raise ValueError(
            f"The names in {path} do not tell which axis holds the cells: rows are {list(rows.index[:3])}, "
            f'columns {list(columns.index[:3])}. Pass `cells="rows"` or `cells="columns"`.'
        )
    adata = AnnData(counts.T, rows, columns) if cells == "rows" else AnnData(counts.tocsr(), columns, rows)
    if n_missing := np.isnan(counts.data).sum():
        warnings.warn(f"{n_missing:,} values in {path} are blank or NA, and were read as NaN.", stacklevel=3)
    if guess := parser.guessed_decimal:
        warnings.warn(f'Read {guess} in {path} as a fraction. For thousands: `decimal=","`.', stacklevel=3)
    notes = f" The columns {list(rows)} became annotations." if rows.shape[1] else ""
    logger.info("Read %d cells (the table's %s) x %d features.%s", adata.n_obs, cells, adata.n_vars, notes)
    return adata


def _is_row(number: int, line: str, layout: Layout) -> bool:
    """Leave out the top, comments, and sentences on lines of their own. A lone name may be a cut row."""
    if number <= layout.header_line:
        return False
    # Splitting every long line would take longer than parsing it.
    is_lone = len(line) < 1_000 and len(split_fields(line, layout.separator)) == 1
    if is_note := is_lone and (line.startswith("#") or " " in line.strip()):
        logger.info("Left out the note on line %d: %r.", number, line[:60])
    return not is_note


def _row_annotations(texts: np.ndarray, layout: Layout) -> pd.DataFrame:
    """Name the rows after the leading text columns, and keep the other text columns beside them."""
    notes = {key: list(text) for key, text in zip(layout.text_columns, texts.T, strict=True) if any(text)}
    leading = [column for column in notes if column < layout.count_columns[0]]
    headings = [layout.headings[column].lower().lstrip("#") for column in leading]
    if headings[1:3] == ["start", "end"] and headings[0].startswith(("chr", "seq")):
        places = zip(*(notes[column] for column in leading[:3]), strict=True)
        names = [row[0] if _is_total(row[0]) else peak_name(row) or "{}:{}-{}".format(*row) for row in places]
    elif leading:
        # Row numbers give way to real names.
        numbered = len(leading) > 1 and not headings[0] and all(map(str.isdigit, notes[leading[0]]))
        names = [notes.pop(column) for column in leading[: 1 + numbered]][-1]
    else:
        distinct = [column for column, values in notes.items() if len(set(values)) == len(values)]
        names = notes.pop(distinct[0]) if distinct else list(map(str, range(len(texts))))
    # An h5ad file takes no slash in a column's name, and no column named `_index`.
    keys = [layout.headings[column].replace("/", "_").lstrip("_") or str(column) for column in notes]
    return pd.DataFrame(dict(zip(keys, notes.values(), strict=True)), index=names)


def _is_total(name: str) -> bool:
    return name.lower().rstrip(":") in ("total", "totals", "sum", "grand total")


def _without_total(counts: sparse.spmatrix, names: pd.DataFrame) -> tuple[sparse.spmatrix, pd.DataFrame]:
    """Drop a spreadsheet's last row if it is named as a total and is the sum of the others."""
    if len(names) < 2 or not _is_total(names.index[-1]):
        return counts, names
    rest, total = counts[:-1], counts[-1].toarray()
    if not np.allclose(rest.sum(axis=0, dtype=np.float64), total, rtol=1e-4):
        raise ValueError(f"{names.index[-1]!r} is named as a total but is not the sum; remove or rename it.")
    logger.info("Left out %r, the sum of the others.", names.index[-1])
    return rest, names.iloc[:-1].copy()
