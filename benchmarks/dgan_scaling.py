"""Measure DGAN's time and peak memory against the number of genes, and of cells.

    python benchmarks/dgan_scaling.py genes COUNTS.h5ad
    python benchmarks/dgan_scaling.py cells [--cells 10000 100000 1000000] [--genes 20000] [--folder DIR]

`genes` times setup to denoised matrix for a file's 2,000 most variable genes, and for all of them.
`cells` writes simulated counts to disk, sorted by type and with a type of one cell in a thousand (about 12 GB
for a million cells, deleted afterwards), and times setup to embedding from the backed file.
Each job runs in a process of its own; imports are not timed, but count towards its memory.
"""

import argparse
import json
import logging
import resource
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import protrait as pt

N_TYPES, RARE_SHARE, N_MARKERS = 12, 0.001, 30
MEDIAN_DEPTH, BLOCK_CELLS, LOOKUP_SIZE = 2500, 5000, 2**22
STORAGE = {"indptr_dtype": "int64", "chunks": (2**18,)}


def type_profiles(n_genes: int, rng: np.random.Generator) -> np.ndarray:
    """Return each type's gene shares. The last type is the first, with some quiet genes switched on."""
    base = rng.lognormal(0, 1.7, n_genes)
    profiles = base * np.exp(rng.normal(size=(N_TYPES, n_genes)) * (rng.random((N_TYPES, n_genes)) < 0.1))
    profiles[-1] = profiles[0]
    markers = rng.choice(np.flatnonzero(base < np.median(base)), N_MARKERS, replace=False)
    profiles[-1, markers] = 3 * profiles[0].sum() / MEDIAN_DEPTH
    return profiles / profiles.sum(axis=1, keepdims=True)


def write_simulation(path: Path, n_cells: int, n_genes: int) -> None:
    rng = np.random.default_rng(0)
    sizes = np.diff(np.linspace(0, n_cells - round(RARE_SHARE * n_cells), N_TYPES).astype(int))
    sizes = np.append(sizes, n_cells - sizes.sum())
    obs = pd.DataFrame({"type": np.repeat(np.arange(N_TYPES), sizes)}, index=np.arange(n_cells).astype(str))
    ad.AnnData(obs=obs, var=pd.DataFrame(index=np.arange(n_genes).astype(str))).write_h5ad(path)
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "X", sparse.csr_matrix((0, n_genes), dtype=np.float32), dataset_kwargs=STORAGE)
        for profile, size in zip(type_profiles(n_genes, rng), sizes, strict=True):
            lookup = np.searchsorted(profile.cumsum(), (np.arange(LOOKUP_SIZE) + 0.5) / LOOKUP_SIZE)
            for start in range(0, size, BLOCK_CELLS):
                depth = rng.lognormal(np.log(MEDIAN_DEPTH), 0.4, min(BLOCK_CELLS, size - start)).astype(int)
                genes = lookup.astype(np.int32)[rng.integers(LOOKUP_SIZE, size=depth.sum())]
                starts = np.cumsum([0, *depth])
                molecules = sparse.csr_matrix(
                    (np.ones(len(genes), np.float32), genes, starts), (len(depth), n_genes)
                )
                # Going through CSC sorts each row in linear time.
                block = molecules.tocsc().tocsr()
                block.sum_duplicates()
                ad.io.sparse_dataset(file["X"]).append(block)


def timed_fit(adata: ad.AnnData, getter: str) -> tuple[np.ndarray, dict[str, float]]:
    logging.getLogger("protrait").setLevel(logging.WARNING)
    model_class = pt.DGAN
    start, cpu_start = time.perf_counter(), time.process_time()
    model_class.setup_anndata(adata)
    model = model_class(adata)
    model.train(enable_progress_bar=False)
    trained = time.perf_counter()
    result = getattr(model, getter)()
    figures = {
        "cells": adata.n_obs,
        "genes": adata.n_vars,
        "train_seconds": trained - start,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "parameters": sum(weights.numel() for weights in model.module.parameters()),
    }
    return result, figures


def gene_job(path: Path, n_genes: int | None) -> dict[str, float]:
    adata = ad.read_h5ad(path)
    if n_genes is not None:
        logged = sc.pp.log1p(sc.pp.normalize_total(adata, copy=True), copy=True)
        adata = adata[
            :, sc.pp.highly_variable_genes(logged, n_top_genes=n_genes, inplace=False)["highly_variable"]
        ].copy()
    return timed_fit(adata, "get_denoised")[1]


def cell_job(path: Path) -> dict[str, float]:
    adata = ad.read_h5ad(path, backed="r")
    latent, figures = timed_fit(adata, "get_latent_representation")
    types, rng = adata.obs["type"].to_numpy(), np.random.default_rng(0)
    queries = np.concatenate(
        [rng.permutation(np.flatnonzero(types == kind))[:100] for kind in range(N_TYPES)]
    )
    k = max(min(15, (types == N_TYPES - 1).sum() - 1), 1)
    neighbours = NearestNeighbors(algorithm="brute").fit(latent).kneighbors(latent[queries], k + 1)[1][:, 1:]
    purity = (
        pd.Series((types[neighbours] == types[queries, None]).mean(axis=1)).groupby(types[queries]).mean()
    )
    return {**figures, "common_type_purity": purity.iloc[:-1].mean(), "rare_type_purity": purity.iloc[-1]}


def in_own_process(job: Callable, *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *args).result()


def report(figures: dict[str, float]) -> None:
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("genes").add_argument("data", type=Path)
    cells = commands.add_parser("cells")
    cells.add_argument("--cells", nargs="+", type=int, default=[10_000, 100_000])
    cells.add_argument("--genes", type=int, default=20_000)
    cells.add_argument("--folder", type=Path, help="where to write the simulated file")
    args = parser.parse_args()
    if args.command == "genes":
        for n_genes in (2000, None):
            report(in_own_process(gene_job, args.data, n_genes))
        return
    for n_cells in args.cells:
        with TemporaryDirectory(dir=args.folder) as folder:
            if (needed := 8 * MEDIAN_DEPTH * n_cells) > shutil.disk_usage(folder).free:
                parser.error(f"{n_cells:,} cells need up to {needed / 1e9:.0f} GB; choose another --folder.")
            path = Path(folder) / "simulated.h5ad"
            in_own_process(write_simulation, path, n_cells, args.genes)
            report(in_own_process(cell_job, path))


if __name__ == "__main__":
    main()
