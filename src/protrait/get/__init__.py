"""Stored results, in the shapes that other tools take."""

from protrait.get._motifs import motifs
from protrait.get._tf_activity import tf_activity

__all__ = ["motifs", "tf_activity"]
