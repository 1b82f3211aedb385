"""From a cell's open peaks to its embedding `w` and log depth `b`."""
