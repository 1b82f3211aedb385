"""The motifs that set each group of cells apart."""

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from protrait._access import Data, modality, obs_groups
from protrait.get._tf_activity import latent_effects, motif_table
from protrait.interpret.ranking import rank_motifs
from protrait.tl._readout import warn_if_baseline


def rank_tfs(adata: Data, groupby: str, *, key: str = "tf_activity", mod: str | None = None) -> pd.DataFrame:
    """Rank motifs by how much more active they are in each group than in the other cells.

    A motif is significant only if its effect is rare among scrambled motifs, and is also beyond the sampling
    error of backgrounds and cells. More cells therefore never make a weak motif significant.

    Parameters
    ----------
    adata
        The data that :func:`tf_activity` wrote to, or a subset of its cells.
    groupby
        A column of `obs`. Unlabelled cells are left out.
    key
        The `key_added` of :func:`tf_activity`.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    One row per group and motif, the most active first in each group.

    - `group`, `motif`, `id`, `rank`.
    - `family`, `family_rank`: near-copies share a family, and sequence cannot tell them apart.
    - `activity`: the group's mean, in logits.
    - `effect_size`: the group's mean less that of the rest, in units of how much a scrambled motif
      varies among cells, corrected for width.
    - `standard_error`: of `effect_size`, over backgrounds.
    - `p_value`, `fdr`: two-sided; Benjamini-Hochberg over the whole table.

    See Also
    --------
    protrait.pl.rank_tfs : Draw each group's leading families.

    Examples
    --------
    >>> ranks = pt.tl.rank_tfs(atac, "louvain")
    >>> ranks.drop_duplicates(["group", "family"]).query("family_rank <= 3 and fdr < 0.05")
    """
    cells, groups = modality(adata, mod), obs_groups(adata, groupby, mod)
    if len(groups.categories) < 2:
        raise ValueError(f"obs[{groupby!r}] has one group, and ranking compares each with the rest.")
    ranking = rank_motifs(*latent_effects(cells, key), groups.codes)
    warn_if_baseline(cells.uns[key]["beats_baseline"])

    motifs = motif_table(cells, key).reset_index()[["motif", "id", "family"]]
    group_codes, motif_rows = np.indices(ranking.p_value.shape).reshape(2, -1)
    table = motifs.iloc[motif_rows].assign(**{name: a.ravel() for name, a in ranking._asdict().items()})
    table.insert(0, "group", pd.Categorical.from_codes(group_codes, groups.categories))
    table["fdr"] = false_discovery_control(table["p_value"])
    table = table.sort_values(["group", "effect_size"], ascending=[True, False], ignore_index=True)
    table["rank"] = table.groupby("group", observed=True).cumcount() + 1
    best_rank = table.groupby(["group", "family"], observed=True)["rank"].transform("min")
    table["family_rank"] = best_rank.groupby(table["group"], observed=True).rank(method="dense").astype(int)
    table.attrs["beats_baseline"] = bool(cells.uns[key]["beats_baseline"])
    return table
