"""The check that a plot was given the right result."""

from typing import Any

import pandas as pd


def require_table(table: Any, columns: set[str], made_by: str) -> None:
    """Raise unless the table has rows, and these columns of `tl.<made_by>`."""
    if not isinstance(table, pd.DataFrame) or not columns <= set(table):
        raise TypeError(f"Pass the table that `pt.tl.{made_by}` returns, not this {type(table).__name__}.")
    if table.empty:
        raise ValueError("The table has no rows to draw.")
