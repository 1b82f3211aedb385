"""Stored TF activity."""

from collections.abc import Iterable
from difflib import get_close_matches

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from protrait._access import Data, modality, stored
from protrait.interpret.ranking import MotifEffects

_MADE_BY = "`pt.tl.tf_activity`"


def tf_activity(adata: Data, *, key: str = "tf_activity", mod: str | None = None) -> AnnData:
    """Return TF activity as an AnnData, for scanpy's plots or as a modality of a MuData.

    Parameters
    ----------
    adata
        The data that :func:`~protrait.tl.tf_activity` wrote to.
    key
        Its `key_added`.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    Cells x motifs, with copies of `obs`, the embeddings (`obsm["X_*"]`) and the groups' colours. `var` has
    each motif's `id`, `name`, `family` and `width`.

    See Also
    --------
    protrait.tl.rank_tfs : Test motifs between groups.

    Examples
    --------
    >>> sc.pl.matrixplot(pt.get.tf_activity(atac), ["GATA1", "CEBPB"], groupby="louvain")
    """
    cells = modality(adata, mod)
    activity = activity_table(cells, key)
    obs, embeddings = cells.obs.copy(), {}
    if isinstance(adata, MuData):
        shared = [column for column in adata.obs if column not in obs and not column.startswith(f"{mod}:")]
        obs[shared] = adata.obs[shared].reindex(obs.index)
        rows = adata.obs_names.get_indexer(obs.index)
        embeddings = {name: value[rows] for name, value in _embeddings(adata).items()}
    return AnnData(
        activity.to_numpy(copy=True),
        obs=obs,
        var=motif_table(cells, key).loc[activity.columns].rename_axis(None),
        obsm=embeddings | {name: value.copy() for name, value in _embeddings(cells).items()},
        uns={name: list(value) for name, value in cells.uns.items() if name.endswith("_colors")},
    )


def activity_table(adata: AnnData, key: str) -> pd.DataFrame:
    """Return cells x motifs."""
    return stored(adata, "obsm", key, made_by=_MADE_BY)


def motif_table(adata: AnnData, key: str) -> pd.DataFrame:
    """Return what is known of each motif, indexed by its label."""
    table = stored(adata, "uns", key, made_by=_MADE_BY)["motifs"]
    return table.astype(dict.fromkeys(["motif", "id", "name", "family"], str)).set_index("motif")


def latent_effects(adata: AnnData, key: str) -> tuple[MotifEffects, np.ndarray]:
    """Return the motifs' effects in the latent space, and the cells' weights that turn them into activity."""
    effects = MotifEffects(**stored(adata, "uns", key, made_by=_MADE_BY)["effects"])
    return effects, np.asarray(stored(adata, "obsm", f"{key}_weights", made_by=_MADE_BY))


def find_labels(motifs: pd.DataFrame, names: str | Iterable[str]) -> list[str]:
    """Return the label of each motif that is asked for by label, name or ID, in any letter case."""
    known: dict[str, str] = {}
    for spellings in motifs.index, motifs["name"], motifs["id"], motifs["id"].str.partition(".")[0]:
        for spelling, label in zip(spellings, motifs.index, strict=True):
            known.setdefault(spelling.casefold(), label)
    labels = []
    for name in [names] if isinstance(names, str) else names:
        if name not in motifs.index and name.casefold() not in known:
            near = [known[match] for match in get_close_matches(name.casefold(), known)] or motifs.index[:5]
            raise KeyError(
                f"No activity is stored for {name!r}; there is for {', '.join(dict.fromkeys(near))}."
            )
        labels.append(name if name in motifs.index else known[name.casefold()])
    return labels


def _embeddings(data: Data) -> dict[str, np.ndarray]:
    return {name: np.asarray(value) for name, value in data.obsm.items() if name.startswith("X_")}
