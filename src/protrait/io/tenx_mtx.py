"""Cell Ranger's Matrix Market folders: a matrix, its barcodes, and its genes, features or peaks.

`scanpy.read_10x_mtx` takes no `peaks.bed` and no list with a header, and misreads values as SciPy does.
"""

import re
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from anndata import AnnData
from mudata import MuData
from scipy import sparse

from protrait.io.matrix_market import read_matrix
from protrait.io.tenx import by_modality
from protrait.io.tenx_lists import read_barcodes, read_features
from protrait.io.text import DAMAGED_GZIP

ARCHIVE_ENDINGS = (".tar", ".tgz")

_MATRIX = re.compile(r"(.*?)(?:matrix|counts)?\.mtx(?:\.gz)?", re.IGNORECASE)


def read(path: Path) -> AnnData | MuData:
    """Read a folder, the matrix file within one, or a tar archive of one."""
    if path.is_file() and path.name.lower().removesuffix(".gz").endswith(ARCHIVE_ENDINGS):
        with TemporaryDirectory() as scratch:
            _unpack(path, Path(scratch))
            return _read_with_lists(_only_matrix(list(Path(scratch).glob("*/*")), path))
    if path.is_dir():
        here = [file for file in path.iterdir() if _is_matrix(file)]
        path = _only_matrix(here or [*path.glob("*/*"), *path.glob("*/*/*")], path)
    return _read_with_lists(path)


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


def _read_with_lists(path: Path) -> AnnData | MuData:
    lists = _sibling(path, "features", "genes", "peaks"), _sibling(path, "barcodes")
    features, barcodes = read_features(lists[0]), read_barcodes(lists[1])
    counts = read_matrix(path)
    n_rows, n_columns = counts.shape
    if sorted((n_rows, n_columns)) != sorted((len(features), len(barcodes))):
        raise ValueError(
            f"{path} is {n_rows:,} x {n_columns:,}, but {len(features):,} features and {len(barcodes):,} "
            f"barcodes are listed beside it, starting with {list(features.index[:1])} and {barcodes[:1]}. "
            f"Remove any title or total from {lists[0].name} and {lists[1].name}, and check that the files "
            "are from the same run."
        )
    return by_modality(sparse.csr_matrix(counts.T if n_rows == len(features) else counts), barcodes, features)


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
