"""From a peak's DNA to its vector `z`."""
