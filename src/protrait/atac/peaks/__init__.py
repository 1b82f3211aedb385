"""Each peak's DNA, and its vector `z` given the cells."""
