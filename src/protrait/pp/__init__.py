"""Preprocessing."""

from protrait.pp._sequences import add_sequences

__all__ = ["add_sequences"]
