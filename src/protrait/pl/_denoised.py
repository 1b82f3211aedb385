"""Raw beside denoised values."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import AutoLocator, ScalarFormatter
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.preprocessing import normalize

from protrait._access import Data
from protrait.pl._labels import label_columns, legend_beside
from protrait.pl._marks import draw_cells, draw_heatmap, draw_violin, mark_groups
from protrait.pl._panels import AxesArgument, panels
from protrait.pl._sample import CELLS_SHOWN, Comparison, Features

_TITLES = ("Raw", "Denoised")
# The sample is held dense: 2,000 cells of so many genes take 40 MB.
_MOST_FEATURES = 5_000
# A gene that varies less is flat, apart from rounding.
_SMALLEST_CV = 1e-3


def denoised(
    adata: Data,
    values: np.ndarray | None = None,
    *,
    layer: str = "denoised",
    raw_layer: str | None = None,
    groupby: str | None = None,
    var_names: Sequence[str] | None = None,
    features: Features | None = None,
    n_cells: int = CELLS_SHOWN,
    n_features: int = 200,
    rng: int | np.random.Generator = 0,
    ax: AxesArgument = None,
    mod: str | None = None,
) -> list[Axes]:
    """Draw raw beside denoised heatmaps, in one order and on one scale.

    Peaks show as probabilities. Genes show as log counts at a common depth, each relative to its high end.

    Parameters
    ----------
    adata
        Cells x peaks or genes.
    values
        The array from `model.get_denoised()`, for all features or for `var_names`. By default `layer`.
    layer, raw_layer
        Where the denoised values and the raw counts are; None is `X`.
    groupby
        Column of `obs` to sort the cells by. By default, similar cells stand together.
    var_names
        Features to show, in order. By default random peaks, or the genes whose raw counts vary most.
    features
        `"peaks"` or `"genes"`. By default peaks, if the features have sequences or are named as regions.
    n_cells, n_features
        About how many to show.
    rng
        Seed or generator for the sample.
    ax
        Two Axes, or one to divide.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    The raw and the denoised Axes.

    See Also
    --------
    protrait.pl.gene_pair : Compare two genes.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784, figure 4a.

    Examples
    --------
    >>> pt.pl.denoised(atac, model.get_denoised(), groupby="louvain")
    """
    rng = np.random.default_rng(rng)
    sample = Comparison(adata, values, layer, raw_layer, var_names, groupby, n_cells, rng, mod, features)
    columns = sample.detected_features(0.03, n_features if sample.is_peaks else _MOST_FEATURES, rng)
    raw, smooth = sample.values(columns)
    if var_names is None:
        dispersions = np.log1p(raw).var(axis=0) / np.maximum(np.log1p(raw).mean(axis=0), 1e-9)
        shown = np.argsort(-dispersions)[:n_features]
        shown = shown[_similar_together(np.log1p(smooth[:, shown]).T)]
        columns, raw, smooth = columns[shown], raw[:, shown], smooth[:, shown]
    if sample.is_peaks:
        # Observed peaks stay at 1, and would leave the filled-in values too pale to see.
        filled = smooth[raw == 0]
        label, top = "probability open", max(np.quantile(filled, 0.99), 1e-3) if filled.any() else 1.0
    else:
        logs = np.log1p([raw, smooth])
        raw, smooth = logs / np.maximum(np.quantile(logs, 0.99, axis=(0, 1)), 1e-3)
        label, top = "log counts, relative to the gene's high end", 1.0
    order = _similar_together(smooth) if groupby is None else np.argsort(sample.groups.codes, kind="stable")

    axes, names = panels(ax, 2, n_columns=2, size=(5.2, 5)), sample.adata.var_names[columns]
    for panel, title, matrix, scale in zip(axes, _TITLES, (raw, smooth), (None, label), strict=True):
        draw_heatmap(panel, matrix[order].T, names, scale, cmap="Blues", vmin=0, vmax=top)
        panel.set(title=title, xlabel=f"{len(order):,} cells", xticks=[])
        if groupby is not None:
            mark_groups(panel, sample.groups[order])
    axes[0].set_ylabel(f"{len(columns):,} {'peaks' if sample.is_peaks else 'genes'}")
    axes[1].set_yticks([])
    return axes


def coefficient_of_variation(
    adata: Data,
    values: np.ndarray | None = None,
    *,
    layer: str = "denoised",
    raw_layer: str | None = None,
    groupby: str | None = None,
    var_names: Sequence[str] | None = None,
    n_cells: int = 2_000,
    rng: int | np.random.Generator = 0,
    ax: Axes | None = None,
    mod: str | None = None,
) -> Axes:
    """Draw violins of each gene's log coefficient of variation, raw beside denoised.

    Cells are first scaled to one depth. A gene that came back flat shows at the floor of 0.001. Any
    smoothing lowers this figure, so it describes a denoiser and does not score it.

    Parameters
    ----------
    adata, values, layer, raw_layer, n_cells, rng, mod
        As in :func:`denoised`.
    groupby
        Column of `obs`: measure the variation within each group.
    var_names
        Genes to measure. By default up to 5,000 of those detected in 1% of the cells.
    ax
        Where to draw.

    Returns
    -------
    The Axes.

    See Also
    --------
    protrait.DGAN.evaluate : Score the denoising on held-out counts.

    References
    ----------
    Pandey and Onkara, DGAN, github.com/dikshap11/DGAN, figure 2.

    Examples
    --------
    >>> pt.pl.coefficient_of_variation(rna, model.get_denoised())
    """
    rng = np.random.default_rng(rng)
    sample = Comparison(adata, values, layer, raw_layer, var_names, groupby, n_cells, rng, mod)
    raw, smooth = sample.values(sample.detected_features(0.01, _MOST_FEATURES, rng))
    names = sample.groups.categories
    (ax,) = panels(ax, 1, size=(3 + 0.6 * len(names), 3.5))
    for place, name in enumerate(names):
        cells = sample.groups == name
        if (seen := raw[cells].any(axis=0)).any():
            for side, matrix in enumerate((raw, smooth)):
                variation = np.log10(np.maximum(_variation(matrix[cells][:, seen]), _SMALLEST_CV))
                draw_violin(ax, variation, place + 0.4 * side - 0.2, 0.36, f"C{side}")
    if groupby is None:
        ax.set_xticks([-0.2, 0.2], _TITLES)
    else:
        label_columns(ax, names)
        legend_beside(ax, [Patch(color=f"C{side}", alpha=0.6) for side in range(2)], _TITLES)
    ax.set_ylabel("log10 coefficient of variation")
    return ax


def gene_pair(
    adata: Data,
    var_names: Sequence[str],
    values: np.ndarray | None = None,
    *,
    layer: str = "denoised",
    raw_layer: str | None = None,
    groupby: str | None = None,
    n_cells: int = 5_000,
    rng: int | np.random.Generator = 0,
    ax: AxesArgument = None,
    mod: str | None = None,
) -> list[Axes]:
    """Scatter two genes against each other, raw beside denoised, as log counts at a common depth.

    Parameters
    ----------
    adata, values, layer, raw_layer, n_cells, rng, ax, mod
        As in :func:`denoised`.
    var_names
        The two genes, for the x and the y axis.
    groupby
        Column of `obs` to colour the cells by.

    Returns
    -------
    The raw and the denoised Axes. Each title gives the Pearson correlation.

    See Also
    --------
    protrait.pl.denoised : Compare many features.

    Examples
    --------
    >>> pt.pl.gene_pair(rna, ["CD3D", "CD3E"], model.get_denoised(), groupby="cell_type")
    """
    if isinstance(var_names, str) or len(var_names) != 2:
        raise ValueError(f"`var_names` must name two genes, got {var_names!r}.")
    rng = np.random.default_rng(rng)
    sample = Comparison(adata, values, layer, raw_layer, var_names, groupby, n_cells, rng, mod)
    both = np.log1p(sample.values(sample.detected_features(0, 2, rng)))
    axes, labels = panels(ax, 2, n_columns=2, size=(4.2, 3.5)), [f"log(1 + {name})" for name in var_names]
    for panel, title, points in zip(axes, _TITLES, both, strict=True):
        legend = {} if groupby is not None and panel is axes[1] else {"legend_loc": None}
        draw_cells(panel, points, sample.groups, labels, alpha=0.6, **legend)
        varies = _variation(points).min() > _SMALLEST_CV
        panel.set_title(
            f"{title}, " + (f"r = {np.corrcoef(points.T)[0, 1]:z.2f}" if varies else "a gene is flat")
        )
        panel.update_datalim(both.reshape(-1, 2))
        panel.autoscale_view()
        for axis in panel.xaxis, panel.yaxis:
            axis.set(major_locator=AutoLocator(), major_formatter=ScalarFormatter())
    return axes


def _similar_together(rows: np.ndarray) -> np.ndarray:
    if len(rows) < 3:
        return np.arange(len(rows))
    return leaves_list(linkage(normalize(rows - rows.mean(axis=1, keepdims=True)), "ward"))


def _variation(values: np.ndarray) -> np.ndarray:
    return values.std(axis=0) / np.maximum(values.mean(axis=0), 1e-30)
