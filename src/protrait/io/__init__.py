"""Readers and writers: count matrices, motifs, variants and atomic saves."""
