"""Groups of cells on a UMAP, for the command line's report."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from protrait._access import obs_groups
from protrait.pl._labels import plain
from protrait.pl._marks import draw_cells
from protrait.pl._panels import AxesArgument, panels


def groups_on_umap(adata: AnnData, keys: Sequence[str], *, ax: AxesArgument = None) -> list[Axes]:
    """Draw one panel for each column of `obs`, without changing the data."""
    groupings = {key: obs_groups(adata, key, None) for key in keys}
    longest = max(len(str(name)) for groups in groupings.values() for name in groups.categories)
    axes = panels(ax, len(keys), n_columns=3, size=(4 + 0.12 * longest, 3.5))
    # In a fixed order, the last batch would cover the others.
    order = np.random.default_rng(0).permutation(adata.n_obs)
    for panel, (key, groups) in zip(axes, groupings.items(), strict=True):
        draw_cells(panel, np.asarray(adata.obsm["X_umap"])[order], groups[order], ["UMAP 1", "UMAP 2"])
        panel.set_title(plain(key))
    return axes
