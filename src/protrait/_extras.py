"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, *, extra: str, package: str | None = None) -> ModuleType:
    """Import an optional module, or say how to install it.

    `package` is the name to install, where it differs from the name to import.
    """
    top_level = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != top_level:
            raise
        package = package or top_level
        raise ImportError(
            f"This needs {package}, which is not installed. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a checkout of protrait.'
        ) from error
