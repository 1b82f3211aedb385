"""Heatmaps, violins and scatter plots of cells, which several plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from protrait.pl._labels import plain
from protrait.stats.sampling import MOST_SAMPLED_CELLS

# Three columns of 18 fill the height of a panel.
_MOST_IN_LEGEND = 54


def draw_heatmap(ax: Axes, values: Any, row_names: Any, scale_label: str | None, **style: Any) -> None:
    """Draw a matrix, with the rows' names if they can be read, and a colour bar unless its label is None."""
    image = ax.imshow(values, aspect="auto", interpolation="nearest", **style)
    ax.spines[:].set_visible(True)
    ax.set_yticks([])
    smallest, usual = (FontProperties(size=size).get_size() for size in ("xx-small", "small"))
    row_points = 72 * ax.bbox.height / ax.figure.dpi / len(values)
    if row_points >= smallest:
        ax.set_yticks(range(len(row_names)), map(plain, row_names), fontsize=min(row_points, usual))
    if scale_label is not None:
        is_clipped = [np.min(values) < image.norm.vmin, np.max(values) > image.norm.vmax]
        extend = "both" if is_clipped[0] else "max" if is_clipped[1] else "neither"
        ax.figure.colorbar(image, cax=ax.inset_axes((1.015, 0, 0.02, 1)), label=scale_label, extend=extend)


def mark_groups(ax: Axes, groups: pd.Categorical) -> None:
    """Name and divide the groups of a heatmap whose columns are cells, sorted by group."""
    sizes = np.bincount(groups.codes)
    ends = np.cumsum(sizes) - 0.5
    ax.set_xticks(ends - sizes / 2, map(plain, groups.categories), rotation=90, fontsize="x-small")
    ax.vlines(ends[:-1], *ax.get_ylim(), color="0.3", linewidth=0.5)


def draw_violin(ax: Axes, values: np.ndarray, place: float, width: float, colour: str) -> None:
    """Draw the values' density around their box plot."""
    if np.ptp(values) > 0:
        sample = np.sort(values)[:: len(values) // MOST_SAMPLED_CELLS + 1]
        ax.violinplot(sample, [place], widths=width, showextrema=False)
        ax.collections[-1].set(facecolor=colour, alpha=0.6)
    bare: dict[str, Any] = {"showfliers": False, "showcaps": False, "manage_ticks": False}
    ax.boxplot(values, positions=[place], widths=width / 6, medianprops={"color": "black"}, **bare)


def draw_cells(ax: Axes, points: np.ndarray, colours: Any, axis_labels: Sequence[str], **style: Any) -> None:
    """Scatter cells in the order given, coloured by numbers or by groups."""
    if isinstance(colours, pd.Categorical):
        # A legend would drop a name that starts with an underscore.
        colours = colours.rename_categories(lambda name: f" {plain(name)}")
        style.setdefault("legend_loc", "right margin" if len(colours.categories) <= _MOST_IN_LEGEND else None)
    cells = AnnData(obs=pd.DataFrame({"colour": colours}).rename(index=str), obsm={"xy": points})
    # scanpy's own size suits a whole figure, and has no bounds.
    style |= {"size": np.clip(10_000 / len(points), 0.3, 20), "legend_fontsize": "small"}
    sc.pl.embedding(cells, "xy", color="colour", sort_order=False, show=False, ax=ax, **style)
    ax.set(xlabel=plain(axis_labels[0]), ylabel=plain(axis_labels[1]))
