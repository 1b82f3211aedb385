"""Cell Ranger's Matrix Market folders: a matrix, its barcodes, and its genes, features or peaks."""

import re
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.io import mmread

from protrait.io.bed import read_peak_names
from protrait.io.tenx import GENES, MODALITIES, PEAKS, by_modality
from protrait.io.text import DAMAGED_GZIP, open_binary, open_table
from protrait.seq.regions import match_region

ARCHIVE_ENDINGS = (".tar", ".tgz")

_MATRIX = re.compile(r"(.*?)(?:matrix|counts)?\.mtx(?:\.gz)?", re.IGNORECASE)
_HEADER = re.compile(
    r"x|v1|(?:cell|gene|feature|peak|barcode)s?[ _.]?(?:id|name|barcode)?s?|id|name", re.IGNORECASE
)


def read(path: Path) -> AnnData | MuData:
    """Read a folder, the matrix file within one, or a tar archive of one."""
    if path.is_file() and path.name.lower().removesuffix(".gz").endswith(ARCHIVE_ENDINGS):
        with TemporaryDirectory() as scratch:
            _unpack(path, Path(scratch))
            return _read_matrix(_only_matrix(list(Path(scratch).glob("*/*")), path))
    if path.is_dir():
        here = [file for file in path.iterdir() if _is_matrix(file)]
        path = _only_matrix(here or [*path.glob("*/*"), *path.glob("*/*/*")], path)
    return _read_matrix(path)


def _is_matrix(file: Path) -> bool:
    return bool(_MATRIX.fullmatch(file.name)) and not file.name.startswith(".")


def _only_matrix(files: list[Path], source: Path) -> Path:
    # A matrix and its gzipped copy count as one.
    matrices = {str(file).removesuffix(".gz"): file for file in sorted(files) if _is_matrix(file)}
    if not matrices:
        raise FileNotFoundError(f"{source} holds no matrix.mtx, and is no Zarr store. Pass the file to read.")
    if len(matrices) > 1:
        names = [f"{file.parent.name}/{file.name}" for file in matrices.values()]
        raise ValueError(
            f"{source} holds {len(names)} matrices, {names[:6]}; pass the path of one, unpacked."
        )
    return matrices.popitem()[1]


def _unpack(archive: Path, scratch: Path) -> None:
    """Copy each of the archive's folders to one of our own naming, so that no member chooses its place."""
    try:
        with tarfile.open(archive) as members:
            for member in members:
                inside = PurePosixPath(member.name)
                is_text = (
                    inside.name.lower().removesuffix(".gz").endswith((".mtx", ".tsv", ".bed", ".txt", ".csv"))
                )
                if member.isfile() and is_text and (content := members.extractfile(member)):
                    folder = scratch / re.sub(r"\W", "_", str(inside.parent))[-200:]
                    folder.mkdir(exist_ok=True)
                    with (folder / re.sub(r"[\\:]", "_", inside.name)).open("wb") as copy:
                        shutil.copyfileobj(content, copy)
    except (tarfile.TarError, *DAMAGED_GZIP) as error:
        raise ValueError(f"The archive {archive} is damaged or cut short; download it again.") from error


def _read_matrix(path: Path) -> AnnData | MuData:
    barcodes = [row[0] for row in _rows(_sibling(path, "barcodes"))]
    features = _features(_sibling(path, "features", "genes", "peaks"))
    try:
        with open_binary(path) as file:
            counts = mmread(file, spmatrix=False)
    except (ValueError, OverflowError, *DAMAGED_GZIP) as error:
        raise ValueError(f"Cannot read {path} as a Matrix Market file: {error}") from error
    if counts.shape == (len(features), len(barcodes)):
        counts = counts.T
    elif counts.shape != (len(barcodes), len(features)):
        raise ValueError(
            f"{path} is {counts.shape[0]:,} x {counts.shape[1]:,}, but {len(features):,} features and "
            f"{len(barcodes):,} barcodes are listed beside it. Are the files from the same run?"
        )
    return by_modality(sparse.csr_matrix(counts), barcodes, features)


def _sibling(matrix: Path, *stems: str) -> Path:
    """Find a list that shares the matrix's prefix, as GEO's files do, or else one without a prefix."""
    prefix = _MATRIX.sub(r"\1", matrix.name, count=1).lower().rstrip("._-")
    files = sorted(matrix.parent.iterdir())
    for start in (re.escape(prefix) + "[._-]?", ""):
        for stem in stems:
            for file in files:
                if re.fullmatch(rf"{start}{stem}\.(tsv|bed|txt|csv)(\.gz)?", file.name.lower()):
                    return file
    wanted = " or ".join(f"{stem}.{'bed' if stem == 'peaks' else 'tsv'}" for stem in stems)
    raise FileNotFoundError(f"{matrix.name} needs {wanted} beside it, with the same prefix.")


def _rows(path: Path) -> list[list[str]]:
    rows = [fields for _, fields in open_table(path).rows()]
    return rows[1:] if rows and _HEADER.fullmatch(rows[0][0]) else rows


def _features(path: Path) -> pd.DataFrame:
    rows = _rows(path)
    is_bed = all(len(row) > 2 and row[1].isdigit() and row[2].isdigit() for row in rows[-3:])
    if is_bed or path.name.lower().removesuffix(".gz").rpartition(".")[0].endswith("peaks"):
        names = read_peak_names(path)
        return pd.DataFrame({"gene_ids": names, "feature_types": PEAKS}, index=names)
    ids = [row[0] for row in rows]
    kinds = [row[2] if len(row) > 2 else GENES for row in rows]
    # Other tools put other things in the third column, or leave it out.
    if not any(len(row) > 2 and row[2] in MODALITIES for row in rows):
        kinds = [PEAKS if all(map(match_region, ids)) else GENES] * len(ids)
    names = [row[1] if len(row) > 1 and row[1] else row[0] for row in rows]
    features = pd.DataFrame({"gene_ids": ids, "feature_types": kinds}, index=names)
    if any(len(row) >= 6 for row in rows):
        features["interval"] = [
            "{}:{}-{}".format(*row[3:6]) if len(row) >= 6 and row[3] else "NA" for row in rows
        ]
    return features
