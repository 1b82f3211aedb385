"""Where genome indexes and downloads are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    """Return a folder below `$PROTRAIT_CACHE`, or else below the user's cache."""
    folder = Path(os.environ.get("PROTRAIT_CACHE") or user_cache_path("protrait")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(
            f"Cannot create {folder}; set PROTRAIT_CACHE to a folder that you may write to."
        ) from error
    return folder
