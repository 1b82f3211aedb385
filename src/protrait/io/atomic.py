"""Writes that either happen whole or leave the old file as it was."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


def refuse_existing(path: Path, *, overwrite: bool) -> None:
    """Raise if writing to `path` would replace something unasked."""
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another path, or pass `overwrite=True`.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or folder, which takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, since only a rename within one file system is atomic.
    drafts = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    drafts.mkdir()
    draft, old = drafts / path.name, drafts / f"{path.name}.old"
    try:
        yield draft
        if path.is_dir() and draft.is_dir():
            path.rename(old)
        draft.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(drafts)
