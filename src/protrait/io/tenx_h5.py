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

_MATRIX_PARTS = ("data", "indices", "indptr", "shape", "barcodes")


def read(path: Path, *, genome: str | None) -> AnnData | MuData:
    """Read every feature, of all genomes or of one."""
    with h5py.File(path) as file:
        # Before version 3, each genome has a group of its own.
        groups = {
            name: group
            for name, group in file.items()
            if isinstance(group, h5py.Group) and all(part in group for part in _MATRIX_PARTS)
        }
        if not groups:
            raise ValueError(f"{path} holds neither a 10x matrix nor an AnnData, only {list(file)[:10]}.")
        if genome in groups:
            groups = {genome: groups[genome]}
        barcodes, *others = (_strings(group["barcodes"]) for group in groups.values())
        if any(other != barcodes for other in others):
            raise ValueError(
                f"The genomes in {path} list different cells; pass `genome=` as one of {list(groups)}."
            )
        try:
            features = pd.concat([_features(group, name) for name, group in groups.items()])
            matrices = [_counts(group) for group in groups.values()]
        except (KeyError, OSError, ValueError) as error:
            raise ValueError(f"The 10x matrix in {path} is damaged ({error}); download it again.") from error
    counts = matrices[0] if len(matrices) == 1 else sparse.hstack(matrices, format="csr")
    if genome is not None:
        genomes = features.get("genome", pd.Series("", features.index))
        if genome not in set(genomes):
            raise ValueError(f"{path} has no genome {genome!r}, only {sorted(set(genomes) - {''})}.")
        # Antibodies and guides belong to no genome.
        wanted = genomes.isin([genome, ""]).to_numpy()
        counts, features = counts[:, wanted], features[wanted]
    return by_modality(counts, barcodes, features)


def _counts(group: h5py.Group) -> sparse.csr_matrix:
    n_features, n_cells = map(int, group["shape"][:])
    arrays = tuple(group[part][:] for part in ("data", "indices", "indptr"))
    counts = sparse.csr_matrix(arrays, shape=(n_cells, n_features))
    counts.check_format(full_check=True)
    counts.sum_duplicates()
    return counts


def _features(group: h5py.Group, genome: str) -> pd.DataFrame:
    if "features" not in group:
        columns = {"gene_ids": _strings(group["genes"]), "feature_types": GENES, "genome": genome}
        return pd.DataFrame(columns, index=_strings(group["gene_names"]))
    table = group["features"]
    names = _strings(table["name"])
    renamed = {"id": "gene_ids", "feature_type": "feature_types"}
    columns = {
        renamed.get(key, key): _strings(column)
        for key, column in table.items()
        if key not in ("name", "_all_tag_keys")
        and getattr(column, "shape", None) == (len(names),)
        and h5py.check_string_dtype(column.dtype)
    }
    return pd.DataFrame({"feature_types": GENES} | columns, index=names)


def _strings(dataset: h5py.Dataset) -> list[str]:
    return dataset.asstr("utf-8")[:].tolist()
