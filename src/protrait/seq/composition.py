"""Whether two sets of paired sequences differ in k-mer composition."""

import numpy as np
from scipy.special import chdtrc

from protrait.seq.alphabet import N


def kmer_frequencies(codes: np.ndarray, k: int) -> np.ndarray:
    """Return each row's share of every k-mer, rows x 4**k, counting both strands and skipping N."""
    n_rows, n_positions, n_kmers = len(codes), codes.shape[1] - k + 1, 4**k
    forward, reverse = np.zeros((2, n_rows, n_positions), dtype=np.int32)
    known = np.ones((n_rows, n_positions), dtype=bool)
    for offset in range(k):
        bases = codes[:, offset : offset + n_positions].astype(np.int32)
        forward += bases << 2 * (k - 1 - offset)
        reverse += (3 - bases) << 2 * offset
        known &= bases != N
    row_offsets = n_kmers * np.arange(n_rows)[:, None]
    counts = sum(
        np.bincount((kmers + row_offsets)[known], minlength=n_rows * n_kmers) for kmers in (forward, reverse)
    )
    return np.reshape(counts, (n_rows, n_kmers)) / np.maximum(2 * known.sum(axis=1, keepdims=True), 1)


def paired_contrast(differences: np.ndarray) -> tuple[float, float]:
    """Test whether rows of differences have mean zero, by Hotelling's T-squared.

    Returns the squared Mahalanobis length of the mean, less what chance gives, and the p-value.
    """
    n_rows = len(differences)
    variances, axes = np.linalg.eigh(np.cov(differences, rowvar=False))
    # Shares sum to one and mirror across strands, so many directions never vary.
    varying = variances > 1e-9 * max(variances[-1], 1e-12)
    statistic = n_rows * np.sum((differences.mean(axis=0) @ axes[:, varying]) ** 2 / variances[varying])
    freedom = max(int(varying.sum()), 1)
    return float((statistic - freedom) / n_rows), float(chdtrc(freedom, statistic))
