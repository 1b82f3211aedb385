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
        folder = _take_snapshot(path)
        store = _Snapshot(folder / "store", source=path)
        owner = os.getpid()
        # A forked worker must leave its parent's snapshot alone.
        weakref.finalize(store, lambda: _discard(folder) if os.getpid() == owner else None)
    else:
        store = _Snapshot(path, source=path)
    _OPEN[id(store)] = store
    return store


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
    """Raises, instead of giving zeros, once its folder has been removed or replaced."""

    def __init__(self, root: Path, *, source: Path) -> None:
        super().__init__(root, read_only=True)
        self.source, self._modified = source, root.stat().st_mtime_ns

    async def get(self, *args: Any, **kwargs: Any) -> Any:
        value = await super().get(*args, **kwargs)
        if not self.root.exists() or self.root.stat().st_mtime_ns != self._modified:
            raise RuntimeError(f"{self.root} was changed or removed while in use; read {self.source} again.")
        return value

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def _take_snapshot(path: Path) -> Path:
    # Links stay within one file system. The higher the folder, the less likely it is written over itself.
    with suppress(OSError):
        return _fill(cache_folder("snapshots"), path, os.link)
    for parent in reversed(path.parents):
        with suppress(OSError):
            return _fill(parent, path, os.link)
    logger.warning("Copying %s to the cache, as it cannot be linked. A read-only store needs no copy.", path)
    return _fill(cache_folder("snapshots"), path, shutil.copyfile)


def _fill(parent: Path, source: Path, transfer: Callable) -> Path:
    """Return a new folder in `parent`, which holds the `store` and the name of its `source`."""
    folder = Path(mkdtemp(prefix=f"{_PREFIX}{os.getpid()}@", dir=parent))
    try:
        for other in parent.glob(f"{_PREFIX}*"):
            # A killed process leaves its snapshots behind.
            with suppress(OSError):
                is_ours = other.lstat().st_uid == folder.stat().st_uid
                if is_ours and not psutil.pid_exists(int(other.name.split("@")[2])):
                    _discard(other)
        for name in _files(source):
            (folder / "store" / name).parent.mkdir(parents=True, exist_ok=True)
            transfer((source / name).resolve(), folder / "store" / name)
        (folder / "source").write_bytes(bytes(source))
    except BaseException:
        shutil.rmtree(folder)
        raise
    return folder


def _discard(folder: Path) -> None:
    """Remove a snapshot, unless a write over its source may have stopped halfway."""
    if (folder / "source").exists():
        source = Path(os.fsdecode((folder / "source").read_bytes()))
        outermost = next(filter(is_zarr_store, reversed(source.parents)), source)
        if outermost.exists() and not all((source / name).exists() for name in _files(folder / "store")):
            kept = shutil.move(folder / "store", f"{outermost}.{folder.name.split('@')[3]}.old")
            logger.warning("%s was written over and lacks files that it had; they are in %s.", source, kept)
    shutil.rmtree(folder, ignore_errors=True)


def _files(folder: Path) -> Iterator[Path]:
    """Yield each file's relative path. `os.walk` and `rglob` would skip an unreadable folder in silence."""
    for entry in folder.iterdir():
        yield from (entry.name / name for name in _files(entry)) if entry.is_dir() else [Path(entry.name)]
