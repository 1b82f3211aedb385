"""DGAN's numerics."""
