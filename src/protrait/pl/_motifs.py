"""Logos of motifs."""

import pandas as pd
from matplotlib.axes import Axes

from protrait import get
from protrait.get._motifs import MotifSource
from protrait.pl._labels import plain
from protrait.pl._logo import draw_logo
from protrait.pl._panels import MOST_PANELS, AxesArgument, one_or_all, panels


def motifs(
    source: MotifSource, *, taxon: str = "vertebrates", n_columns: int = 4, ax: AxesArgument = None
) -> Axes | list[Axes]:
    """Draw each motif's logo, in bits.

    Parameters
    ----------
    source
        The table from :func:`~protrait.tl.discover_motifs`, or anything else that :func:`protrait.get.motifs`
        takes; at most 120 motifs.
    taxon
        Where to look names up.
    n_columns
        Logos per row.
    ax
        One Axes for each motif, or one to divide.

    Returns
    -------
    The Axes, or a list of them for several motifs.

    See Also
    --------
    protrait.tl.write_meme : Export the motifs.

    Examples
    --------
    >>> pt.pl.motifs(["GATA1", "FOS::JUN"])
    """
    labelled = get.motifs(source, taxon=taxon)
    if len(labelled) > MOST_PANELS:
        raise ValueError(f"{len(labelled):,} logos do not fit one figure; choose at most {MOST_PANELS}.")
    if isinstance(source, pd.DataFrame):
        titles = [_discovered_title(row) for _, row in source.iterrows()]
    else:
        titles = [m.name if m.id == m.name else f"{m.name} ({m.id})" for m in labelled.values()]
    axes = panels(ax, len(labelled), n_columns=n_columns, size=(2.7, 1.3))
    widest = max(map(len, labelled.values()))
    for panel, title, motif in zip(axes, titles, labelled.values(), strict=True):
        draw_logo(panel, motif.probabilities * motif.information[:, None])
        panel.set(xlim=(-0.5, widest - 0.5), ylim=(0, 2), xticks=[], yticks=[0, 1, 2], ylabel="bits")
        panel.set_title(plain(title), fontsize="small", loc="left")
    return one_or_all(axes)


def _discovered_title(row: pd.Series) -> str:
    title = str(row["motif"])
    if {"n_sites", "sign"} <= set(row.index):
        title += f": {row['n_sites']} sites, {'opening' if row['sign'] > 0 else 'closing'}"
    if {"match", "e_value"} <= set(row.index):
        title += f"\nnearest: {row['match']}, E = {row['e_value']:.1g}"
    return title
