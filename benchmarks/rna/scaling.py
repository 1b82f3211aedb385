"""Measure DGAN's time and peak memory for a file's 2,000 most variable genes, and for all of them.

    python -m benchmarks.rna.scaling COUNTS.h5ad

Each job runs from setup to denoised matrix, in a process of its own.
"""

import argparse
from pathlib import Path

import anndata as ad
import scanpy as sc

from benchmarks.model.scaling import in_own_process, report, timed_fit


def denoise(path: Path, n_genes: int | None) -> dict[str, float]:
    adata = ad.read_h5ad(path)
    if n_genes is not None:
        logged = sc.pp.log1p(sc.pp.normalize_total(adata, copy=True), copy=True)
        ranking = sc.pp.highly_variable_genes(logged, n_top_genes=n_genes, inplace=False)
        adata = adata[:, ranking["highly_variable"]].copy()
    return timed_fit("DGAN", adata, "get_denoised")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="h5ad file of raw counts")
    path = parser.parse_args().data
    for n_genes in (2000, None):
        report(in_own_process(denoise, path, n_genes))


if __name__ == "__main__":
    main()
