"""PROTRAIT's numerics."""
