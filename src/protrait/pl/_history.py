"""Training curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from protrait._access import positions
from protrait.pl._labels import plain
from protrait.pl._panels import AxesArgument, one_or_all, panels

_LOSSES = ("train_loss", "validation_loss")


def history(model: Any, *, metrics: Sequence[str] = _LOSSES, ax: AxesArgument = None) -> Axes | list[Axes]:
    """Draw training by epoch, one panel per metric, and mark the lowest validation loss.

    Parameters
    ----------
    model
        A trained model, or its `history`.
    metrics
        Keys of the history. The two losses are measured differently, so each has its own panel.
    ax
        One Axes for each metric, or one to divide.

    Returns
    -------
    The Axes of each metric, or a single one.

    See Also
    --------
    protrait.PROTRAIT.evaluate, protrait.DGAN.evaluate

    Examples
    --------
    >>> pt.pl.history(model)
    """
    curves = model if isinstance(model, Mapping) else model.history
    if not curves:
        raise ValueError("The model has no history; call `model.train()` first.")
    known = pd.Index(list(curves))
    names = known[positions(known, metrics, what="metrics", where=f"the history, {list(known)}")]
    axes = panels(ax, len(names), n_columns=3, size=(3.8, 2.6))
    for panel, name in zip(axes, names, strict=True):
        curve = curves[name].iloc[:, 0].astype(float).dropna()
        panel.plot(curve.index + 1, curve.to_numpy(), marker="." if len(curve) < 40 else None)
        if name == "validation_loss" and len(curve):
            best = curve.idxmin() + 1
            panel.axvline(best, color="0.5", linestyle=":", label=f"lowest, epoch {best}")
            panel.legend(frameon=False)
        panel.set(xlabel="epoch", ylabel=plain(name.replace("_", " ")))
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return one_or_all(axes)
