"""Motifs against their factors' expression."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from protrait.pl._labels import name_points
from protrait.pl._panels import panels
from protrait.pl._tables import require_table

_ROLE_COLOURS = {"unclear": "0.8", "activator": "#D55E00", "repressor": "#0072B2"}


def link_tfs(links: pd.DataFrame, *, n_labels: int = 12, ax: Axes | None = None) -> Axes:
    """Draw each motif's strength against its correlation with its factor's expression.

    Parameters
    ----------
    links
        The table from :func:`~protrait.tl.link_tfs`.
    n_labels
        Name the genes of so many of the strongest links that are best in their family.
    ax
        The Axes to draw on.

    Returns
    -------
    The Axes.

    See Also
    --------
    protrait.pl.rank_tfs : Show which groups a motif marks.

    Examples
    --------
    >>> pt.pl.link_tfs(pt.tl.link_tfs(mdata))
    """
    require_table(links, {"role"}, "link_tfs")
    (panel,) = panels(ax, 1, size=(6, 3.8))
    for role, colour in _ROLE_COLOURS.items():
        rows = links[links["role"] == role]
        panel.scatter(rows["correlation"], rows["strength"], 22, colour, linewidths=0, label=role)
    panel.axvline(0, color="0.7", linewidth=0.6, zorder=0)
    panel.set(
        xlim=(-1.45, 1.45), xticks=np.linspace(-1, 1, 5), ylim=(0, 1.15 * max(links["strength"].max(), 1))
    )
    named = links[links["best_in_family"]].nlargest(n_labels, "strength").drop_duplicates("gene")
    name_points(panel, named.set_index("gene")[["correlation", "strength"]])
    panel.set(xlabel="correlation of activity with expression", ylabel="strength (scrambled motif = 1)")
    panel.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), handletextpad=0)
    return panel
