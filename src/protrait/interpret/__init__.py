"""Mutagenesis, motif insertion and variant scoring on a torch module."""
