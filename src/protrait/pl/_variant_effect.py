"""One variant: REF beside ALT."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import expit

from protrait._access import positions
from protrait.interpret.alleles import ALLELE_COLUMNS
from protrait.pl._ism import MOST_LOGOS, chosen_rows, describe, draw_scores, importance
from protrait.pl._labels import label_columns, label_row, legend_beside, plain
from protrait.pl._panels import AxesArgument, panels


def variant_effect(
    effects: pd.DataFrame | xr.DataArray,
    variant: str | None = None,
    *,
    alt: str | None = None,
    groups: Sequence[Any] | None = None,
    ax: AxesArgument = None,
) -> Axes | list[Axes]:
    """Set a variant's two alleles side by side, in each group.

    Parameters
    ----------
    effects
        The table from :func:`~protrait.tl.variant_effects`, for bars of predicted accessibility, or the
        result of :func:`~protrait.tl.variant_ism`, for logos.
    variant, alt
        Which of the table's variants and ALT alleles; by default the one with the largest effect.
    groups
        The groups to show. By default all as bars, and the four with the largest scores as logos.
    ax
        The Axes; for logos, two for each group, or one to divide.

    Returns
    -------
    The Axes of the bars, or a list of the logos' Axes, row by row.

    See Also
    --------
    protrait.pl.ism : Draw the logos of any region.

    Examples
    --------
    >>> pt.pl.variant_effect(effects, "rs2814778")
    """
    if isinstance(effects, xr.DataArray) and "allele" in effects.dims:
        return _logos(chosen_rows(effects, groups, MOST_LOGOS // 2), ax)
    if not isinstance(effects, pd.DataFrame) or "alt_logit" not in effects:
        raise TypeError("`effects` must be the result of `pt.tl.variant_effects` or `pt.tl.variant_ism`.")
    rows = _one_allele(effects, variant, alt).set_index("group")
    if groups is not None:
        rows = rows.iloc[positions(rows.index, groups, what="groups", where="the table")]
    (panel,) = panels(ax, 1, size=(max(4, 1.5 + 0.55 * len(rows)), 3))
    first = rows.loc[rows["effect"].abs().idxmax()]
    probabilities = expit(rows[["ref_logit", "alt_logit"]])
    probabilities.plot.bar(ax=panel, width=0.8, color=["0.6", "#D55E00"], legend=False)
    for place, (top, effect) in enumerate(zip(probabilities.max(axis=1), rows["effect"], strict=True)):
        panel.text(place, top, f"{effect:+.2f}", ha="center", va="bottom", fontsize="x-small")
    label_columns(panel, rows.index)
    panel.set(ylabel="predicted accessibility", xlabel="above the bars: ALT - REF, in logits", ymargin=0.12)
    site = f"; {first['motif']} site {first['motif_change']}" if pd.notna(first["motif"]) else ""
    title = f"{first['variant']}\n{first.name}: percentile {first['percentile']:.1f}{site}"
    panel.set_title(plain(title), fontsize="medium", loc="left")
    legend_beside(panel, panel.containers, [f"{name.upper()} {first[name][:12]}" for name in ("ref", "alt")])
    return panel


def _one_allele(effects: pd.DataFrame, variant: str | None, alt: str | None) -> pd.DataFrame:
    for column, wanted in ("variant", variant), ("alt", alt and alt.upper()):
        if wanted is not None:
            if not (effects[column] == wanted).any():
                raise KeyError(f"No {column} {wanted!r}; the table has {list(effects[column].unique()[:5])}.")
            effects = effects[effects[column] == wanted]
    if effects["effect"].isna().all():
        raise ValueError(f"There is no score to draw; the status is {list(effects['status'].unique())}.")
    strongest = effects.iloc[int(np.nanargmax(effects["effect"].abs()))]
    is_same = (effects[ALLELE_COLUMNS] == strongest[ALLELE_COLUMNS]).all(axis=1)
    return effects[is_same].drop_duplicates("group")


def _logos(scores: xr.DataArray, ax: AxesArgument) -> list[Axes]:
    axes = panels(ax, 2 * scores.sizes["group"], n_columns=2, size=(4.8, 1.1))
    heights = importance(scores)
    for index, panel in enumerate(axes):
        group, allele = divmod(index, 2)
        draw_scores(panel, scores[allele, group], heights, n_hits=2)
        panel.axvspan(-0.5, 0.5, color="#F0E442", alpha=0.5, linewidth=0, zorder=0.5)
        panel.tick_params(labelbottom=index >= len(axes) - 2, labelleft=allele == 0)
        if allele == 0:
            label_row(panel, scores["group"].to_numpy()[group])
    axes[0].set_title(f"REF: {describe(scores).lower()}", fontsize="medium", loc="left")
    axes[1].set_title(plain(f"ALT: {scores.attrs.get('variant', '')}"), fontsize="medium", loc="left")
    for panel in axes[-2:]:
        panel.set_xlabel("bases from the variant")
    return axes
