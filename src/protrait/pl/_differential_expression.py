"""The DGAN paper's three views of a DESeq2 table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from protrait._access import Data, layer_matrix, modality, obs_groups, positions
from protrait.pl._labels import label_columns, name_points, plain
from protrait.pl._marks import draw_heatmap, mark_groups
from protrait.pl._panels import AxesArgument, one_or_all, panels
from protrait.pl._sample import at_depth, read_cells, sample_cells
from protrait.pl._tables import require_table


def differential_expression(
    table: pd.DataFrame, *, alpha: float = 0.05, n_labels: int = 6, ax: AxesArgument = None
) -> Axes | list[Axes]:
    """Scatter each gene's fold change against its p-value, coloured by the adjusted p-value.

    Parameters
    ----------
    table
        The result of :func:`~protrait.tl.differential_expression`, or rows of it.
    alpha
        Genes with `padj` below this are coloured.
    n_labels
        Name up to so many of the most significant genes.
    ax
        One Axes for each group, or one to divide.

    Returns
    -------
    The Axes of each group, or a single one.

    See Also
    --------
    protrait.pl.differential_expression_heatmap : Show the top genes by cell.

    Examples
    --------
    >>> pt.pl.differential_expression(pt.tl.differential_expression(rna, "cell_type", sample_key="donor"))
    """
    groups = _by_group(table)
    axes = panels(ax, len(groups), n_columns=3, size=(4.2, 3.4))
    for panel, (group, rows) in zip(axes, groups.items(), strict=True):
        change, height, hit = rows["log2FoldChange"], _minus_log10(rows["pvalue"]), rows["padj"] < alpha
        colors = np.where(hit, np.where(change > 0, "tab:red", "tab:blue"), "0.75")
        panel.scatter(change, height, s=7, c=colors, linewidths=0, rasterized=True)
        panel.margins(0.35, 0.08)
        name_points(panel, change.to_frame().assign(height=height)[hit.to_numpy()].head(n_labels))
        title = f"{group} against {rows['reference'].iloc[0]}\n{hit.sum():,} genes with padj < {alpha:g}"
        panel.set_title(plain(title), fontsize="medium")
        panel.set(xlabel="log2 fold change", ylabel="-log10 p")
    return one_or_all(axes)


def differential_expression_whiskers(
    table: pd.DataFrame | Mapping[str, pd.DataFrame], *, ax: AxesArgument = None
) -> list[Axes]:
    """Draw box-and-whisker plots of the genes' fold changes and p-values.

    Parameters
    ----------
    table
        The result of :func:`~protrait.tl.differential_expression`, or several by name.
    ax
        Two Axes, or one to divide.

    Returns
    -------
    The Axes of the fold changes and of the p-values.

    See Also
    --------
    protrait.pl.differential_expression : Show each gene.

    References
    ----------
    Pandey and Onkara, DGAN, github.com/dikshap11/DGAN, figure 5.

    Examples
    --------
    >>> pt.pl.differential_expression_whiskers({"by donor": by_donor, "by cell": by_cell})
    """
    tables = {"": table} if isinstance(table, pd.DataFrame) else table
    boxes = {
        f"{name}: {group}" if name != "" else group: rows
        for name, result in tables.items()
        for group, rows in _by_group(result).items()
    }
    axes = panels(ax, 2, n_columns=2, size=(2.5 + 0.35 * len(boxes), 3.5))
    measures = {
        "log2 fold change": [rows["log2FoldChange"].to_numpy() for rows in boxes.values()],
        "-log10 p": [_minus_log10(rows["pvalue"]) for rows in boxes.values()],
    }
    for panel, (measure, values) in zip(axes, measures.items(), strict=True):
        panel.boxplot(values, widths=0.6, flierprops={"marker": ".", "markersize": 2, "rasterized": True})
        label_columns(panel, boxes, panel.get_xticks())
        panel.set_ylabel(measure)
    axes[1].set_yscale("symlog", linthresh=1)
    axes[1].set_ylim(bottom=0)
    return axes


def differential_expression_heatmap(
    adata: Data,
    table: pd.DataFrame,
    *,
    groupby: str | None = None,
    layer: str | None = None,
    n_genes: int = 40,
    n_cells: int = 1_000,
    rng: int | np.random.Generator = 0,
    ax: Axes | None = None,
    mod: str | None = None,
) -> Axes:
    """Draw the top genes in a sample of cells, as z-scores of log counts at a common depth.

    Parameters
    ----------
    adata
        The tested data.
    table
        The result of :func:`~protrait.tl.differential_expression`, or rows of it.
    groupby
        Column of `obs` to sort the cells by. By default the one that was tested.
    layer
        The values to show, such as `"denoised"`; None is `X`.
    n_genes
        About how many genes to show: each group's most raised ones or, for one group, both ends.
    n_cells, rng
        About how many cells to show, and the seed or generator that picks them.
    ax
        Where to draw.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    The Axes.

    See Also
    --------
    protrait.pl.differential_expression : Show fold changes and p-values.

    Examples
    --------
    >>> pt.pl.differential_expression_heatmap(rna, table, layer="denoised")
    """
    groupby = groupby or table.attrs.get("groupby")
    if groupby is None:
        raise ValueError("The table no longer says which column was tested; pass `groupby=`.")
    rankings = [rows.sort_values("stat", ascending=False).index for rows in _by_group(table).values()]
    rankings += [rankings[0][::-1]] if len(rankings) == 1 else []
    genes = pd.Index(np.concatenate([each[: max(n_genes // len(rankings), 1)] for each in rankings])).unique()
    groups, adata = obs_groups(adata, groupby, mod), modality(adata, mod)
    cells = sample_cells(groups, n_cells, np.random.default_rng(rng))
    columns = positions(adata.var_names, genes, what="genes", where="the data")
    values, depths = read_cells(layer_matrix(adata, layer), cells, columns)
    logs = np.log1p(at_depth(values, depths, float(np.median(depths))))
    scores = (logs - logs.mean(axis=0)) / np.maximum(logs.std(axis=0), 1e-3)
    order = np.argsort(groups.codes[cells], kind="stable")

    (ax,) = panels(ax, 1, size=(7, 2 + 0.12 * min(len(genes), 60)))
    label = f"z-score of log {plain(layer or 'counts')}"
    draw_heatmap(ax, scores[order].T, genes, label, cmap="RdBu_r", vmin=-2.5, vmax=2.5)
    mark_groups(ax, groups[cells[order]])
    return ax


def _by_group(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each group's tested genes, the most significant first."""
    columns = {"group", "reference", "log2FoldChange", "stat", "pvalue", "padj"}
    require_table(table, columns, "differential_expression")
    tested = table[table["pvalue"].notna().to_numpy()]
    if tested.empty:
        raise ValueError("The table holds no tested gene.")
    return {
        str(group): rows.sort_values("stat", key=np.abs, ascending=False)
        for group, rows in tested.groupby("group", sort=False, observed=True)
    }


def _minus_log10(p_values: pd.Series) -> np.ndarray:
    return -np.log10(np.maximum(p_values.to_numpy(float), 1e-300))
