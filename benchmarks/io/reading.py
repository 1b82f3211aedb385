"""Time `pp.add_sequences` and the table reader on generated files, beside the usual ways to do the same.

python -m benchmarks.io.reading [--genome-mb 3000] [--peaks 200000] [--cells 2000] [--genes 20000]
"""

import argparse
import logging
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import pyfaidx

import protrait as pt
from protrait.seq.alphabet import encode

N_CONTIGS, LINE_BASES, LENGTH = 24, 60, 1344


def timed(label: str, function: Callable, *args: Any, **kwargs: Any) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*args, **kwargs)
    print(
        f"{label:<68}{time.perf_counter() - wall:7.2f} s wall{time.process_time() - cpu:7.2f} s CPU",
        flush=True,
    )
    return result


def write_genome(path: Path, contig_length: int, rng: np.random.Generator) -> None:
    lines = np.frombuffer(b"ACGTacgt", np.uint8)[
        rng.integers(0, 8, (contig_length // LINE_BASES, LINE_BASES + 1), np.uint8)
    ]
    lines[:, -1] = ord("\n")
    with path.open("wb") as file:
        for contig in range(N_CONTIGS):
            file.write(f">chr{contig + 1}\n".encode())
            file.write(lines.data)


def with_pyfaidx(path: Path, peaks: pd.DataFrame) -> np.ndarray:
    with pyfaidx.Fasta(path, as_raw=True) as genome:
        starts = (peaks["start"] + peaks["end"]) // 2 - LENGTH // 2
        pairs = zip(peaks["chrom"], starts, strict=True)
        return np.stack([encode(genome[contig][start : start + LENGTH]) for contig, start in pairs])


def time_sequences(folder: Path, genome_mb: int, n_peaks: int, rng: np.random.Generator) -> None:
    path, contig_length = folder / "genome.fa", genome_mb * 10**6 // N_CONTIGS
    write_genome(path, contig_length, rng)
    places = np.sort(rng.choice(N_CONTIGS * (contig_length - 2 * LENGTH), n_peaks, replace=False))
    contigs, starts = np.divmod(places, contig_length - 2 * LENGTH)
    names = [
        f"chr{contig + 1}:{start}-{start + 500}"
        for contig, start in zip(contigs, starts + LENGTH // 2, strict=True)
    ]
    adata = ad.AnnData(var=pd.DataFrame(index=names))
    print(f"{n_peaks:,} peaks on a {genome_mb:,} Mb FASTA")
    # Random peaks look like the wrong build; the check for that still runs, and is timed.
    with warnings.catch_warnings(action="ignore"):
        for call in ("first call, which builds the index", "second call"):
            timed(f"  add_sequences, {call}", pt.pp.add_sequences, adata, path, strict=False)
    for call in ("first call, which builds the index", "second call"):
        expected = timed(f"  pyfaidx loop with no checks, {call}", with_pyfaidx, path, adata.var)
    assert np.array_equal(adata.varm["sequence"], expected)


def time_tables(folder: Path, n_cells: int, n_genes: int, rng: np.random.Generator) -> None:
    counts = rng.poisson(rng.lognormal(-2.5, 1.7, n_genes), (n_cells, n_genes))
    cells, genes = [f"cell{i}" for i in range(n_cells)], [f"ENSG{i:011}" for i in range(n_genes)]
    print(f"{n_cells:,} cells x {n_genes:,} genes")
    for label, values, rows, columns in (("cells", counts, cells, genes), ("genes", counts.T, genes, cells)):
        path = folder / f"{label}.csv"
        with path.open("w") as file:
            print("", *columns, sep=",", file=file)
            file.writelines(
                f"{name},{','.join(map(str, row.tolist()))}\n" for name, row in zip(rows, values, strict=True)
            )
        adata = timed(f"  read, {label} as rows", pt.read, path)
        assert np.array_equal(adata.X.toarray(), counts)
        timed(f"  pandas.read_csv, {label} as rows", pd.read_csv, path, index_col=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"genome-mb": 3000, "peaks": 200_000, "cells": 2000, "genes": 20_000}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    logging.disable(logging.INFO)
    _ = pt.read, pt.pp  # Import before any clock starts.
    with TemporaryDirectory() as scratch:
        os.environ["PROTRAIT_CACHE"] = scratch
        time_sequences(Path(scratch), args.genome_mb, args.peaks, rng)
        time_tables(Path(scratch), args.cells, args.genes, rng)


if __name__ == "__main__":
    main()
