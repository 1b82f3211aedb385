"""Backed Zarr data are read from a snapshot of hard links, so that the store itself may be written over.

`write_zarr` empties a store before it copies from it, and Zarr reads a missing chunk as zeros.
"""

import gc
import logging
import os
import platform
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

import psutil
from zarr.storage import LocalStore

from protrait._cache import cache_folder

logger = logging.getLogger(__name__)

_PREFIX = f".protrait-snapshot@{platform.node()}@"
# An entry lasts as long as any array of its store.
_OPEN: "weakref.WeakValueDictionary[int, _Snapshot]" = weakref.WeakValueDictionary()


def is_zarr_store(path: Path) -> bool:
    """Tell a Zarr group, of either format, from other folders."""
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def open_snapshot(path: Path) -> LocalStore:
    """Return a read-only store that keeps the present content of `path` for as long as it is in use."""
    path = path.resolve()
    if any(os.access(folder, os.W_OK) for folder, _, _ in os.walk(path)):
        folder, owner = _take_snapshot(path), os.getpid()
        store = _Snapshot(folder / "store", source=path)
        # A forked worker must leave its parent's snapshot alone.
        weakref.finalize(store, lambda: _discard(folder) if os.getpid() == owner else None)
    else:
        store = _Snapshot(path, source=path)
    _OPEN[id(store)] = store
    return store


def clear_abandoned_snapshots(path: Path) -> None:
    """Discard what this user's killed processes left wherever a snapshot of `path` may lie."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    for folder in (each for place in _places(path.resolve()) for each in place.glob(f"{_PREFIX}*")):
        with suppress(OSError, ValueError):
            if folder.lstat().st_uid == user and not psutil.pid_exists(int(folder.name.split("@")[2])):
                _discard(folder)


def refuse_open_store(path: Path) -> None:
    """Raise if replacing `path` would erase a store that backed data were read from, or a part of one."""
    if not (_OPEN and path.exists()):
        return
    # An AnnData that is no longer used lingers in a reference cycle.
    gc.collect()
    path = path.resolve()
    if any(each.source.is_relative_to(path) or path.is_relative_to(each.source) for each in _OPEN.values()):
        raise ValueError(f"Backed matrices are still read from {path}; write to a new path, or lose them.")


class _Snapshot(LocalStore):
    """Raises, instead of giving zeros, once its folder has been replaced or has lost a file."""

    def __init__(self, root: Path, *, source: Path) -> None:
        super().__init__(root, read_only=True)
        self.source, self._modified, self._files = source, root.stat().st_mtime_ns, set(root.rglob("*"))

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return self._if_intact(key, await super().get(key, *args, **kwargs))

    def get_sync(self, key: str, **kwargs: Any) -> Any:
        return self._if_intact(key, super().get_sync(key, **kwargs))  # type: ignore[misc]

    def _if_intact(self, key: str, value: Any) -> Any:
        is_lost = value is None and self.root / key in self._files
        if is_lost or not self.root.exists() or self.root.stat().st_mtime_ns != self._modified:
            raise RuntimeError(f"{self.root} was changed or removed while in use; read {self.source} again.")
        return value

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def _places(path: Path) -> Iterator[Path]:
    # Links stay within one file system. The higher the folder, the less likely it is written over itself.
    with suppress(OSError):
        yield cache_folder("snapshots")
    yield from reversed(path.parents)


def _take_snapshot(path: Path) -> Path:
    for place in _places(path):
        with suppress(OSError):
            return _fill(place, path, os.link)
    logger.warning("Copying %s to the cache, as it cannot be linked. A read-only store needs no copy.", path)
    try:
        return _fill(cache_folder("snapshots"), path, shutil.copyfile)
    except OSError as error:
        raise OSError(
            f"Cannot copy {path} ({error}). Make it read-only, or set PROTRAIT_CACHE to a folder with room."
        ) from error


def _fill(place: Path, source: Path, transfer: Callable) -> Path:
    """Return a new folder in `place`, which holds the `store` and the name of its `source`."""
    folder = Path(mkdtemp(prefix=f"{_PREFIX}{os.getpid()}@", dir=place))
    try:
        _mirror(source, folder / "store", transfer)
        (folder / "source").write_bytes(bytes(source))
    except BaseException:
        shutil.rmtree(folder)
        raise
    return folder


def _mirror(source: Path, target: Path, transfer: Callable) -> None:
    """Unlike `shutil.copytree`, stop at the first failure, and leave every folder writable."""
    target.mkdir()
    for entry in list(os.scandir(source)):
        if entry.is_dir():
            _mirror(source / entry.name, target / entry.name, transfer)
        else:
            transfer(os.path.realpath(entry) if entry.is_symlink() else entry, target / entry.name)


def _discard(folder: Path) -> None:
    """Remove a snapshot, unless a write over its source may have stopped halfway."""
    if (folder / "source").exists():
        source = Path(os.fsdecode((folder / "source").read_bytes()))
        outermost = next(filter(is_zarr_store, reversed(source.parents)), source)
        if outermost.exists() and not _has_every_file(source, folder / "store"):
            kept = folder / "store"
            with suppress(OSError):
                kept = Path(shutil.move(kept, f"{outermost}.{folder.name.split('@')[3]}.old"))
            logger.warning("%s was written over and lacks files that it had; they are in %s.", source, kept)
            if kept.parent == folder:
                return
    shutil.rmtree(folder, ignore_errors=True)


def _has_every_file(source: Path, mirror: Path) -> bool:
    pairs = ((source / entry.name, entry) for entry in mirror.iterdir())
    return all(_has_every_file(path, twin) if twin.is_dir() else path.exists() for path, twin in pairs)
