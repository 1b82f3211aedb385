"""Stored results in other shapes."""
