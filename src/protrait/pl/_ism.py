"""Mutagenesis scores as logos."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from protrait._access import positions
from protrait.io.jaspar import jaspar
from protrait.pl._labels import label_row, plain
from protrait.pl._logo import draw_logo
from protrait.pl._marks import draw_heatmap
from protrait.pl._panels import AxesArgument, one_or_all, panels
from protrait.seq.alphabet import BASES, encode
from protrait.seq.hits import explaining_hits
from protrait.seq.scan import one_hot

# So many logos fill a page.
MOST_LOGOS = 8


def ism(
    scores: xr.DataArray,
    *,
    groups: Sequence[Any] | None = None,
    width: int | None = 150,
    n_hits: int = 5,
    heatmap: bool = True,
    ax: AxesArgument = None,
) -> Axes | list[Axes]:
    """Draw each base at the height of its importance, for each group.

    Parameters
    ----------
    scores
        The result of :func:`~protrait.tl.ism`, or a slice of it.
    groups
        The groups, or cells, to show. By default the 8 groups with the largest scores, or the mean of all
        cells.
    width
        Show the stretch of so many bases with the largest scores; None shows all.
    n_hits
        Label up to so many JASPAR sites in each row, where they explain the scores. A near-copy of the motif
        may fit a site best, so a label stands for its family.
    heatmap
        Add every substitution's score, for the row with the largest scores.
    ax
        One Axes for each row, or one to divide.

    Returns
    -------
    The Axes from top to bottom, or a single one.

    See Also
    --------
    protrait.pl.variant_effect : Set two alleles' logos side by side.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784, figure 6.

    Examples
    --------
    >>> pt.pl.ism(pt.tl.ism(atac, model, "chr11:5280500-5281200", groupby="louvain"), groups=["0", "3"])
    """
    if not isinstance(scores, xr.DataArray) or scores.dims[-2:] != ("position", "base") or scores.ndim > 3:
        raise TypeError("`scores` must be the result of `pt.tl.ism`.")
    scores = chosen_rows(scores, groups, MOST_LOGOS)
    energy = (importance(scores) ** 2).sum(axis=0)
    if width is not None and width < len(energy):
        # Tapering the window puts the strongest bases in the middle.
        start = int(np.convolve(energy, np.hanning(width + 2)[1:-1] ** 0.25, "valid").argmax())
        scores = scores.isel(position=slice(start, start + width))
    labels, heights = scores[scores.dims[0]].to_numpy(), importance(scores)
    axes = panels(ax, len(labels) + heatmap, size=(11, 0.95))
    for panel, label, row in zip(axes, labels, scores, strict=False):
        draw_scores(panel, row, heights, n_hits)
        label_row(panel, label)
    if heatmap:
        strongest = int((heights**2).sum(axis=1).argmax())
        extent = (*axes[0].get_xlim(), len(BASES) - 0.5, -0.5)
        draw_heatmap(
            axes[-1], scores[strongest].T, BASES, "", cmap="RdBu_r", norm=CenteredNorm(), extent=extent
        )
        label_row(axes[-1], labels[strongest])
    for panel in axes[:-1]:
        panel.sharex(axes[-1])
        panel.tick_params(labelbottom=False)
    axes[-1].xaxis.set(major_formatter="{x:,.0f}", major_locator=MaxNLocator(8, integer=True))
    axes[-1].set_xlabel(plain(scores.attrs.get("chrom") or "position"))
    axes[0].set_title(describe(scores), fontsize="medium", loc="left")
    return one_or_all(axes)


def describe(scores: xr.DataArray) -> str:
    """Say what the heights mean."""
    kind = "Importance beyond the average cell" if scores.attrs.get("specific") else "Importance"
    caveat = "" if scores.attrs.get("beats_baseline", True) else "; the model is no better than its baseline"
    return f"{kind} (logits){caveat}"


def importance(scores: xr.DataArray) -> np.ndarray:
    """Return the scores of the sequence's own bases."""
    return scores.where(scores["base"] == scores["ref"]).sum("base").to_numpy()


def chosen_rows(scores: xr.DataArray, groups: Sequence[Any] | None, most: int) -> xr.DataArray:
    """Return the rows asked for, or else the strongest groups or the mean cell."""
    if scores.ndim == 2:
        label = next((scores[name].item() for name in ("group", "cell") if name in scores.coords), "")
        return scores.drop_vars(["group", "cell"], errors="ignore").expand_dims(group=[label])
    dim = scores.dims[-3]
    if groups is not None:
        rows = positions(scores.get_index(dim), groups, what=f"{dim}s", where="the scores")
        return scores.isel({dim: rows})
    if dim == "cell":
        return scores.mean("cell", keep_attrs=True).expand_dims(group=[f"{scores.sizes['cell']:,} cells"])
    strength = (scores**2).sum([other for other in scores.dims if other != dim]).to_numpy()
    return scores.isel({dim: np.sort(np.argsort(-strength)[:most])})


def draw_scores(ax: Axes, scores: xr.DataArray, all_heights: np.ndarray, n_hits: int) -> None:
    """Draw positions x 4 scores as a logo with its motif hits, on a scale that holds `all_heights`."""
    codes, heights = encode("".join(scores["ref"].to_numpy())), importance(scores)
    start = int(scores["position"][0])
    draw_logo(ax, one_hot(codes) * heights[:, None], start)
    low, high = min(all_heights.min(), 0), max(all_heights.max(), 1e-6)
    ax.set_ylim(low - 0.03 * (high - low), high + 0.3 * (high - low))
    ax.axhline(0, color="0.6", linewidth=0.5)
    ax.tick_params(labelsize="small")
    known = jaspar(scores.attrs.get("taxon", "vertebrates"))
    for hit in explaining_hits(codes, heights, known, n_hits, tallest=max(high, -low)):
        left, right = start + hit.start - 0.5, start + hit.end - 0.5
        ax.axvspan(left, right, color="0.92", linewidth=0, zorder=0)
        place: dict[str, Any] = {"ha": "center", "va": "top", "transform": ax.get_xaxis_transform()}
        ax.text((left + right) / 2, 0.98, plain(hit.motif.name), fontsize="x-small", **place)
