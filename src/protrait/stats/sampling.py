"""Seeds and samples."""

import numpy as np

# Methods whose cost outgrows the cells see at most so many. A share of them has a standard error under 0.005.
MOST_SAMPLED_CELLS = 10_000


def as_seed(rng: int | np.random.Generator) -> int:
    """Return an integer seed, for libraries that take no generator."""
    return int(rng) if isinstance(rng, int | np.integer) else int(np.random.default_rng(rng).integers(2**31))


def stratified_sample(
    labels: np.ndarray, share: float, rng: np.random.Generator, *, fewest: int
) -> np.ndarray:
    """Return ascending rows that hold `share` of each label, but `fewest` or more; -1 is no label."""
    members = (np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0]))
    return np.sort(
        np.concatenate([rng.permutation(rows)[: max(round(share * len(rows)), fewest)] for rows in members])
    )
