"""Example data."""

from protrait.datasets._simulated import simulated_multiome

__all__ = ["simulated_multiome"]
