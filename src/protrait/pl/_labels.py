"""The user's names on a plot, kept as text."""

from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes


def plain(label: object) -> str:
    """Return a user's label so that Matplotlib does not read it as a formula."""
    return str(label).replace("$", r"\$")


def label_columns(ax: Axes, labels: Collection[object], places: Any = None) -> None:
    """Write slanted names along the x axis, by default at 0, 1, 2 and so on."""
    places = range(len(labels)) if places is None else places
    ax.set_xticks(places, map(plain, labels), rotation=45, ha="right", rotation_mode="anchor")


def label_row(ax: Axes, label: object) -> None:
    """Write a level name to the left of the Axes."""
    ax.set_ylabel(plain(label), rotation=0, ha="right", va="center")


def legend_beside(ax: Axes, handles: Iterable[Any], labels: Iterable[object]) -> None:
    """Put a legend to the right of the Axes."""
    ax.legend(handles, map(plain, labels), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def name_points(ax: Axes, points: pd.DataFrame) -> None:
    """Write the index of rows of (x, y) in a column at the edge on their side of 0, none covering another."""
    (bottom, top), last, line = ax.get_ylim(), {"left": 1.0, "right": 1.0}, 0.05
    style: dict[str, Any] = {"textcoords": "axes fraction", "va": "center", "fontsize": "small"}
    for rank, (name, x, y) in enumerate(sorted(points.itertuples(), key=lambda point: -point[2])):
        side, edge = ("right", 0.99) if x > 0 else ("left", 0.01)
        # Level with its point, unless that leaves no line for it or for the names below.
        last[side] = min(max((y - bottom) / (top - bottom), line * (len(points) - rank)), last[side] - line)
        leader = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.5, "relpos": (1 - edge, 0.5)}
        ax.annotate(plain(name), (x, y), (edge, last[side]), ha=side, arrowprops=leader, **style)
