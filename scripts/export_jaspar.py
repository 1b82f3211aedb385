"""Write the JASPAR CORE table that the package ships: `pip install pyjaspar`, then run this file.

Families and the order in which motifs represent their taxon are worked out here, so that loading is quick.
"""

import argparse
import csv
import gzip
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from pyjaspar import jaspardb

from protrait.seq.motif import Motif
from protrait.seq.similarity import family_heads, similarity

TABLE = Path(__file__).parents[1] / "src/protrait/io/data/jaspar_core.tsv.gz"
# A representative starts to cover a motif at the first similarity, and covers it fully at the second.
COVER_FROM, COVER_FULLY = 0.7, 0.95


def coverage_ranks(similarities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rank motifs so that each adds the most weighted coverage to those before it (greedy k-medoids)."""
    coverage = np.clip((similarities - COVER_FROM) / (COVER_FULLY - COVER_FROM), 0, 1)
    covered = np.zeros(len(weights))
    ranks = np.full(len(weights), -1)
    for rank in range(len(weights)):
        gains = np.maximum(coverage - covered, 0) @ weights
        best = np.where(ranks < 0, gains, -1).argmax()
        ranks[best] = rank
        covered = np.maximum(covered, coverage[best])
    return ranks


def taxon_rows(records: list) -> list[list]:
    records = sorted(records, key=lambda record: record.matrix_id)
    counts = [np.array([record.counts[base] for base in "ACGT"]).T for record in records]
    motifs = [Motif(r.matrix_id, r.name, matrix) for r, matrix in zip(records, counts, strict=True)]
    similarities = similarity(motifs, motifs)
    heads = family_heads(similarities)
    # The curators revise the matrices of well-studied factors, so the version measures support.
    support = np.array([int(record.version) for record in records]) ** 1.5
    # The square root keeps a family of a hundred homeodomains from drowning the rest.
    ranks = coverage_ranks(similarities, support / np.sqrt(np.bincount(heads)[heads]))
    # A family is named after its best-supported member, which readers are likeliest to know.
    namesakes = {head: np.where(heads == head, support, 0).argmax() for head in np.unique(heads)}
    families, taken = {}, set()
    for head, namesake in sorted(namesakes.items(), key=lambda pair: pair[1]):
        motif = motifs[namesake]
        families[head] = f"{motif.name}_{motif.id}" if motif.name.casefold() in taken else motif.name
        taken.add(motif.name.casefold())
    return [
        [record.tax_group, record.matrix_id, record.name, families[head], rank, " ".join(map(number, m.flat))]
        for record, head, rank, m in zip(records, heads, ranks, counts, strict=True)
    ]


def number(count: float) -> str:
    return f"{count:.10g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", default="JASPAR2026")
    by_taxon = defaultdict(list)
    for record in jaspardb(release=parser.parse_args().release).fetch_motifs(collection="CORE"):
        by_taxon[record.tax_group].append(record)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(["taxon", "id", "name", "family", "rank", "counts"])
    for taxon in sorted(by_taxon):
        writer.writerows(taxon_rows(by_taxon[taxon]))
    TABLE.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))
    print(f"Wrote {sum(map(len, by_taxon.values()))} motifs to {TABLE}")


if __name__ == "__main__":
    main()
