"""Cell Ranger's Matrix Market folders: a matrix, its barcodes, and its genes, features or peaks.

`scanpy.read_10x_mtx` takes no `peaks.bed` and no list with a header, and reads R's integer 1e+05 as 1.
"""

import io
import re
import shutil
import tarfile
from codecs import BOM_UTF8
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.io import mminfo, mmread

from protrait.data.memory import require_memory
from protrait.io.tenx import by_modality
from protrait.io.tenx_lists import read_barcodes, read_features
from protrait.io.text import DAMAGED_GZIP, open_binary

ARCHIVE_ENDINGS = (".tar", ".tgz")

_MATRIX = re.compile(r"(.*?)(?:matrix|counts)?\.mtx(?:\.gz)?", re.IGNORECASE)
_ENDING = r"\.(mtx|tsv|bed|txt|csv)(\.gz)?$"


def read(path: Path) -> AnnData | MuData:
    """Read a folder, the matrix file within one, or a tar archive of one."""
    if path.is_dir():
        path = _only_matrix(path, path)
    elif path.name.lower().removesuffix(".gz").endswith(ARCHIVE_ENDINGS):
        with TemporaryDirectory() as scratch:
            _unpack(path, Path(scratch))
            return read(_only_matrix(Path(scratch), path))
    lists = _sibling(path, "features", "genes", "peaks"), _sibling(path, "barcodes")
    features, barcodes, counts = read_features(lists[0]), read_barcodes(lists[1]), _read_matrix(path)
    n_rows, n_columns = counts.shape
    if sorted(counts.shape) != sorted((len(features), len(barcodes))):
        raise ValueError(
            f"{path} is {n_rows:,} x {n_columns:,}, but {len(features):,} features and {len(barcodes):,} "
            f"barcodes are listed beside it, starting with {list(features.index[:1])} and {barcodes[:1]}. "
            f"Remove any title or total from {lists[0].name} and {lists[1].name}, and check that the files "
            "are from the same run."
        )
    return by_modality(sparse.csr_matrix(counts.T if n_rows == len(features) else counts), barcodes, features)


def _only_matrix(folder: Path, source: Path) -> Path:
    """Find the matrix in a folder, or else up to two levels below it. A gzipped copy is the same matrix."""
    for patterns in ["[!.]*"], ["*/[!.]*", "*/*/[!.]*"]:
        files = sorted(
            file for each in patterns for file in folder.glob(each) if _MATRIX.fullmatch(file.name)
        )
        names = sorted({str(file.relative_to(folder)).removesuffix(".gz") for file in files})
        if len(names) > 1:
            raise ValueError(f"{source} holds {len(names)} matrices, {names[:6]}; pass one, unpacked.")
        if files:
            return files[-1]
    raise FileNotFoundError(f"{source} holds no matrix.mtx, and is no Zarr store. Pass the file to read.")


def _unpack(archive: Path, scratch: Path) -> None:
    """Copy each of the archive's folders to one of our own naming, so that no member chooses its place."""
    try:
        with tarfile.open(archive) as members:
            for member in members:
                inside = PurePosixPath(member.name)
                is_wanted = member.isfile() and re.search(_ENDING, inside.name.lower())
                if is_wanted and (content := members.extractfile(member)):
                    folder = scratch / re.sub(r"\W", "_", str(inside.parent))[-200:]
                    folder.mkdir(exist_ok=True)
                    with (folder / re.sub(r"[\\:]", "_", inside.name)).open("wb") as copy:
                        shutil.copyfileobj(content, copy)
    except (tarfile.TarError, *DAMAGED_GZIP) as error:
        raise ValueError(f"The archive {archive} is damaged or cut short; download it again.") from error


def _sibling(matrix: Path, *stems: str) -> Path:
    """Find a list that shares the matrix's prefix, as GEO's files do, or else one without a prefix."""
    prefix = re.escape(_MATRIX.sub(r"\1", matrix.name, count=1).lower().rstrip("._-")) + "[._-]?"
    for pattern in (start + stem + _ENDING for start in (prefix, "") for stem in stems):
        for file in sorted(matrix.parent.iterdir()):
            if re.match(pattern, file.name.lower()) and not _MATRIX.fullmatch(file.name):
                return file
    wanted = " or ".join(f"{stem}.{'bed' if stem == 'peaks' else 'tsv'}" for stem in stems)
    raise FileNotFoundError(f"{matrix.name} needs {wanted} beside it, with the same prefix.")


def _read_matrix(path: Path) -> sparse.coo_array:
    """Have SciPy read only plain numbers, as reals: it cuts 1e+05 and 2,5 short, and crashes on a null."""
    try:
        with open_binary(path) as file:
            banner = re.sub(rb"(?i)\binteger\b", b"real", file.readline().removeprefix(BOM_UTF8))
            size = next((line for line in file if line.strip() and not line.lstrip().startswith(b"%")), b"")
            # An entry of two int32 and a float64 is held twice: as text and parsed, or parsed and sorted.
            n_bytes = 2 * 16 * mminfo(io.BytesIO(banner + _plain(size) + b"\n"))[2]
            require_memory(n_bytes, f"Reading {path}", "Convert it to h5ad, and read it backed.")
            # SciPy also crashes on a last line with no ending.
            text = b"".join([banner, size, _plain(file.read()), b"\n"])
        return sparse.coo_array(mmread(io.BytesIO(text), spmatrix=False))
    except (ValueError, OverflowError, *DAMAGED_GZIP) as error:
        raise ValueError(f"Cannot read {path} as a Matrix Market file: {error}") from error


def _plain(lines: bytes) -> bytes:
    if stray := lines.translate(None, b"0123456789.eE+- \t\r\n"):
        line = next(line for line in io.BytesIO(lines) if stray[0] in line)
        raise ValueError(f"the line {line.strip()[:40]!r} holds more than plain numbers.")
    return lines
