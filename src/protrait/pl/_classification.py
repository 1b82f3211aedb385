"""Classifiers' accuracies and ROC curves."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.integrate import trapezoid

from protrait.pl._labels import label_columns, legend_beside, plain
from protrait.pl._panels import AxesArgument, panels


def classification(
    scores: pd.DataFrame | Mapping[str, pd.DataFrame], *, label: str | None = None, ax: AxesArgument = None
) -> list[Axes]:
    """Draw each classifier's accuracy as a bar, and its one-vs-rest ROC curve.

    Parameters
    ----------
    scores
        The result of :func:`~protrait.tl.classify`, or several by name.
    label
        Show this label's curves. By default, the mean over labels.
    ax
        One Axes for the bars and one for each result's curves, or one to divide.

    Returns
    -------
    The Axes of the bars, then those of the curves.

    See Also
    --------
    protrait.tl.classify : Compute the scores.

    References
    ----------
    Pandey and Onkara, DGAN, github.com/dikshap11/DGAN, figure 4.

    Examples
    --------
    >>> raw, denoised = (pt.tl.classify(rna, "cell_type", layer=layer) for layer in (None, "denoised"))
    >>> pt.pl.classification({"raw": raw, "denoised": denoised})
    """
    tables = {"": scores} if isinstance(scores, pd.DataFrame) else dict(scores)
    if not tables or not all("roc" in getattr(table, "attrs", {}) for table in tables.values()):
        raise ValueError("`scores` must come straight from `pt.tl.classify`; saving it drops the curves.")
    curves = [_curves(table, label) for table in tables.values()]
    accuracies = pd.concat({plain(name): table["accuracy"] for name, table in tables.items()}, axis=1)
    bars, *others = axes = panels(ax, 1 + len(tables), n_columns=3, size=(4.6, 3.4))
    greys = [str(grey) for grey in np.linspace(0.75, 0.25, len(tables))]
    accuracies.plot.bar(ax=bars, width=0.8, color=greys, legend=False, xlabel="", ylim=(0, 1.12))
    for drawn, name in zip(cast(list, bars.containers), accuracies, strict=True):
        labels = accuracies[name].map("{:.2f}".format, na_action="ignore").fillna("")
        bars.bar_label(drawn, labels, fontsize="x-small", rotation=90, padding=2)
    label_columns(bars, accuracies.index)
    bars.set_ylabel("accuracy on test cells")
    if len(tables) > 1:
        legend_beside(bars, bars.containers, tables)
    for panel, (name, table), rates in zip(others, tables.items(), curves, strict=True):
        for classifier, true_rates in rates.items():
            false_rates = table.attrs["false_positive_rates"]
            area = table["auroc"][classifier] if label is None else trapezoid(true_rates, false_rates)
            color = f"C{accuracies.index.get_loc(classifier)}"
            panel.plot([0, *false_rates], [0, *true_rates], color=color, label=f"{classifier} {area:.3f}")
        panel.plot([0, 1], [0, 1], color="0.7", linestyle=":")
        shown = "mean of labels" if label is None else label
        panel.set_title(plain(f"{name}, {shown}" if name != "" else shown))
        panel.set(xlabel="false positive rate", ylabel="true positive rate")
        panel.legend(title="auROC", frameon=False, fontsize="small", loc="lower right")
    return axes


def _curves(table: pd.DataFrame, label: str | None) -> dict[str, np.ndarray]:
    curves = {}
    for classifier, by_label in table.attrs["roc"].items():
        if label is not None and str(label) not in by_label:
            raise KeyError(f"No curve for the label {label!r}; there are {list(by_label)}.")
        if classifier in table.index:
            curves[classifier] = (
                np.mean([*by_label.values()], axis=0) if label is None else by_label[str(label)]
            )
    return curves
