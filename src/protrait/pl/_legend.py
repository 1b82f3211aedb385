"""Legends that hide no data and drop no label."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes

from protrait.pl._panels import plain


def legend_beside(ax: Axes, handles: Iterable[Any], labels: Iterable[object], **options: Any) -> None:
    """Put a legend to the right of the Axes."""
    texts = [plain(label) for label in labels]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": len(texts) // 18 + 1}
    ax.legend(list(handles), texts, frameon=False, fontsize="small", **place, **options)
