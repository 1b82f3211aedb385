"""Plots of stored results."""

from protrait.pl._ism import ism
from protrait.pl._motifs import motifs
from protrait.pl._rank_tfs import link_tfs, rank_tfs
from protrait.pl._tf_activity import tf_activity
from protrait.pl._variant_effect import variant_effect

__all__ = ["ism", "link_tfs", "motifs", "rank_tfs", "tf_activity", "variant_effect"]
