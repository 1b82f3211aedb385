"""Dense results, streamed to a Zarr store that anndata opens."""

from collections.abc import Iterable
from math import isqrt
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from anndata.io import write_elem

from protrait.io.atomic import refuse_existing, replacing
from protrait.io.snapshot import is_zarr_store, refuse_open_store


def write_dense_store(
    path: Path,
    blocks: Iterable[tuple[slice, np.ndarray]],
    *,
    obs_names: pd.Index,
    var_names: pd.Index,
    block_rows: int,
    overwrite: bool,
) -> None:
    """Write blocks of rows as `X`. The store appears at `path` only once it is whole."""
    refuse_existing(path, overwrite=overwrite)
    refuse_open_store(path)
    if path.exists() and not is_zarr_store(path):
        raise FileExistsError(f"{path} is not a Zarr store, so it is not overwritten. Choose another path.")
    shape = (len(obs_names), len(var_names))
    n_rows = min(shape[0], block_rows)
    # A block fills whole chunks, as wide as a square of its size, so that one feature is quick to read.
    chunks = (n_rows, max(min(shape[1], isqrt(n_rows * shape[1])), 1))
    with replacing(path) as draft:
        # Format 2 opens with every version of anndata and zarr.
        matrix = zarr.create_array(draft / "X", shape=shape, chunks=chunks, dtype=np.float32, zarr_format=2)
        matrix.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows, block in blocks:
            matrix[rows] = block
        # The group comes last, so that a draft with rows missing is no store at all.
        store = zarr.open_group(draft, mode="a", zarr_format=2)
        for axis, names in ("obs", obs_names), ("var", var_names):
            write_elem(store, axis, pd.DataFrame(index=names.astype(object)))
        store.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        zarr.consolidate_metadata(draft)
