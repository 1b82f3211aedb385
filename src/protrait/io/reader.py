"""Read a count matrix from any of the usual files."""

from os import PathLike
from pathlib import Path
from typing import Literal

import h5py
from anndata import AnnData
from mudata import MuData

from protrait.io import scverse, tenx_h5, tenx_mtx
from protrait.io.snapshot import clear_abandoned_snapshots, is_zarr_store
from protrait.io.table import read_table

_OTHER_FORMATS = {
    (".rds", ".rda", ".rdata", ".h5seurat"): "export it from R as h5ad, or with DropletUtils::write10xCounts",
    (".xlsx", ".xls", ".ods"): "save the sheet as 'CSV UTF-8'",
    (".loom",): "convert it with scanpy.read_loom",
    (".zip", ".bz2", ".xz", ".7z"): "unpack it first",
    ("fragments.tsv", ".bam", ".bed"): "count fragments in peaks first, for example with SnapATAC2 or muon",
}
_TABLE, _TENX_H5, _TENX_MTX, _SCVERSE = "a table", "10x h5", "10x mtx", "h5ad, h5mu or Zarr"
_OPTION_KINDS = {"cells": _TABLE, "decimal": _TABLE, "genome": _TENX_H5, "backed": _SCVERSE}


def read(
    path: str | PathLike[str],
    *,
    cells: Literal["rows", "columns"] | None = None,
    decimal: Literal[".", ","] | None = None,
    genome: str | None = None,
    backed: bool = False,
) -> AnnData | MuData:
    """Read counts, with cells as rows.

    Parameters
    ----------
    path
        An h5ad or h5mu file, a Zarr store, a 10x h5 file, a 10x mtx folder (or its `matrix.mtx`, or a tar
        archive of it), or a CSV or TSV table. Text may be gzipped.
    cells
        Whether a table's cells are its `"rows"` or its `"columns"`. By default the names decide, and it is
        an error if they do not tell.
    decimal
        A table's decimal mark. Needed only where a value such as `1,234` could be read either way.
    genome
        Keep only this genome's features from a 10x h5 file.
    backed
        Leave `X`, the layers and `raw` of an h5ad, h5mu or Zarr store on disk, read-only. A Zarr store
        is read through a snapshot of hard links, so the data stay right if it is written over.

    Returns
    -------
    An AnnData, or a MuData if the file holds several modalities. 10x genes become `rna`, peaks `atac` and
    antibodies `prot`. Counts from 10x files and tables are a float32 CSR matrix, or float64 if one exceeds
    2^24. A table's columns of text go to `obs` or `var`, and its blank values become NaN, with a warning.

    Raises
    ------
    FileNotFoundError
        If there is no such file, or a matrix lacks its barcodes or features.
    ValueError
        If the file is damaged or ambiguous, or an option does not apply to its format.

    See Also
    --------
    protrait.pp.add_sequences : Gives peaks their DNA, the next step for scATAC-seq.
    protrait.datasets.simulated_multiome : Data to try, with no file.

    Examples
    --------
    >>> atac = pt.read("filtered_peak_bc_matrix.h5")
    >>> rna = pt.read("counts.csv.gz", cells="columns")
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.is_dir():
        clear_abandoned_snapshots(path)
    kind = _kind(path)
    for option, value in {"cells": cells, "decimal": decimal, "genome": genome, "backed": backed}.items():
        if value and kind != (applies_to := _OPTION_KINDS[option]):
            raise ValueError(f"`{option}={value!r}` is for {applies_to}, but {path} is {kind}; leave it out.")
    if kind == _TABLE:
        return read_table(path, cells=cells, decimal=decimal)
    if kind == _TENX_H5:
        return tenx_h5.read(path, genome=genome)
    if kind == _TENX_MTX:
        return tenx_mtx.read(path)
    return scverse.read(path, backed=backed)


def takes_option(path: Path, option: str) -> bool:
    """Whether a keyword of `read` applies to this file."""
    return _kind(path) == _OPTION_KINDS[option]


def _kind(path: Path) -> str:
    if path.is_dir():
        return _SCVERSE if is_zarr_store(path) else _TENX_MTX
    name = path.name.lower().removesuffix(".gz")
    for endings, advice in _OTHER_FORMATS.items():
        if name.endswith(endings):
            raise ValueError(f"{path} is not in a format that `read` takes; {advice}.")
    if name.endswith((".h5", ".h5ad", ".h5mu", ".hdf5")) or h5py.is_hdf5(path):
        try:
            with h5py.File(path) as file:
                return _SCVERSE if "obs" in file or "mod" in file else _TENX_H5
        except OSError as error:
            advice = "Unpack it first." if path.suffix == ".gz" else "Is it whole, and closed elsewhere?"
            raise ValueError(f"Cannot open {path} as HDF5 ({error}). {advice}") from error
    return _TENX_MTX if name.endswith((".mtx", *tenx_mtx.ARCHIVE_ENDINGS)) else _TABLE
