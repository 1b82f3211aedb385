"""Random access to plain and BGZF FASTA files, through pyfaidx's index kept in our own cache.

pyfaidx refuses BOMs, comments and blank lines, and takes spaces for bases, so such files get a tidy copy.
"""

import gzip
import hashlib
import logging
import os
import shlex
import struct
import zlib
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from tempfile import TemporaryDirectory

import pyfaidx

from protrait._cache import cache_folder

logger = logging.getLogger(__name__)

# What Biopython's BGZF reader and gzip raise on a damaged file.
_DAMAGED = (ValueError, RuntimeError, AssertionError, EOFError, struct.error, zlib.error, gzip.BadGzipFile)


class Fasta:
    """A FASTA file's contigs."""

    def __init__(self, path: Path) -> None:
        self._path, stat = path, path.stat()
        # A replacement can keep the old file's size and date, but never its ctime.
        identity = repr((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        folder = cache_folder("genomes") / hashlib.sha256(identity.encode()).hexdigest()[:32]
        if not folder.exists():
            _index(path, folder)
        self._file = _open(path, folder)
        self.lengths = {name: record.rlen for name, record in self._file.index.items()}

    def read(self, contig: str, start: int, end: int) -> str:
        """Return the letters of a stretch that lies within the contig."""
        with suppress(UnicodeDecodeError):
            letters = self._file.fetch(contig, start + 1, end)
            # Such characters would shift every base after them.
            if len(letters) == end - start and letters.isascii() and " " not in letters:
                return letters
        raise ValueError(
            f"{self._path} has spaces or stray bytes among the bases of {contig}:{start}-{end}; "
            "remove them, or download it again."
        )

    def close(self) -> None:
        """Release the file."""
        self._file.close()


def _open(path: Path, folder: Path) -> pyfaidx.Faidx:
    """Open a file, or the tidy copy that stands in for it, and build its indexes if `folder` has none."""
    source = folder / "tidy.fa" if (folder / "tidy.fa").exists() else path
    return pyfaidx.Faidx(source, indexname=folder / "fai", gzi_indexname=folder / "gzi", as_raw=True)


def _index(path: Path, folder: Path) -> None:
    _check_compression(path)
    logger.info("Indexing %s. This is done once, and takes half a minute for a mammal.", path)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "index")).mkdir()
        try:
            if not _indexes_as_is(path, draft):
                _write_tidy_copy(path, draft)
                _open(path, draft).close()
        except (pyfaidx.FastaIndexingError, pyfaidx.UnsupportedCompressionFormat, *_DAMAGED) as error:
            raise ValueError(
                f"Cannot read {path} as a FASTA file: {str(error).replace(str(draft / 'tidy.fa'), 'it')} "
                "Download it again, or rewrap it with `seqkit seq -w 60`."
            ) from error
        for index in draft.iterdir():
            # pyfaidx rebuilds an index that is older than its genome, whose date may lie in the future.
            os.utime(index, (path.stat().st_atime, path.stat().st_mtime + 2))
        # Another process may have finished first.
        with suppress(OSError):
            draft.rename(folder)


def _indexes_as_is(path: Path, folder: Path) -> bool:
    with suppress(pyfaidx.FastaIndexingError, UnicodeDecodeError), _open(path, folder) as file:
        # pyfaidx counts a space at a line's end as a base, and takes old Mac lines for one long header.
        records = [(name, record) for name, record in file.index.items() if record.rlen]
        ends = [file.fetch(name, end, end) for name, record in records for end in (record.lenc, record.rlen)]
        return bool(ends) and all(map(str.strip, ends))
    return False


def _write_tidy_copy(path: Path, folder: Path) -> None:
    logger.info("%s cannot be indexed as it is, so a tidy copy goes to %s.", path, folder.parents[1])
    (folder / "fai").unlink(missing_ok=True)
    opener = gzip.open if _is_named_as_packed(path) else open
    with opener(path, "rt", encoding="utf-8", errors="replace") as file:
        lines = filter(None, (line.lstrip("\ufeff").rstrip() for line in file))
        with (folder / "tidy.fa").open("w", encoding="utf-8") as copy:
            copy.writelines(f"{line}\n" for line in dropwhile(lambda line: line[0] in "#;", lines))


def _is_named_as_packed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".bgz")


def _check_compression(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(14)
        is_packed = head.startswith(b"\x1f\x8b")
        if is_packed and not head.endswith(b"BC"):
            raise ValueError(
                f"{path} is plain gzip, which allows no random access. Unpack it, or recompress it: "
                f"gunzip -c {shlex.quote(str(path))} | bgzip > genome.bgzf.fa.gz"
            )
        # pyfaidx goes by the name alone.
        if is_packed != _is_named_as_packed(path):
            state, ending = ("compressed", ".gz") if is_packed else ("not compressed", ".fa")
            raise ValueError(f"{path} is {state}; rename it to end in {ending}.")
        # BGZF closes with a block whose last four bytes give a length of 0.
        if is_packed and file.seek(-4, os.SEEK_END) and any(file.read()):
            raise ValueError(f"{path} is cut short; download it again.")
