"""Axes to draw on."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

AxesArgument = Axes | Sequence[Axes] | np.ndarray | None

# A stated limit, so that asking for all of JASPAR fails at once and not after minutes of drawing.
MOST_PANELS = 120


def panels(ax: AxesArgument, n: int, *, n_columns: int = 1, size: tuple[float, float]) -> list[Axes]:
    """Return `n` Axes with open frames: those given, a grid in place of one, or new ones of `size`."""
    n_columns = min(n, n_columns)
    n_rows = -(-n // n_columns)
    axes = [] if ax is None else list(np.ravel(np.array(ax, dtype=object)))
    if ax is None:
        figure = plt.figure(figsize=(size[0] * n_columns, size[1] * n_rows + 0.5), layout="constrained")
        grid = figure.add_gridspec(n_rows, n_columns)
        axes = [figure.add_subplot(grid[index]) for index in range(n)]
    elif len(axes) != n:
        if len(axes) != 1 or axes[0].get_subplotspec() is None:
            raise ValueError(f"This plot needs {n} Axes, or one subplot to divide; got {len(axes)}.")
        axes[0].set_axis_off()
        grid = axes[0].get_subplotspec().subgridspec(n_rows, n_columns)
        axes = [axes[0].figure.add_subplot(grid[index]) for index in range(n)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return axes


def one_or_all(axes: list[Axes]) -> Axes | list[Axes]:
    """Return the Axes of a one-panel plot, and otherwise the list."""
    return axes[0] if len(axes) == 1 else axes
