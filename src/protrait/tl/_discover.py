"""Motifs that the model has learnt, found from mutagenesis."""

import warnings
from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from protrait import get
from protrait._access import Data, positions
from protrait._arguments import require_count
from protrait._extras import import_extra
from protrait.get._motifs import MotifSource, matrix_text
from protrait.interpret.discovery import best_matches, find_patterns
from protrait.interpret.mutagenesis import mutagenesis
from protrait.io import motif_files
from protrait.tl._readout import Readout, SequenceModel

# Bounds time and memory on large sets; a group's top hundred are then already the top 0.3%.
_MOST_PEAKS_SCREENED = 30_000


def discover_motifs(
    adata: Data,
    model: SequenceModel,
    *,
    groupby: str,
    groups: Sequence[Any] | None = None,
    n_peaks: int = 100,
    width: int = 200,
    min_sites: int = 15,
    match: bool = True,
    rng: int | np.random.Generator | None = 0,
    mod: str | None = None,
) -> pd.DataFrame:
    """Find the motifs behind each group's own peaks, by mutagenesis and TF-MoDISco.

    Needs the extra `modisco`. The first call in each Python process waits for TF-MoDISco to compile.

    Parameters
    ----------
    adata
        Cells x peaks, with sequences.
    model
        A trained PROTRAIT.
    groupby
        A column of `obs`.
    groups
        The groups to search; by default all.
    n_peaks
        Peaks to mutate for each group: those that sequence predicts to be most specific to it. More peaks
        find rarer motifs, and time grows in step.
    width
        Bases to mutate at each peak's centre.
    min_sites
        The fewest sites that make a motif.
    match
        Find each motif's best match in JASPAR CORE, by Tomtom.
    rng
        Seed or generator, for the 30,000 peaks to choose from where there are more.
    mod
        The modality, if `adata` is a MuData; by default the model's.

    Returns
    -------
    One row per motif, the strongest first in each group. :func:`tf_activity`, :func:`write_meme`,
    :func:`protrait.pl.motifs` and :func:`protrait.get.motifs` take this table, or rows of it.

    - `group`, `motif` (a new name), `consensus`, `n_sites`.
    - `sign`, `score`: whether a site opens (1) or closes (-1) chromatin in the group, and its summed
      importance.
    - `match`, `match_id`, `family`, `p_value`, `e_value`: the best match, however poor. `e_value` is the
      number of JASPAR motifs expected to match as well by chance, so one above about 0.05 suggests a new
      motif.
    - `matrix`: the probabilities as text, A, C, G and T for each position in turn.

    See Also
    --------
    protrait.pl.motifs : Draw their logos.

    References
    ----------
    Shrikumar et al. (2018), TF-MoDISco technical note, github.com/kundajelab/tfmodisco.

    Examples
    --------
    >>> found = pt.tl.discover_motifs(atac, model, groupby="louvain", groups=["0", "3"])
    >>> pt.pl.motifs(found)
    """
    require_count("n_peaks", n_peaks, 1, _MOST_PEAKS_SCREENED)
    require_count("min_sites", min_sites, 2, 100_000)
    tfmodisco = import_extra("modiscolite.tfmodisco", extra="modisco", package="modisco")
    readout = Readout(adata, model, mod)
    reader = readout.reader
    require_count("width", width, 50, reader.length)
    labels, weights = readout.group_weights(groupby, specific=True)
    chosen = positions(labels, labels if groups is None else groups, what="groups", where=f"obs[{groupby!r}]")

    peaks = readout.sample_peaks(_MOST_PEAKS_SCREENED, np.random.default_rng(rng), repeat=False)
    specificity = reader.latents(peaks) @ weights.T
    start = reader.length // 2 - width // 2
    rows = []
    for group in tqdm(chosen, "Groups", delay=3, mininterval=1, leave=False):
        windows = peaks[np.argsort(-specificity[:, group])[:n_peaks]]
        estimator = partial(reader.estimator, weights=weights[[group]])
        scores = np.stack([mutagenesis(estimator, w, start, start + width)[..., 0] for w in windows])
        patterns = find_patterns(tfmodisco, windows[:, start : start + width], scores, min_sites)
        for number, (motif, *counts) in enumerate(patterns, 1):
            rows.append(
                (labels[group], f"{labels[group]}_{number}", motif.consensus, *counts, matrix_text(motif))
            )
    if not rows:
        warnings.warn(f"No motif has {min_sites} sites; raise `n_peaks` or lower `min_sites`.", stacklevel=2)
    table = pd.DataFrame(rows, columns=["group", "motif", "consensus", "sign", "n_sites", "score", "matrix"])
    if match:
        table = pd.concat([table.iloc[:, :-1], _matches(table, readout.taxon), table["matrix"]], axis=1)
    table.attrs["beats_baseline"] = readout.beats_baseline
    return table


def write_meme(
    motifs: MotifSource, path: str | PathLike[str], *, taxon: str = "vertebrates", overwrite: bool = False
) -> None:
    """Export motifs for the MEME suite.

    Parameters
    ----------
    motifs
        The table from :func:`discover_motifs`, or anything else that :func:`protrait.get.motifs` takes.
    path
        The file to write.
    taxon
        Where to look names up.
    overwrite
        Replace a file that exists.

    Returns
    -------
    Nothing; the file is written whole or not at all.

    See Also
    --------
    protrait.get.motifs : Read such a file.

    Examples
    --------
    >>> pt.tl.write_meme(found.query("n_sites >= 30"), "found.meme")
    """
    motif_files.write_meme(path, get.motifs(motifs, taxon=taxon).values(), overwrite=overwrite)


def _matches(table: pd.DataFrame, taxon: str) -> pd.DataFrame:
    rows = []
    if len(table):
        known = get.motifs(taxon=taxon)
        labels, motifs = list(known), list(known.values())
        for best, p in zip(*best_matches(list(get.motifs(table).values()), motifs), strict=True):
            rows.append((labels[best], motifs[best].id, motifs[best].family, p, p * len(motifs)))
    return pd.DataFrame(rows, columns=["match", "match_id", "family", "p_value", "e_value"])
