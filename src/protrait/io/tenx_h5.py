"""Cell Ranger's HDF5 matrices.

`scanpy.read_10x_h5` rounds large counts, and refuses old files of several genomes and names beyond ASCII.
"""

from pathlib import Path

import h5py
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from protrait.io.tenx import GENES, by_modality

_COLUMNS = {"id": "gene_ids", "feature_type": "feature_types"}


def read(path: Path, *, genome: str | None) -> AnnData | MuData:
    """Read every feature, of all genomes or of one."""
    with h5py.File(path) as file:
        # Before version 3, each genome has a group of its own.
        names = [name for name in file if f"{name}/barcodes" in file and f"{name}/indptr" in file]
        if not names:
            raise ValueError(f"{path} holds neither a 10x matrix nor an AnnData, only {list(file)[:10]}.")
        groups = {name: file[name] for name in names if name == genome or genome not in names}
        barcodes, *others = (_strings(group["barcodes"]) for group in groups.values())
        if any(other != barcodes for other in others):
            raise ValueError(f"The genomes in {path} list different cells; pass `genome=` as one of {names}.")
        try:
            features = pd.concat([_features(group, name) for name, group in groups.items()])
            counts, *more = map(_counts, groups.values())
        except (KeyError, OSError, ValueError) as error:
            raise ValueError(f"The 10x matrix in {path} is damaged ({error}); download it again.") from error
    counts = sparse.hstack([counts, *more], format="csr") if more else counts
    if genome is not None:
        genomes = features.get("genome", pd.Series("", features.index))
        if genome not in set(genomes):
            raise ValueError(f"{path} has no genome {genome!r}, only {sorted(set(genomes) - {''})}.")
        # Antibodies and guides belong to no genome.
        wanted = genomes.isin([genome, ""]).to_numpy()
        counts, features = counts[:, wanted], features[wanted]
    return by_modality(counts, barcodes, features)


def _counts(group: h5py.Group) -> sparse.csr_matrix:
    arrays = tuple(group[part][:] for part in ("data", "indices", "indptr"))
    counts = sparse.csr_matrix(arrays, shape=tuple(map(int, group["shape"][:][::-1])))
    counts.check_format(full_check=True)
    counts.sum_duplicates()
    return counts


def _features(group: h5py.Group, genome: str) -> pd.DataFrame:
    if "features" not in group:
        columns = {"gene_ids": _strings(group["genes"]), "feature_types": GENES, "genome": genome}
        return pd.DataFrame(columns, index=_strings(group["gene_names"]))
    names, columns = _strings(group["features/name"]), {"feature_types": GENES}
    for key, column in group["features"].items():
        is_text = getattr(column, "shape", None) == (len(names),) and h5py.check_string_dtype(column.dtype)
        if is_text and key not in ("name", "_all_tag_keys"):
            columns[_COLUMNS.get(key, key)] = _strings(column)
    return pd.DataFrame(columns, index=names)


def _strings(dataset: h5py.Dataset) -> list[str]:
    return dataset.asstr("utf-8")[:].tolist()
