"""TF activity on an embedding, or by group."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from protrait._access import Data, modality, obs_groups, stored
from protrait.get._tf_activity import activity_table, find_labels, latent_effects, motif_table
from protrait.interpret.ranking import spreads
from protrait.pl._labels import label_columns, plain
from protrait.pl._marks import draw_cells, draw_heatmap, draw_violin
from protrait.pl._panels import MOST_PANELS, AxesArgument, one_or_all, panels

Kind = Literal["embedding", "heatmap", "violin"]


def tf_activity(
    adata: Data,
    motifs: str | Sequence[str] | None = None,
    *,
    groupby: str | None = None,
    kind: Kind | None = None,
    basis: str = "umap",
    n_columns: int = 3,
    key: str = "tf_activity",
    mod: str | None = None,
    ax: AxesArgument = None,
) -> Axes | list[Axes]:
    """Show TF activity on an embedding, as a heatmap or as violins.

    Parameters
    ----------
    adata
        The data that :func:`~protrait.tl.tf_activity` wrote to.
    motifs
        Names or IDs, in any letter case. By default strong motifs of different families, which mark
        different cells: 6, or 24 in a heatmap.
    groupby
        A column of `obs`, for a heatmap or violins.
    kind
        By default `"heatmap"` with `groupby`, and `"embedding"` without.
    basis
        The embedding in `obsm`, with or without its `X_`.
    n_columns
        Panels per row.
    key
        The `key_added` of :func:`~protrait.tl.tf_activity`.
    mod
        The modality, if `adata` is a MuData.
    ax
        One Axes for each panel, or one to divide. A heatmap is one panel; the others have one for each motif.

    Returns
    -------
    The Axes, or a list of them for several panels.

    See Also
    --------
    protrait.get.tf_activity : Hand the activity to scanpy's plots.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784, figure 5.

    Examples
    --------
    >>> pt.pl.tf_activity(atac, ["GATA1", "CEBPB"])
    >>> pt.pl.tf_activity(atac, groupby="louvain")
    """
    kind = kind or ("embedding" if groupby is None else "heatmap")
    if kind not in get_args(Kind):
        raise ValueError(f"`kind` must be one of {get_args(Kind)}, got {kind!r}.")
    cells = modality(adata, mod)
    activity = activity_table(cells, key)
    if motifs is None:
        labels = _leading_motifs(cells, key, 24 if kind == "heatmap" else 6)
    else:
        labels = list(dict.fromkeys(find_labels(motif_table(cells, key), motifs)))
    if not labels or (kind != "heatmap" and len(labels) > MOST_PANELS):
        raise ValueError(f"Name from 1 to {MOST_PANELS} motifs, or more in a heatmap; got {len(labels):,}.")

    if kind == "embedding":
        points = _embedding(adata, basis, mod)
        axes = panels(ax, len(labels), n_columns=n_columns, size=(3.6, 2.8))
        for panel, label in zip(axes, labels, strict=True):
            _draw_activity(panel, points, activity[label], basis)
        return one_or_all(axes)
    if groupby is None:
        raise ValueError(f"A {kind} needs `groupby`, a column of `obs`.")
    by_group = activity[labels].groupby(obs_groups(adata, groupby, mod), observed=True)
    if kind == "heatmap":
        means = by_group.mean().T
        if motifs is None:
            means = means.iloc[means.to_numpy().argmax(axis=1).argsort()]
        (panel,) = panels(ax, 1, size=(2.8 + 0.3 * means.shape[1], min(1.2 + 0.22 * len(means), 40)))
        draw_heatmap(panel, means, means.index, "mean activity (logits)", cmap="RdBu_r", norm=CenteredNorm())
        label_columns(panel, means.columns)
        return panel
    axes = panels(ax, len(labels), n_columns=n_columns, size=(max(3, 1 + 0.3 * by_group.ngroups), 2.4))
    for panel, label in zip(axes, labels, strict=True):
        for place, (_, values) in enumerate(by_group[label]):
            draw_violin(panel, values.to_numpy(), place, 0.85, "#0072B2")
        panel.axhline(0, color="0.7", linewidth=0.6, zorder=0)
        label_columns(panel, by_group.size().index)
        panel.set(title=plain(label), ylabel="activity (logits)")
    return one_or_all(axes)


def _leading_motifs(cells: AnnData, key: str, n: int) -> list[str]:
    """Choose motifs in turn, each the strongest in what sets it apart from the most similar one chosen."""
    (effects, weights), known = latent_effects(cells, key), motif_table(cells, key)
    strength, covariance = spreads(effects.per_root_width, weights), np.cov(weights, rowvar=False)
    unit = effects.per_root_width / np.maximum(strength, 1e-12)[:, None]
    own = np.where(known.index.isin(activity_table(cells, key).columns), strength, -1)
    labels: list[str] = []
    while len(labels) < n and own.max() >= 0:
        best = own.argmax()
        labels.append(known.index[best])
        correlation = np.clip(unit @ (covariance @ unit[best]), -1, 1)
        own = np.minimum(own, strength * np.sqrt(1 - correlation**2))
        own[(known["family"] == known["family"].iloc[best]).to_numpy()] = -1
    return labels


def _embedding(data: Data, basis: str, mod: str | None) -> np.ndarray:
    cells = modality(data, mod)
    for owner in cells, data:
        for name in f"X_{basis}", basis:
            if name in owner.obsm:
                rows = slice(None) if owner is cells else owner.obs_names.get_indexer(cells.obs_names)
                return np.asarray(owner.obsm[name])[rows, :2]
    return stored(cells, "obsm", f"X_{basis.removeprefix('X_')}", made_by="`sc.tl.umap`, or pass `groupby=`,")


def _draw_activity(ax: Axes, points: np.ndarray, activity: pd.Series, basis: str) -> None:
    values, name = activity.to_numpy(), basis.removeprefix("X_").upper()
    limit, order = max(np.quantile(np.abs(values), 0.99), 1e-6), np.abs(values).argsort()
    # The middle of this map is grey, so cells with no activity stay visible on white.
    style = {"cmap": "coolwarm", "vmin": -limit, "vmax": limit, "colorbar_loc": None}
    draw_cells(ax, points[order], values[order], [f"{name} 1", f"{name} 2"], **style)
    ax.figure.colorbar(ax.collections[-1], ax=ax, label="activity (logits)", shrink=0.8)
    ax.set_title(plain(activity.name))
