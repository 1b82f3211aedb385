"""DNA and motifs as plain arrays."""
