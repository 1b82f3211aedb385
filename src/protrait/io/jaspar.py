"""The JASPAR CORE motifs that ship with the package (CC BY 4.0; see `data/README.md`)."""

import csv
import gzip
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from pathlib import Path

import numpy as np

from protrait.seq.motif import Motif

_TABLE = Path(__file__).parent / "data" / "jaspar_core.tsv.gz"


def jaspar(taxon: str = "vertebrates") -> list[Motif]:
    """Return the latest version of each of a taxon's motifs, in the order of their IDs."""
    return [motif for motif, _ in _ranked_motifs(taxon)]


def representatives(taxon: str, n: int) -> list[Motif]:
    """Return the `n` motifs that best cover a taxon, the most useful first; all of them if it has fewer."""
    return [motif for motif, _ in sorted(_ranked_motifs(taxon), key=lambda pair: pair[1])[:n]]


def find_motifs(names: Iterable[str], taxon: str = "vertebrates") -> list[Motif]:
    """Return the motif for each factor name or matrix ID, in any letter case.

    A name that several matrices share means the one with the lowest ID.
    """
    known, motifs = _spellings(taxon), []
    for name in names:
        if (key := str(name).strip().casefold()) not in known:
            raise KeyError(f"JASPAR CORE has no motif {name!r} for {taxon}. {_advice(key, taxon)}")
        motifs.append(known[key])
    return motifs


def _advice(key: str, taxon: str) -> str:
    known = _spellings(taxon)
    if latest := known.get(key.partition(".")[0]):
        return f"Its latest version, the only one shipped, is {latest.id}; pass a motif file for another."
    dimers = [name for name in known if key in name.split("::")]
    near = dict.fromkeys(
        known[match].id if known[match].id.casefold().startswith(match) else known[match].name
        for match in dimers[:3] + get_close_matches(key, known, n=4)
    )
    elsewhere = [other for other in _catalogue() if key in _spellings(other)]
    advice = f"Near matches: {', '.join(near)}." if near else "Give a factor's name, a matrix ID or a file."
    return advice + (f" It is known in {', '.join(elsewhere)}; see `taxon=`." if elsewhere else "")


@cache
def _spellings(taxon: str) -> dict[str, Motif]:
    known: dict[str, Motif] = {}
    for motif in jaspar(taxon):
        for spelling in motif.id, motif.id.partition(".")[0], motif.name, f"{motif.name}_{motif.id}":
            known.setdefault(spelling.casefold(), motif)
    return known


def _ranked_motifs(taxon: str) -> list[tuple[Motif, int]]:
    if taxon not in _catalogue():
        raise ValueError(f"`taxon` must be one of {list(_catalogue())}, got {taxon!r}.")
    return _catalogue()[taxon]


@cache
def _catalogue() -> dict[str, list[tuple[Motif, int]]]:
    by_taxon: dict[str, list[tuple[Motif, int]]] = {}
    with gzip.open(_TABLE, "rt", encoding="utf-8") as table:
        for taxon, matrix_id, name, family, rank, counts in list(csv.reader(table, delimiter="\t"))[1:]:
            motif = Motif(matrix_id, name, np.array(counts.split(), dtype=float).reshape(-1, 4), family)
            by_taxon.setdefault(taxon, []).append((motif, int(rank)))
    return by_taxon
