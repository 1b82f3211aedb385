"""The count matrix in chunks, the design of batches and covariates, and memory limits."""
