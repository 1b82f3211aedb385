"""The saved form of a model: one file of tensors and built-in types, in a folder."""

import json
import pickle
from pathlib import Path
from typing import Any

import torch

from protrait.io.atomic import refuse_existing, replacing
from protrait.model.migrations import migrate

FORMAT_VERSION = 3
_FILE_NAME = "model.pt"


def write_model(folder: str | Path, contents: dict[str, Any], *, overwrite: bool) -> None:
    """Write the model's file; an old one stays until the new one is whole."""
    folder = Path(folder).expanduser()
    if folder.is_file():
        raise NotADirectoryError(
            f"{folder} is a file, and a model is saved in a folder. Choose another path."
        )
    refuse_existing(folder / _FILE_NAME, overwrite=overwrite)
    # JSON turns any NumPy scalar among the options into a built-in.
    settings = json.dumps(contents["settings"], default=lambda value: value.tolist())
    with replacing(folder / _FILE_NAME) as draft:
        torch.save({"protrait_format": FORMAT_VERSION, **contents, "settings": settings}, draft)


def read_model(folder: str | Path, model_name: str) -> dict[str, Any]:
    """Read the model's file, running no code from it."""
    path = Path(folder).expanduser()
    path = path if path.is_file() else path / _FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Pass the folder that `save` wrote.")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
        version = contents["protrait_format"]
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError) as error:
        raise ValueError(f"{path} is damaged, or was not saved by protrait.") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, from a newer protrait. Upgrade protrait to load it.")
    if contents["model"] != model_name:
        raise ValueError(f"{path} holds a {contents['model']}. Use `{contents['model']}.load`.")
    contents["settings"] = json.loads(contents["settings"])
    migrate(contents, version)
    return contents
