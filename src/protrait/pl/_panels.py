"""Axes to draw on, and labels that stay text."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

AxesArgument = Axes | Sequence[Axes] | np.ndarray | None


def panels(
    ax: AxesArgument, n: int, *, n_columns: int = 1, size: tuple[float, float], **grid_options: Any
) -> list[Axes]:
    """Return `n` Axes: those given, a grid in place of the one given, or a new figure with `size` each."""
    n_columns = min(n, n_columns)
    n_rows = -(-n // n_columns)
    if ax is None:
        figure = plt.figure(figsize=(size[0] * n_columns, size[1] * n_rows + 0.5), layout="constrained")
        grid = figure.add_gridspec(n_rows, n_columns, **grid_options)
        return [figure.add_subplot(grid[index]) for index in range(n)]
    given = list(np.ravel(np.array(ax, dtype=object)))
    if len(given) == n:
        return given
    if len(given) != 1 or given[0].get_subplotspec() is None:
        raise ValueError(f"This plot needs {n} Axes, or one subplot to divide; got {len(given)}.")
    given[0].set_axis_off()
    grid = given[0].get_subplotspec().subgridspec(n_rows, n_columns, **grid_options)
    return [given[0].figure.add_subplot(grid[index]) for index in range(n)]


def one_or_all(axes: list[Axes]) -> Axes | list[Axes]:
    """Return the Axes of a one-panel plot, and otherwise the list."""
    return axes[0] if len(axes) == 1 else axes


def plain(label: object) -> str:
    """Return a user's label so that Matplotlib does not read it as a formula."""
    return str(label).replace("$", r"\$")


def open_frame(ax: Axes) -> None:
    """Drop the top and right edges."""
    ax.spines[["top", "right"]].set_visible(False)
