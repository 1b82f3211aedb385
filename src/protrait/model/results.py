"""Per-cell results, gathered chunk by chunk into an array or into group means."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from protrait.data import counts
from protrait.data.memory import require_memory

Blocks = Iterable[tuple[slice, np.ndarray]]


def block_rows(n_columns: int) -> int:
    """Return how many dense rows to work on at a time."""
    return max(counts.CHUNK_ENTRIES // max(n_columns, 1), 1)


def stack(blocks: Blocks, shape: tuple[int, int], *, ways_out: str) -> np.ndarray:
    """Return the blocks as one float32 array, or refuse before any is computed."""
    require_memory(4 * shape[0] * shape[1], f"A dense result of {shape[0]:,} x {shape[1]:,}", ways_out)
    result = np.empty(shape, np.float32)
    for rows, block in blocks:
        result[rows] = block
    return result


def group_means(blocks: Blocks, groups: pd.Categorical, columns: pd.Index) -> pd.DataFrame:
    """Return each group's mean row. Unlabelled cells are left out."""
    labelled = np.flatnonzero(groups.codes >= 0)
    codes = groups.codes[labelled]
    shares = (1 / np.bincount(codes)[codes]).astype(np.float32)
    averaging = sparse.csr_matrix((shares, (labelled, codes)), shape=(len(groups), len(groups.categories)))
    means = np.zeros((len(groups.categories), len(columns)))
    for rows, block in blocks:
        means += averaging[rows].T @ block
    return pd.DataFrame(means.astype(np.float32), index=groups.categories, columns=columns)
