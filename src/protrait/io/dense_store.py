"""Dense results, streamed to a Zarr store that anndata opens."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from anndata import AnnData

from protrait.io.atomic import refuse_existing, replacing

_MAX_CHUNK_COLUMNS = 4096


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
    if path.exists() and not any((path / marker).exists() for marker in ("zarr.json", ".zgroup")):
        raise FileExistsError(f"{path} is not a Zarr store, so it is not overwritten. Choose another path.")
    shape = (len(obs_names), len(var_names))
    chunks = (min(shape[0], block_rows), min(shape[1], _MAX_CHUNK_COLUMNS))
    with replacing(path) as draft:
        AnnData(obs=pd.DataFrame(index=obs_names), var=pd.DataFrame(index=var_names)).write_zarr(draft)
        store = zarr.open_group(draft, mode="r+", use_consolidated=False)
        matrix = store.create_array("X", shape=shape, chunks=chunks, dtype=np.float32, overwrite=True)
        matrix.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows, block in blocks:
            matrix[rows] = block
        zarr.consolidate_metadata(draft)
