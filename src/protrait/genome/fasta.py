"""Random access to plain and BGZF FASTA files, through an index kept in our own cache."""

import hashlib
import os
import shlex
from pathlib import Path

import pyfaidx

from protrait._cache import cache_folder
from protrait.genome.fasta_index import fai_text, gzi_bytes, is_bgzf_header
from protrait.io.atomic import replacing
from protrait.io.text import DAMAGED_GZIP, GZIP_MAGIC, open_binary


class Fasta:
    """A FASTA file's contigs."""

    def __init__(self, path: Path) -> None:
        compressed = _is_bgzf(path)
        folder = _index_folder(path, compressed)
        self._file = pyfaidx.Faidx(
            path,
            indexname=folder / "fai",
            gzi_indexname=folder / "gzi",
            as_raw=True,
            build_index=False,
        )
        self.lengths = {name: record.rlen for name, record in self._file.index.items()}

    def read(self, contig: str, start: int, end: int) -> str:
        """Return the letters of a stretch that lies within the contig."""
        try:
            letters = self._file.fetch(contig, start + 1, end)
        except UnicodeDecodeError:
            letters = ""
        # Such characters would shift every base after them.
        if len(letters) != end - start or not letters.isascii() or " " in letters:
            raise ValueError(
                f"{self._file.filename} has spaces or stray bytes among the bases of {contig}:{start}-{end}; "
                "remove them, or download it again."
            )
        return letters

    def close(self) -> None:
        """Release the file."""
        self._file.close()


def _is_bgzf(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(18)
    compressed = head.startswith(GZIP_MAGIC)
    if compressed and not is_bgzf_header(head):
        raise ValueError(
            f"{path} is plain gzip, which allows no random access. Unpack it, or recompress it: "
            f"gunzip -c {shlex.quote(str(path))} | bgzip > genome.bgzf.fa.gz"
        )
    # pyfaidx goes by the name alone.
    if compressed != (path.suffix.lower() in (".gz", ".bgz")):
        state, ending = ("compressed", ".gz") if compressed else ("not compressed", ".fa")
        raise ValueError(f"{path} is {state}; rename it to end in {ending}.")
    return compressed


def _index_folder(path: Path, compressed: bool) -> Path:
    stat = path.stat()
    # A replacement can keep the old file's size and date, but never its ctime.
    identity = repr((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    folder = cache_folder("genomes") / hashlib.sha256(identity.encode()).hexdigest()[:32]
    if not (folder / "fai").exists():
        for name, content in _build_indexes(path, compressed).items():
            with replacing(folder / name) as draft:
                draft.write_bytes(content)
                # pyfaidx distrusts an index older than its genome, whose date may lie in the future.
                os.utime(draft, (stat.st_atime, stat.st_mtime + 2))
    return folder


def _build_indexes(path: Path, compressed: bool) -> dict[str, bytes]:
    """Return each index file's content; the `fai` comes last, as it marks a complete set."""
    try:
        indexes = {"gzi": gzi_bytes(path)} if compressed else {}
        with open_binary(path) as file:
            return indexes | {"fai": fai_text(file).encode()}
    except (ValueError, *DAMAGED_GZIP) as error:
        raise ValueError(f"Cannot read {path} as a FASTA file: {error}") from error
