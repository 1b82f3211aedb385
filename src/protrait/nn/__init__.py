"""Torch modules and kernels."""
