"""TF activity in each cell, by motif insertion."""

import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from protrait import get
from protrait._access import Data
from protrait._arguments import require_count
from protrait.get._motifs import MotifSource
from protrait.interpret.insertion import Insertions
from protrait.interpret.ranking import MotifEffects
from protrait.io.counts import require_memory
from protrait.io.jaspar import jaspar
from protrait.seq.motif import Motif
from protrait.seq.similarity import family_heads, similarity
from protrait.tl._readout import Readout

if TYPE_CHECKING:
    from protrait.model.protrait import PROTRAIT

logger = logging.getLogger(__name__)


def tf_activity(
    adata: Data,
    model: "PROTRAIT",
    motifs: MotifSource = None,
    *,
    n_backgrounds: int = 64,
    n_decoys: int = 100,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "tf_activity",
    mod: str | None = None,
) -> None:
    """Measure how much each motif opens chromatin in each cell.

    A site is drawn from the motif and inserted at the centre of a dinucleotide-shuffled peak. Its activity is
    the predicted logit, less that with the same bases scrambled, less the same difference in the average
    training cell, averaged over the backgrounds (Wang et al. 2023, section 3.5).

    Parameters
    ----------
    adata
        Cells x peaks, with sequences. The cells may be new to the model.
    model
        A trained PROTRAIT.
    motifs
        Factor names or JASPAR IDs, a MEME, JASPAR or HOMER file, the table from :func:`discover_motifs`, or
        None for JASPAR CORE in the model's taxon. See :func:`protrait.get.motifs`.
    n_backgrounds
        Shuffled peaks, which all motifs share.
    n_decoys
        The fewest scrambled motifs to score as the null of :func:`rank_tfs`. Each motif gives one, and others
        from JASPAR make up the number. With 0, a few motifs take a fraction of a second but cannot be
        significant.
    rng
        Seed or generator.
    key_added
        Name of the result.
    mod
        The modality, if `adata` is a MuData; by default the model's.

    Returns
    -------
    Sets `obsm[key_added]`, a DataFrame of cells x motifs in logits. `obsm[key_added + "_weights"]` and
    `uns[key_added]` hold what :func:`rank_tfs` and :func:`link_tfs` need.

    Examples
    --------
    >>> pt.tl.tf_activity(atac, model, ["GATA1", "CEBPB"])
    >>> atac.obsm["tf_activity"].groupby(atac.obs["louvain"]).mean()
    """
    require_count("n_backgrounds", n_backgrounds, 2, 10_000)
    require_count("n_decoys", n_decoys, 0, 1000)
    readout = Readout(adata, model, mod)
    cells, labelled = readout.adata, get.motifs(motifs, taxon=readout.taxon)
    require_memory(
        4 * cells.n_obs * len(labelled),
        f"The activity of {len(labelled):,} motifs in {cells.n_obs:,} cells",
        "Name fewer `motifs`, or pass a subset of the cells.",
    )
    generator = np.random.default_rng(rng)
    insertions = Insertions(readout.reader, readout.sample_peaks(n_backgrounds, generator), generator)
    chosen = list(labelled.values())
    effects = _measure(insertions, chosen, _extra_decoy_sources(chosen, n_decoys, generator))
    weights, table = readout.weights(specific=True), _describe(labelled)

    cells.obsm[key_added] = pd.DataFrame(
        weights @ effects.means.T, index=cells.obs_names, columns=list(labelled), copy=False
    )
    cells.obsm[f"{key_added}_weights"] = weights
    cells.uns[key_added] = {
        "params": {"n_backgrounds": n_backgrounds, "taxon": readout.taxon},
        "beats_baseline": readout.beats_baseline,
        "motifs": table,
        "effects": asdict(effects),
    }
    logger.info("Added obsm[%r] for %d motifs.", key_added, len(labelled))


def _extra_decoy_sources(motifs: list[Motif], n_decoys: int, rng: np.random.Generator) -> list[Motif]:
    """Return other motifs to scramble, since many scrambles of one short motif would often rebuild it."""
    known = [motif for motif in jaspar() if motif not in motifs]
    return [known[index] for index in rng.permutation(len(known))[: max(n_decoys - len(motifs), 0)]]


def _measure(insertions: Insertions, motifs: list[Motif], decoy_sources: list[Motif]) -> MotifEffects:
    means, covariances, decoy_means = [], [], []
    for motif in tqdm(motifs, "Motifs", delay=3, mininterval=1, leave=False):
        effects, decoy_effects = insertions.effects(motif, "sites", "decoys")
        means.append(effects.mean(axis=0))
        covariances.append(np.cov(effects, rowvar=False) / len(effects))
        decoy_means.append(decoy_effects.mean(axis=0))
    decoy_means += [insertions.effects(motif, "decoys")[0].mean(axis=0) for motif in decoy_sources]
    return MotifEffects(
        means=np.array(means),
        covariances=np.array(covariances, dtype=np.float32),
        widths=np.array([len(motif) for motif in motifs]),
        decoy_means=np.array(decoy_means),
        decoy_widths=np.array([len(motif) for motif in motifs + decoy_sources]),
    )


def _describe(labelled: dict[str, Motif]) -> pd.DataFrame:
    labels, motifs = list(labelled), list(labelled.values())
    families = [motif.family for motif in motifs]
    if None in families:
        families = [families[head] or labels[head] for head in family_heads(similarity(motifs, motifs))]
    rows = [(m.id, m.name, family, len(m)) for m, family in zip(motifs, families, strict=True)]
    return (
        pd.DataFrame(rows, columns=["id", "name", "family", "width"]).assign(motif=labels).rename(index=str)
    )
