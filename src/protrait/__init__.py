"""Sequence-aware scATAC-seq modelling and scRNA-seq denoising for scverse."""

import logging
import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from protrait import datasets, get, pl, pp, tl
    from protrait.io.reader import read
    from protrait.model.dgan import DGAN
    from protrait.model.protrait import PROTRAIT

__all__ = ["DGAN", "PROTRAIT", "datasets", "get", "pl", "pp", "read", "tl"]
__version__ = version("protrait")

# torch and scvi take many seconds to import, so each name loads on first use.
_HOMES = {"DGAN": "model.dgan", "PROTRAIT": "model.protrait", "read": "io.reader"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"protrait.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"protrait.{name}")
    raise AttributeError(f"module 'protrait' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


class _UnlessConfigured(logging.Handler):
    """Shows our log lines in notebooks and scripts that have not set up logging themselves."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            sys.stderr.write(f"{self.format(record)}\n")


logging.getLogger(__name__).addHandler(_UnlessConfigured())
logging.getLogger(__name__).setLevel(logging.INFO)
