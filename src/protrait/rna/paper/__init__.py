"""What only the published DGAN uses."""
