"""Sequence logos, as one path for each base. Eight rows of 150 take 0.4 s, and 8 s with logomaker."""

from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from protrait.seq.alphabet import BASES

_COLOURS = ("#009E73", "#0072B2", "#E69F00", "#D55E00")


def draw_logo(ax: Axes, heights: np.ndarray, start: int = 0) -> None:
    """Stack positions x 4 letters, the tallest on top. A negative height hangs below the axis."""
    order = np.argsort(np.abs(heights), axis=1)
    stacked, bottoms = np.take_along_axis(heights, order, axis=1), np.empty_like(heights)
    below = np.where(
        stacked > 0, np.maximum(stacked, 0).cumsum(1) - stacked, np.minimum(stacked, 0).cumsum(1)
    )
    np.put_along_axis(bottoms, order, below, axis=1)
    for base, colour in enumerate(_COLOURS):
        shown, (vertices, codes) = np.flatnonzero(heights[:, base]), _glyph(BASES[base])
        x = start + shown[:, None] + vertices[:, 0] - 0.5
        y = bottoms[shown, base, None] + vertices[:, 1] * np.abs(heights[shown, base, None])
        path = Path(np.stack([x, y], axis=2).reshape(-1, 2), np.tile(codes, len(shown)))
        ax.add_artist(PathPatch(path, facecolor=colour, linewidth=0, label=BASES[base]))
    ax.set_xlim(start - 0.5, start + len(heights) - 0.5)


@cache
def _glyph(letter: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and path codes of a letter, stretched to the unit square."""
    outline = TextPath((0, 0), letter, prop=FontProperties(family="DejaVu Sans", weight="bold"))
    box = outline.get_extents()
    return (np.asarray(outline.vertices) - box.min) / box.size, np.asarray(outline.codes)
