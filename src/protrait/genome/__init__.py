"""Regions, and the DNA of a FASTA or 2bit genome."""
