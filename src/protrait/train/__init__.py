"""Fitting: Lightning modules, loaders and callbacks."""
