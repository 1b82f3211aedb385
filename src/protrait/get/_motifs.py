"""Motifs, from wherever users keep them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from protrait.io.jaspar import find_motifs, jaspar
from protrait.io.motif_files import read_motifs
from protrait.seq.motif import Motif

MotifSource: TypeAlias = str | PathLike[str] | Motif | pd.DataFrame | Iterable[str | Motif] | None

_FILE_SUFFIXES = {".meme", ".jaspar", ".motif", ".motifs", ".homer", ".pfm", ".txt", ".gz"}


def motifs(source: MotifSource = None, *, taxon: str = "vertebrates") -> dict[str, Motif]:
    """Return motifs under unique labels.

    Parameters
    ----------
    source
        Factor names or JASPAR matrix IDs, in any letter case; the path of a MEME, JASPAR or HOMER file;
        the table from :func:`~protrait.tl.discover_motifs`; `Motif` objects; or None for all of JASPAR CORE.
    taxon
        Where to look names up: vertebrates, plants, insects, fungi, nematodes, urochordates or diatoms.

    Returns
    -------
    Motifs in the order given, each with `id`, `name` and `probabilities` (width x 4). A name or ID is its own
    label. Other motifs go by their names, with the ID added where a name repeats; `/`, which no column of an
    h5ad file may hold, becomes `|`.

    See Also
    --------
    protrait.pl.motifs : Draw their logos.

    References
    ----------
    JASPAR CORE 2026, jaspar.elixir.no.

    Examples
    --------
    >>> pt.get.motifs(["gata1", "MA0139"])["gata1"].consensus
    'CTAATCT'
    """
    labelled: dict[str, Motif] = {}
    taken: set[str] = set()
    for item in _items(source, taxon):
        if isinstance(item, Motif):
            label, motif = _free_label(item, taken), item
        elif item in labelled:
            raise ValueError(f"`motifs` lists {item!r} twice; give each once.")
        else:
            label, motif = str(item), find_motifs([item], taxon)[0]
        labelled[label] = motif
        taken.add(label.casefold())
    if not labelled:
        raise ValueError("`motifs` is empty; pass names, a file, or None for all of JASPAR CORE.")
    return labelled


def matrix_text(motif: Motif) -> str:
    """Return a motif's probabilities as one cell of a table, which any file format can hold."""
    return " ".join(f"{value:.6g}" for value in motif.probabilities.round(6).flat)


def _items(source: MotifSource, taxon: str) -> Iterable[str | Motif]:
    if source is None:
        return jaspar(taxon)
    if isinstance(source, pd.DataFrame):
        if not {"motif", "matrix"} <= set(source):
            raise ValueError(
                "A table of motifs must come from `tl.discover_motifs`; or pass one column of names."
            )
        return [
            Motif(name, name, np.array(text.split(), dtype=float).reshape(-1, 4))
            for name, text in zip(source["motif"], source["matrix"], strict=True)
        ]
    if isinstance(source, PathLike) or (isinstance(source, str) and _is_path(source)):
        return read_motifs(source)
    return [source] if isinstance(source, str | Motif) else source


def _is_path(text: str) -> bool:
    path = Path(text)
    return len(path.parts) > 1 or path.suffix.lower() in _FILE_SUFFIXES or path.is_file()


def _free_label(motif: Motif, taken: set[str]) -> str:
    name, with_id = (label.replace("/", "|") for label in (motif.name, f"{motif.name}_{motif.id}"))
    # HDF5 and AnnData keep these names for themselves.
    reserved = {"", ".", "..", "_index"}
    candidates = name, with_id, f"{with_id}_{len(taken)}"
    return next(c for c in candidates if c.casefold() not in taken and c not in reserved)
