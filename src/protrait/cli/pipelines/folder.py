"""The folder of results. A run writes drafts, which replace an earlier run only once all are whole."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from protrait.io.atomic import replacing

RECORD, REPORT, FIGURES = "protrait.json", "report.html", "figures"

_PEAKS = ("protrait_model", "atac_denoised.zarr", "atac_cells.csv", "tf_ranks.csv")
_GENES = ("dgan_model", "rna_denoised.zarr", "rna_cells.csv")
_MULTIOME = ("multiome.h5mu", "tf_links.csv", *_PEAKS, *_GENES)
# All that each command may write, so that a clash shows before any training.
_OUTPUTS = {
    "atac": ("atac.h5ad", *_PEAKS),
    "rna": ("rna.h5ad", *_GENES),
    "multiome": _MULTIOME,
    "demo": ("variants.vcf", *_MULTIOME),
    "variants": ("variant_effects.csv",),
}


def read_record(folder: Path) -> dict[str, Any] | None:
    """Return what a run noted of itself in `folder`, or None if no run wrote there."""
    if not (folder / RECORD).exists():
        return None
    with suppress(ValueError):
        record = json.loads((folder / RECORD).read_bytes())
        if isinstance(record, dict) and "command" in record and isinstance(record.get("files"), list):
            return record
    raise ValueError(f"{folder / RECORD} is damaged, or was not written by protrait. Move it away.")


class ResultFolder:
    """Replaces or removes only the files that the earlier run's record lists."""

    def __init__(self, path: Path, command: str, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
        self.path, self._command, self._overwrite = path, command, overwrite
        self._names = (RECORD, REPORT, FIGURES, *_OUTPUTS[command])
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, and --out must be a folder.")
        for source in inputs:
            if any(source.resolve().is_relative_to((path / name).resolve()) for name in self._names):
                raise FileExistsError(f"The results would replace the input {source}. Choose another --out.")
        for backup in sorted(path.glob("protrait-????????.old")):
            self._undo_swap(*self._work_folders(backup.stem.removeprefix("protrait-")))
        self._replaceable_files()

    @contextmanager
    def drafting(self, record: dict[str, Any]) -> Iterator[Path]:
        """Yield a folder to write to. If the block ends well, its files and `record` become the results."""
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        # Within the folder, since a rename cannot cross file systems.
        draft, backup = self._work_folders(uuid4().hex[:8])
        draft.mkdir(parents=True)
        try:
            yield draft
            record = {**record, "command": self._command, "files": self._files(draft)}
            with replacing(draft / RECORD) as file:
                file.write_text(json.dumps(record, indent=1, default=str), encoding="utf-8")
        except BaseException:
            shutil.rmtree(draft)
            for folder in created:
                _remove_if_empty(folder)
            raise
        try:
            self._swap(draft, backup)
        except (OSError, ValueError) as error:
            raise OSError(f"{error} The new results are kept in {draft}.") from error
        # Hidden first, so that no half-deleted store stays in sight.
        backup.rename(draft / backup.name)
        shutil.rmtree(draft)

    def _work_folders(self, tag: str) -> tuple[Path, Path]:
        """Return a run's hidden draft, and the backup where earlier results wait in plain sight."""
        return self.path / f".protrait-{tag}.partial", self.path / f"protrait-{tag}.old"

    def _files(self, folder: Path) -> list[str]:
        """Return the results in `folder`. A Zarr store counts as one, since a part of it would look whole."""
        found: list[Path] = []
        for path in (folder / name for name in self._names):
            is_one = path.is_file() or (path.suffix == ".zarr" and path.is_dir())
            found += [path] if is_one else filter(Path.is_file, path.rglob("*"))
        return [path.relative_to(folder).as_posix() for path in found]

    def _replaceable_files(self) -> list[str]:
        record = read_record(self.path)
        if record and record["command"] != self._command:
            raise FileExistsError(
                f"{self.path} holds the results of `protrait {record['command']}`. Choose another --out."
            )
        if record and not self._overwrite:
            raise FileExistsError(f"{self.path} holds earlier results. Pass --overwrite, or another --out.")
        listed = {RECORD, *map(str, record["files"])} if record else set()
        own_names = {file.partition("/")[0] for file in listed}
        self._refuse_existing(name for name in self._names if name not in own_names)
        return [file for file in self._files(self.path) if file in listed or file in own_names]

    def _refuse_existing(self, names: Iterable[str]) -> None:
        for path in (self.path / name for name in names):
            if path.exists() or path.is_symlink():
                raise FileExistsError(
                    f"{path} is in the way, and protrait did not write it. Move it, or choose another --out."
                )

    def _swap(self, draft: Path, backup: Path) -> None:
        # Checked again, since the folder may have changed during training.
        old, new = self._replaceable_files(), self._files(draft)
        self._refuse_existing(set(new) - set(old))
        backup.mkdir()
        try:
            _move(old, self.path, backup)
            # The record goes first and comes last, so a folder that has one is whole.
            _move(reversed(new), draft, self.path)
        except BaseException:
            self._undo_swap(draft, backup)
            raise

    def _undo_swap(self, draft: Path, backup: Path) -> None:
        """Put the earlier results back, if an error or a kill broke the swap off."""
        record = read_record(draft)
        if record is None or record["command"] != self._command:
            return
        moved = set(record["files"]) - set(self._files(draft))
        _move([file for file in self._files(self.path) if file in moved], self.path, draft)
        self._refuse_existing(self._files(backup))
        _move(reversed(self._files(backup)), backup, self.path)
        shutil.rmtree(backup)


def _move(files: Iterable[str], source: Path, target: Path) -> None:
    for file in files:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (source / file).replace(target / file)
        for folder in Path(file).parents[:-1]:
            _remove_if_empty(source / folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
