"""Analysis tools."""

from protrait.tl._classify import classify
from protrait.tl._cluster import cluster, score_embedding
from protrait.tl._differential_expression import differential_expression
from protrait.tl._discover import discover_motifs, write_meme
from protrait.tl._ism import ism
from protrait.tl._link_tfs import link_tfs
from protrait.tl._rank_tfs import rank_tfs
from protrait.tl._tf_activity import tf_activity
from protrait.tl._variants import variant_effects, variant_ism

__all__ = [
    "classify",
    "cluster",
    "differential_expression",
    "discover_motifs",
    "ism",
    "link_tfs",
    "rank_tfs",
    "score_embedding",
    "tf_activity",
    "variant_effects",
    "variant_ism",
    "write_meme",
]
