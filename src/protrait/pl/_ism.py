"""Mutagenesis scores as logos."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from protrait._access import positions
from protrait.io.jaspar import jaspar
from protrait.pl._logo import draw_logo
from protrait.pl._panels import AxesArgument, one_or_all, open_frame, panels, plain
from protrait.seq.alphabet import BASES, encode
from protrait.seq.hits import explaining_hits
from protrait.seq.scan import one_hot

_MOST_GROUPS = 8


def ism(
    scores: xr.DataArray,
    *,
    groups: Sequence[Any] | None = None,
    width: int | None = 150,
    n_hits: int = 5,
    heatmap: bool = True,
    ax: AxesArgument = None,
) -> Axes | list[Axes]:
    """Draw each base at the height of its importance, for each group (figure 6 of Wang et al. 2023).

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

    Examples
    --------
    >>> pt.pl.ism(pt.tl.ism(atac, model, "chr11:5280500-5281200", groupby="louvain"), groups=["0", "3"])
    """
    if not isinstance(scores, xr.DataArray) or scores.dims[-2:] != ("position", "base") or scores.ndim > 3:
        raise TypeError("`scores` must be the result of `pt.tl.ism`.")
    scores = chosen_rows(scores, groups)
    energy = (importance(scores) ** 2).sum(axis=0)
    if width is not None and width < len(energy):
        # Tapering the window puts the strongest bases in the middle.
        start = int(np.convolve(energy, np.hanning(width + 2)[1:-1] ** 0.25, "valid").argmax())
        scores = scores.isel(position=slice(start, start + width))
    labels, heights = scores[scores.dims[0]].to_numpy(), importance(scores)
    axes = panels(ax, len(labels) + heatmap, size=(11, 0.95))
    for panel, label, row in zip(axes, labels, scores, strict=False):
        draw_scores(panel, row, heights, n_hits)
        panel.set_ylabel(plain(label), rotation=0, ha="right", va="center")
    if heatmap:
        strongest = int((heights**2).sum(axis=1).argmax())
        _draw_substitutions(axes[-1], scores[strongest], labels[strongest])
    for panel in axes[:-1]:
        panel.sharex(axes[-1])
        panel.tick_params(labelbottom=False)
    axes[-1].xaxis.set(
        major_formatter=StrMethodFormatter("{x:,.0f}"), major_locator=MaxNLocator(8, integer=True)
    )
    axes[-1].set_xlabel(plain(scores.attrs.get("chrom") or "position"))
    axes[0].set_title(describe(scores), fontsize="medium", loc="left")
    return one_or_all(axes)


def describe(scores: xr.DataArray) -> str:
    """Say what the heights mean."""
    kind = "Importance beyond the average cell" if scores.attrs.get("specific") else "Importance"
    doubt = "" if scores.attrs.get("beats_baseline", True) else "; the model is no better than its baseline"
    return f"{kind} (logits){doubt}"


def importance(scores: xr.DataArray) -> np.ndarray:
    """Return the scores of the sequence's own bases."""
    return scores.where(scores["base"] == scores["ref"]).sum("base").to_numpy()


def chosen_rows(scores: xr.DataArray, groups: Sequence[Any] | None, most: int = _MOST_GROUPS) -> xr.DataArray:
    """Return the rows asked for, or else the strongest groups or the mean cell."""
    if scores.ndim == 2:
        label = next((scores[name].item() for name in ("group", "cell") if name in scores.coords), "")
        return scores.drop_vars(["group", "cell"], errors="ignore").expand_dims(group=[label])
    dim = scores.dims[-3]
    if groups is not None:
        return scores.isel(
            {dim: positions(scores.get_index(dim), groups, what=f"{dim}s", where="the scores")}
        )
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
    open_frame(ax)
    for hit in explaining_hits(codes, heights, jaspar(scores.attrs.get("taxon", "vertebrates")), n_hits):
        # A site that is faint beside the other rows would only clutter this one.
        if np.abs(heights[hit.start : hit.end]).max() >= 0.2 * max(high, -low):
            left, right = start + hit.start - 0.5, start + hit.end - 0.5
            ax.axvspan(left, right, color="0.92", linewidth=0, zorder=0)
            place: dict[str, Any] = {"ha": "center", "va": "top", "transform": ax.get_xaxis_transform()}
            ax.text((left + right) / 2, 0.98, plain(hit.motif.name), fontsize="x-small", **place)


def _draw_substitutions(ax: Axes, scores: xr.DataArray, label: Any) -> None:
    limit, start = max(float(abs(scores).max()), 1e-6), int(scores["position"][0])
    extent = (start - 0.5, start + scores.sizes["position"] - 0.5, 3.5, -0.5)
    image = ax.imshow(
        scores.T,
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        extent=extent,
        interpolation="nearest",
    )
    ax.set_yticks(range(4), list(BASES))
    ax.tick_params(labelsize="small")
    ax.set_ylabel(plain(label), rotation=0, ha="right", va="center")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.008, 0, 0.012, 1))).ax.tick_params(labelsize="small")
