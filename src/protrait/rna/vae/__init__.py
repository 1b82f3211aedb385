"""The variational autoencoder, which finds what genes share."""
