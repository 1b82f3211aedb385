"""TF activity in each cell, by motif insertion."""

import logging
from dataclasses import asdict
from functools import lru_cache

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from protrait import get
from protrait._access import Data
from protrait._arguments import require_count
from protrait.data.memory import require_memory
from protrait.get._motifs import MotifSource
from protrait.interpret.insertion import Insertions, Summary
from protrait.interpret.ranking import MotifEffects
from protrait.io.jaspar import jaspar
from protrait.seq.motif import Motif
from protrait.seq.similarity import family_heads, similarity
from protrait.tl._readout import Readout, SequenceModel

logger = logging.getLogger(__name__)


def tf_activity(
    adata: Data,
    model: SequenceModel,
    motifs: MotifSource = None,
    *,
    n_backgrounds: int = 64,
    n_reference: int = 100,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "tf_activity",
    mod: str | None = None,
) -> None:
    """Measure how much each motif opens chromatin in each cell.

    A site is drawn from the motif and inserted at the centre of a dinucleotide-shuffled peak. Its activity is
    the predicted logit, less that with the same bases scrambled, less the same difference in the average
    training cell, averaged over the backgrounds.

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
    n_reference
        Random JASPAR motifs to score as well. They and their scrambled copies are the null of
        :func:`rank_tfs` and :func:`link_tfs`. With 0, the activity is the same and comes sooner, but those
        tests lose their power. The next call with the same model, peaks and seed does not score them again.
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

    See Also
    --------
    protrait.tl.rank_tfs : Find the motifs that set groups apart.
    protrait.pl.tf_activity : Draw the activity.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784, section 3.5.

    Examples
    --------
    >>> pt.tl.tf_activity(atac, model, ["GATA1", "CEBPB"])
    >>> atac.obsm["tf_activity"].groupby(atac.obs["louvain"]).mean()
    """
    require_count("n_backgrounds", n_backgrounds, 2, 10_000)
    require_count("n_reference", n_reference, 0, 1000)
    readout = Readout(adata, model, mod)
    cells, labelled = readout.adata, get.motifs(motifs, taxon=readout.taxon)
    require_memory(
        4 * cells.n_obs * len(labelled),
        f"The activity of {len(labelled):,} motifs in {cells.n_obs:,} cells",
        "Name fewer `motifs`, or pass a subset of the cells.",
    )
    generator = np.random.default_rng(rng)
    insertions = Insertions(readout.reader.editor, readout.sample_peaks(n_backgrounds, generator), generator)
    known = jaspar(readout.taxon)
    reference = [known[index] for index in generator.permutation(len(known))[:n_reference]]
    scored = _scored_before(readout.reader.checksum(), insertions.backgrounds.tobytes(), insertions.seed)
    effects = _measure(insertions, list(labelled.values()), reference, scored)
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


@lru_cache(maxsize=1)
def _scored_before(encoder_checksum: int, backgrounds: bytes, seed: int) -> dict[Motif, Summary]:
    """Return a place for the reference motifs' scores, which lasts while these stay the same."""
    return {}


def _measure(
    insertions: Insertions, motifs: list[Motif], reference: list[Motif], kept: dict[Motif, Summary]
) -> MotifEffects:
    everything = tqdm(dict.fromkeys(motifs + reference), "Motifs", delay=5, mininterval=1, leave=False)
    scored = {motif: kept.get(motif) or insertions.summary(motif) for motif in everything}
    kept.update((motif, scored[motif]) for motif in reference)
    null = np.array([scores.decoy_mean / len(motif) ** 0.5 for motif, scores in scored.items()])
    return MotifEffects(
        means=np.array([scored[motif].mean for motif in motifs]),
        covariances=np.array([scored[motif].covariance for motif in motifs], dtype=np.float32),
        widths=np.array([len(motif) for motif in motifs]),
        null=null,
        typical=np.reshape([scored[m].mean / len(m) ** 0.5 for m in reference], (-1, null.shape[1])),
    )


def _describe(labelled: dict[str, Motif]) -> pd.DataFrame:
    labels, motifs = list(labelled), list(labelled.values())
    families = [motif.family for motif in motifs]
    if None in families:
        families = [families[head] or labels[head] for head in family_heads(similarity(motifs, motifs))]
    rows = [(m.id, m.name, family, len(m)) for m, family in zip(motifs, families, strict=True)]
    table = pd.DataFrame(rows, columns=["id", "name", "family", "width"])
    return table.assign(motif=labels).rename(index=str)
