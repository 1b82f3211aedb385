"""AnnData and MuData, stored as HDF5 or Zarr.

anndata's backed mode loads the layers and lacks Zarr; `read_lazy` needs dask, and gives no DataFrames.
mudata loses the `raw` of a Zarr store, and from 0.4 on fails on early h5mu files.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import mudata
import zarr
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset
from mudata import MuData

from protrait.io.snapshot import open_snapshot

_ANNOTATIONS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp")


def read(path: Path, *, backed: bool) -> AnnData | MuData:
    """Read a store whole, or with its matrices left on disk."""
    store = open_snapshot(path) if backed and path.is_dir() else path
    try:
        root: Any = zarr.open_group(store, mode="r") if path.is_dir() else h5py.File(path)
        if "obs" not in root and "mod" not in root:
            raise ValueError(f"The Zarr store {path} holds neither an AnnData nor a MuData.")
        if backed:
            return _mudata(root, _on_disk) if "mod" in root else _anndata(root, _on_disk)
        with nullcontext() if path.is_dir() else root:
            if "mod" in root:
                return _mudata(root, read_elem)
            return ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    except (KeyError, OSError) as error:
        raise ValueError(f"{path} is damaged or incomplete ({error}); copy or write it again.") from error


@contextmanager
def columns_in_place() -> Iterator[None]:
    """Keep mudata from moving columns between the shared `obs` and the modalities'."""
    if not hasattr(mudata, "set_options"):
        # From 0.4 on, that is the default.
        yield
        return
    # As a context manager, `set_options` would log to the root logger, and so configure it for the user.
    before = mudata.set_options(pull_on_update=False).opts
    try:
        yield
    finally:
        mudata.set_options(**before)


def _mudata(root: Any, load_matrix: Callable) -> MuData:
    names = dict.fromkeys([*root["mod"].attrs.get("mod-order", ()), *root["mod"]])
    modalities = {str(key): _anndata(root["mod"][key], load_matrix) for key in names if key in root["mod"]}
    shared = _read_all(root, (*_ANNOTATIONS, "obsmap", "varmap"))
    return MuData(modalities, axis=root.attrs.get("axis", 0), **shared)


def _anndata(group: Any, load_matrix: Callable) -> AnnData:
    if "encoding-type" not in group["obs"].attrs:
        raise ValueError("This file predates anndata 0.7. Read it without `backed`, and write it anew.")
    parts = _read_all(group, _ANNOTATIONS)
    if "X" in group:
        parts["X"] = load_matrix(group["X"])
    if "layers" in group:
        parts["layers"] = {name: load_matrix(group["layers"][name]) for name in group["layers"]}
    if "raw/X" in group:
        parts["raw"] = {"X": load_matrix(group["raw/X"]), **_read_all(group["raw"], ("var", "varm"))}
    return AnnData(**parts)


def _read_all(group: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: read_elem(group[key]) for key in keys if key in group}


def _on_disk(element: Any) -> Any:
    if isinstance(element, h5py.Dataset | zarr.Array):
        return element
    # anndata would notice only when the values are first read.
    if absent := [part for part in ("data", "indices", "indptr") if part not in element]:
        raise KeyError(f"{element.name} lacks {absent[0]}")
    return sparse_dataset(element)
