"""Each group's leading motifs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from protrait._access import positions
from protrait.pl._labels import plain
from protrait.pl._panels import AxesArgument, one_or_all, panels
from protrait.pl._tables import require_table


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

    See Also
    --------
    protrait.pl.tf_activity : Show a motif in every cell.

    Examples
    --------
    >>> pt.pl.rank_tfs(pt.tl.rank_tfs(atac, "louvain"))
    """
    require_table(ranks, {"effect_size"}, "rank_tfs")
    labels = pd.Index(ranks["group"].drop_duplicates().to_numpy())
    if groups is not None:
        labels = labels[positions(labels, groups, what="groups", where="the table")]
    axes = panels(ax, len(labels), n_columns=n_columns, size=(3, 0.8 + 0.2 * n_families))
    for panel, label in zip(axes, labels, strict=True):
        top = ranks[ranks["group"] == label].sort_values("rank").drop_duplicates("family").head(n_families)
        places, is_significant = np.arange(len(top)), (top["fdr"] < fdr).to_numpy()
        panel.errorbar(top["effect_size"], places, xerr=2 * top["standard_error"], fmt="none", ecolor="0.4")
        fills = np.where(is_significant, "#D55E00", "white")
        panel.scatter(top["effect_size"], places, c=fills, edgecolors="0.2", linewidths=0.7, zorder=3)
        panel.axvline(0, color="0.7", linewidth=0.6)
        panel.set_yticks(places, map(plain, top["motif"]), fontsize="small")
        panel.set(title=plain(label), ylim=(len(top) - 0.4, -0.6))
    for panel in axes[-min(n_columns, len(axes)) :]:
        panel.set_xlabel(f"effect size (filled: FDR < {fdr:g})", fontsize="small")
    for panel in axes[1:]:
        panel.sharex(axes[0])
    axes[0].autoscale(axis="x")
    return one_or_all(axes)
