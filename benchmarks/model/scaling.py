"""Measure time, memory and size against the number of cells (the PROTRAIT paper's figure 7).

    python -m benchmarks.model.scaling PROTRAIT --cells 10000 111462 1114621 [--zarr] > runs.jsonl
    python -m benchmarks.model.scaling DGAN --cells 10000 100000 1000000 [--features 20000] >> runs.jsonl

Simulated counts are written to disk, sorted by type, and deleted afterwards. Two types have one cell in a
thousand: one as distinct as the common types, and a subtype of a common one. A process of its own sets up,
trains and embeds from the backed file. Its imports are not timed, but count towards its memory.
`benchmarks.paper_figures` draws the output.
"""

import argparse
import resource
import shutil
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

import protrait as pt
from benchmarks.simulation import draw_cells, in_own_process, report
from protrait.io.jaspar import representatives
from protrait.stats.neighbors import nearest_neighbors

N_TYPES, RARE_SHARE = 13, 0.001
FEATURES = {"PROTRAIT": 118_043, "DGAN": 20_000}
MEDIAN_DEPTHS = {"PROTRAIT": 950, "DGAN": 3400}
BYTES_PER_ENTRY = 6
N_MARKER_GENES, MOTIF_SHARE, MOTIF_FOLD = 30, 0.04, 6


def gene_profiles(n_genes: int, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    """Return each type's rates. The last type is the first, with some quiet genes switched on."""
    base = rng.lognormal(0, 1.7, n_genes)
    profiles = base * np.exp(rng.normal(size=(N_TYPES, n_genes)) * (rng.random((N_TYPES, n_genes)) < 0.1))
    profiles[-1] = profiles[0]
    markers = rng.choice(np.flatnonzero(base < np.median(base)), N_MARKER_GENES, replace=False)
    profiles[-1, markers] = 3 * profiles[0].sum() / MEDIAN_DEPTHS["DGAN"]
    return profiles, {"var": pd.DataFrame(index=np.arange(n_genes).astype(str))}


def peak_profiles(n_peaks: int, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    """Return each type's rates, and the peaks. Each type opens those that hold its motif.

    The last type is the first, with one more motif.
    """
    codes = rng.integers(4, size=(n_peaks, 1344), dtype=np.uint8)
    has_motif = rng.random((N_TYPES, n_peaks)) < MOTIF_SHARE
    for motif, holders in zip(representatives("vertebrates", N_TYPES), has_motif, strict=True):
        site, peaks = motif.probabilities.argmax(axis=1), np.flatnonzero(holders)
        codes[peaks[:, None], rng.integers(520, 800, (len(peaks), 1)) + np.arange(len(site))] = site
    own_effects = rng.lognormal(0, 0.3, (N_TYPES, n_peaks))
    own_effects[-1], has_motif[-1] = own_effects[0], has_motif[-1] | has_motif[0]
    starts = np.arange(n_peaks) * 10_000
    var = pd.DataFrame({"chrom": "chr1", "start": starts, "end": starts + 500, "has_sequence": True})
    var.index = [f"chr1:{start}-{start + 500}" for start in starts]
    return rng.lognormal(0, 1, n_peaks) * own_effects * MOTIF_FOLD**has_motif, {
        "var": var,
        "varm": {"sequence": codes},
    }


def write_simulation(path: Path, name: str, n_cells: int, n_features: int) -> int:
    """Write the counts, and return the number of non-zeros."""
    rng = np.random.default_rng(0)
    profiles, features = (peak_profiles if name == "PROTRAIT" else gene_profiles)(n_features, rng)
    n_rare = round(RARE_SHARE * n_cells)
    sizes = [*np.diff(np.linspace(0, n_cells - 2 * n_rare, N_TYPES - 1).astype(int)), n_rare, n_rare]
    obs = pd.DataFrame({"type": np.repeat(np.arange(N_TYPES), sizes)}, index=np.arange(n_cells).astype(str))
    is_zarr = path.suffix == ".zarr"
    with nullcontext(zarr.open_group(path, mode="w")) if is_zarr else h5py.File(path, "w") as file:
        ad.io.write_elem(file, "/", ad.AnnData(obs=obs, **features))
        storage = {"indptr_dtype": "int64", "chunks": (2**18,)}
        ad.io.write_elem(
            file, "X", sparse.csr_matrix((0, n_features), dtype=np.uint16), dataset_kwargs=storage
        )
        for profile, size in zip(profiles, sizes, strict=True):
            for block in draw_cells(profile, size, MEDIAN_DEPTHS[name], rng):
                ad.io.sparse_dataset(file["X"]).append(block)
        return file["X/data"].shape[0]


def timed_fit(name: str, adata: ad.AnnData, getter: str) -> tuple[np.ndarray, dict[str, float]]:
    from lightning.pytorch.callbacks import LambdaCallback

    model_class, ticks = getattr(pt, name), []
    start = time.perf_counter()
    model_class.setup_anndata(adata)
    model = model_class(adata)
    clock = LambdaCallback(on_train_batch_end=lambda *_: ticks.append(time.perf_counter()))
    model.train(enable_progress_bar=False, callbacks=[clock])
    result = getattr(model, getter)()
    return result, {
        "cells": adata.n_obs,
        "features": adata.n_vars,
        "seconds": time.perf_counter() - start,
        "steps": len(ticks),
        "step_ms": 1e3 * np.median(np.diff(ticks)),
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "network_parameters": sum(weights.numel() for weights in model.module.parameters()),
        "stored_numbers": sum(values.numel() for values in model.module.state_dict().values()),
    }


def embed_from_disk(path: Path, name: str) -> dict[str, float]:
    adata = pt.read(path, backed=True)
    latent, figures = timed_fit(name, adata, "get_latent_representation")
    types = adata.obs["type"].to_numpy()
    cells = adata.obs.reset_index().sample(frac=1, random_state=0).groupby("type").head(100).index.to_numpy()
    neighbours = nearest_neighbors(latent, np.clip((types == N_TYPES - 1).sum() - 1, 1, 15), rows=cells)[0]
    purity = pd.Series((types[neighbours] == types[cells, None]).mean(axis=1)).groupby(types[cells]).mean()
    recovery = {
        "common_purity": purity.iloc[:-2].mean(),
        "rare_purity": purity.iloc[-2],
        "subtype_purity": purity.iloc[-1],
    }
    return {**figures, "dimensions": latent.shape[1], **recovery}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=FEATURES)
    parser.add_argument("--cells", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--features", type=int)
    parser.add_argument("--folder", type=Path, help="where to write the simulated file")
    parser.add_argument("--zarr", action="store_true", help="write a Zarr store instead of h5ad")
    arguments = parser.parse_args()
    name = arguments.model
    for n_cells in arguments.cells:
        with TemporaryDirectory(dir=arguments.folder) as folder:
            needed = 1.2 * BYTES_PER_ENTRY * MEDIAN_DEPTHS[name] * n_cells
            if needed > shutil.disk_usage(folder).free:
                parser.error(f"{n_cells:,} cells need up to {needed / 1e9:.0f} GB; choose another --folder.")
            path = Path(folder) / ("simulated.zarr" if arguments.zarr else "simulated.h5ad")
            n_entries = in_own_process(
                write_simulation, path, name, n_cells, arguments.features or FEATURES[name]
            )
            report({**in_own_process(embed_from_disk, path, name), "non_zeros": n_entries}, model=name)


if __name__ == "__main__":
    main()
