"""What changed in the saved form of the encoder."""

from typing import Any


def from_format_2(config: dict[str, Any], state: dict[str, Any]) -> None:
    """Change the options and the state dict in place."""
