import numpy as np
import pandas as pd

from protrait.genome.intervals import overlapping_rows


def intervals(rng, n, contigs, widest):
    starts = rng.integers(300, size=n)
    return pd.DataFrame(
        {"chrom": rng.choice(contigs, n), "start": starts, "end": starts + rng.integers(1, widest, n)}
    )


def test_overlaps_equal_a_naive_search_whatever_the_contigs_spelling():
    rng = np.random.default_rng(0)
    targets, queries = intervals(rng, 25, ["chr1", "chr2"], 30), intervals(rng, 300, ["1", "chr2", "3"], 4)
    for query, row in zip(queries.itertuples(), overlapping_rows(queries, targets), strict=True):
        overlaps = (targets["start"] < query.end) & (targets["end"] > query.start)
        overlaps &= targets["chrom"].str[-1] == query.chrom[-1]
        if overlaps.any():
            assert overlaps[row] and targets["end"][row] == targets["end"][overlaps].max()
        else:
            assert row == -1
    assert (overlapping_rows(queries, targets[:0]) == -1).all()
