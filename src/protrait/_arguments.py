"""Checks of plain arguments."""

import numpy as np


def require_count(name: str, value: int, low: int, high: int) -> None:
    """Raise unless an argument is a whole number in range."""
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise ValueError(f"`{name}` must be a whole number from {low:,} to {high:,}, got {value!r}.")
