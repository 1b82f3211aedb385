"""Scores and clustering on plain arrays."""
