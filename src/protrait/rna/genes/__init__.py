"""Each gene's own model, given the autoencoder's factors."""
