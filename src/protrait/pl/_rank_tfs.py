"""Each group's leading motifs, and motifs against their factors' expression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from protrait._access import positions
from protrait.pl._panels import AxesArgument, one_or_all, open_frame, panels, plain

_ROLE_COLOURS = {"unclear": "0.8", "activator": "#D55E00", "repressor": "#0072B2"}


def rank_tfs(
    ranks: pd.DataFrame,
    *,
    groups: Sequence[Any] | None = None,
    n_families: int = 6,
    fdr: float = 0.05,
    n_columns: int = 4,
    ax: AxesArgument = None,
) -> Axes | list[Axes]:
    """Draw the best motif of each group's leading families, with two standard errors.

    Parameters
    ----------
    ranks
        The table from :func:`~protrait.tl.rank_tfs`.
    groups
        The groups to show; by default all.
    n_families
        Families per group.
    fdr
        Motifs below this FDR get a filled dot.
    n_columns
        Panels per row.
    ax
        One Axes for each group, or one to divide.

    Returns
    -------
    The Axes, or a list of them for several groups.

    Examples
    --------
    >>> pt.pl.rank_tfs(pt.tl.rank_tfs(atac, "louvain"))
    """
    _require_table(ranks, "effect_size", "rank_tfs")
    labels = pd.Index(ranks["group"].drop_duplicates().to_numpy())
    if groups is not None:
        labels = labels[positions(labels, groups, what="groups", where="the table")]
    axes = panels(ax, len(labels), n_columns=n_columns, size=(3, 0.8 + 0.2 * n_families))
    for panel, label in zip(axes, labels, strict=True):
        top = ranks[ranks["group"] == label].sort_values("rank").drop_duplicates("family").head(n_families)
        places, is_significant = np.arange(len(top)), (top["fdr"] < fdr).to_numpy()
        panel.errorbar(top["effect_size"], places, xerr=2 * top["standard_error"], fmt="none", ecolor="0.4")
        fills = np.where(is_significant, _ROLE_COLOURS["activator"], "white")
        panel.scatter(top["effect_size"], places, c=fills, edgecolors="0.2", linewidths=0.7, zorder=3)
        panel.axvline(0, color="0.7", linewidth=0.6)
        panel.set_yticks(places, map(plain, top["motif"]), fontsize="small")
        panel.set(title=plain(label), ylim=(len(top) - 0.4, -0.6))
        open_frame(panel)
    for panel in axes[-min(n_columns, len(axes)) :]:
        panel.set_xlabel(f"effect size (filled: FDR < {fdr:g})", fontsize="small")
    for panel in axes[1:]:
        panel.sharex(axes[0])
    axes[0].autoscale(axis="x")
    return one_or_all(axes)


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

    Examples
    --------
    >>> pt.pl.link_tfs(pt.tl.link_tfs(mdata))
    """
    _require_table(links, "role", "link_tfs")
    (panel,) = panels(ax, 1, size=(6, 3.8))
    for role, colour in _ROLE_COLOURS.items():
        rows = links[links["role"] == role]
        panel.scatter(rows["correlation"], rows["strength"], 22, colour, linewidths=0, label=role)
    panel.axvline(0, color="0.7", linewidth=0.6, zorder=0)
    top = 1.15 * max(links["strength"].max(), 1)
    named = links[links["best_in_family"]].nlargest(n_labels, "strength").drop_duplicates("gene")
    # Names stand in a column beside the plot's edge, pushed apart so that none covers another.
    for side, rows in named.groupby(np.sign(named["correlation"])):
        height = top
        for link in rows.itertuples():
            height = min(link.strength, height - 0.05 * top)
            panel.annotate(
                plain(link.gene),
                (link.correlation, link.strength),
                (1.08 * side, height),
                ha="left" if side > 0 else "right",
                va="center",
                fontsize="small",
                arrowprops={"arrowstyle": "-", "color": "0.7", "linewidth": 0.5},
            )
    panel.set(xlim=(-1.45, 1.45), xticks=np.linspace(-1, 1, 5), ylim=(0, top))
    panel.set(xlabel="correlation of activity with expression", ylabel="strength (scrambled motif = 1)")
    panel.yaxis.set_major_locator(MaxNLocator(5))
    panel.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), handletextpad=0)
    open_frame(panel)
    return panel


def _require_table(table: pd.DataFrame, column: str, made_by: str) -> None:
    if not isinstance(table, pd.DataFrame) or column not in table:
        raise TypeError(f"Pass the table that `pt.tl.{made_by}` returns, not a {type(table).__name__}.")
    if table.empty:
        raise ValueError("The table has no rows to draw.")
