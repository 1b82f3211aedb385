"""Numerics that the models and tools share, on plain arrays."""
