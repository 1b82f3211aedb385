"""Overlaps of genomic intervals, given as tables of `chrom`, `start` and `end`, 0-based and half-open."""

import numpy as np
import pandas as pd

from protrait.genome.regions import contig_key


def overlapping_rows(queries: pd.DataFrame, targets: pd.DataFrame) -> np.ndarray:
    """Return for each query the row of a target that it overlaps, or -1; of several, the one to end last."""
    found, target_rows = np.full(len(queries), -1), _rows_by_contig(targets)
    for contig, rows in _rows_by_contig(queries).items():
        if contig in target_rows:
            ordered = target_rows[contig][np.argsort(targets["start"].to_numpy()[target_rows[contig]])]
            reach = np.maximum.accumulate(targets["end"].to_numpy()[ordered])
            last = np.searchsorted(targets["start"].to_numpy()[ordered], queries["end"].iloc[rows]) - 1
            overlaps = (last >= 0) & (reach[last] > queries["start"].to_numpy()[rows])
            found[rows] = np.where(overlaps, ordered[np.searchsorted(reach, reach[last])], -1)
    return found


def _rows_by_contig(intervals: pd.DataFrame) -> dict[str, np.ndarray]:
    keys = {name: contig_key(str(name)) for name in intervals["chrom"].unique()}
    return intervals.groupby(intervals["chrom"].map(keys).to_numpy()).indices
