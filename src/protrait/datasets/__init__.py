"""Example data."""

from protrait.datasets._published import buenrostro2018, karen
from protrait.datasets._simulated import simulated_multiome

__all__ = ["buenrostro2018", "karen", "simulated_multiome"]
