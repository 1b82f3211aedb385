"""Whether two sets of paired sequences differ in k-mer composition."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtrc

from protrait.seq.alphabet import N, reverse_complement


def kmer_frequencies(codes: np.ndarray, k: int) -> np.ndarray:
    """Return each row's share of every k-mer, rows x 4**k, counting both strands and skipping N."""
    words = sliding_window_view(
        np.hstack([codes, np.full((len(codes), 1), N), reverse_complement(codes)]), k, 1
    )
    kmers = words @ 4 ** np.arange(k)[::-1] + 4**k * np.arange(len(codes))[:, None]
    counts = np.bincount(kmers[(words != N).all(axis=2)], minlength=len(codes) * 4**k).reshape(len(codes), -1)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def paired_p_value(differences: np.ndarray) -> float:
    """Test whether rows of differences have mean zero, by Hotelling's T-squared."""
    n_rows = len(differences)
    variances, axes = np.linalg.eigh(np.cov(differences, rowvar=False))
    # Shares sum to one and mirror across strands, so many directions never vary.
    varying = variances > 1e-9 * max(variances[-1], 1e-12)
    statistic = n_rows * np.sum((differences.mean(axis=0) @ axes[:, varying]) ** 2 / variances[varying])
    return float(chdtrc(max(varying.sum(), 1), statistic))
