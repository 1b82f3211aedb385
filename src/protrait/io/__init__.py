"""Files: count matrices, genomes, motifs and variants."""
