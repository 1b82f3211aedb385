"""Analysis tools."""

from protrait.tl._cluster import cluster, score_embedding

__all__ = ["cluster", "score_embedding"]
