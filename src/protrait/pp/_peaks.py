"""Where an AnnData's peaks lie."""

import pandas as pd
from anndata import AnnData

from protrait.genome.reference import Genome
from protrait.genome.regions import Region, contig_name, match_region, parse_regions
from protrait.io.text import whole_number

_COLUMN_NAMES = {
    "chrom": ("chrom", "chr", "chromosome", "seqnames", "seqname", "contig"),
    "start": ("start", "chromstart", "chrom_start"),
    "end": ("end", "chromend", "chrom_end", "stop"),
}


def peak_coordinates(adata: AnnData, genome: Genome) -> pd.DataFrame:
    """Return `chrom`, `start` and `end` for each peak, from its name or else from `var`'s columns."""
    if adata.n_vars == 0:
        raise ValueError("The data hold no peaks.")
    present = {str(column).strip().lower(): column for column in adata.var.columns[::-1]}
    found = [[present[name] for name in names if name in present] for names in _COLUMN_NAMES.values()]
    try:
        regions = parse_regions(adata.var_names)
    except ValueError as error:
        if not all(found):
            raise ValueError(_why_no_peaks(adata, error)) from None
        regions = []
    # Names come first: columns may be left from an earlier call, before the peaks were lifted over.
    if all(found) and not genome.contig_lengths([region.contig for region in regions]).any():
        regions = [_from_columns(*row) for row in adata.var[[each[0] for each in found]].itertuples()]
    peaks = pd.DataFrame(regions, index=adata.var_names, columns=list(_COLUMN_NAMES))
    return peaks.astype({"chrom": pd.CategoricalDtype(pd.Index(peaks["chrom"].unique(), dtype=object))})


def _why_no_peaks(adata: AnnData, error: ValueError) -> str:
    if adata.n_obs and all(match_region(str(name)) for name in adata.obs_names):
        return (
            f"The rows are peaks, such as {adata.obs_names[0]!r}, but cells must be the rows. "
            "Transpose the data: `adata = adata.T`."
        )
    return f"{error} Keep only peaks, and name them so or give `var` the columns chrom, start and end."


def _from_columns(name: str, contig: object, *ends: object) -> Region:
    start, end = (whole_number(str(value).strip()) for value in ends)
    if pd.isna(contig) or start is None or end is None or start >= end:
        raise ValueError(
            f"Peak {name!r} has {[contig, *ends]} in `var`. "
            "Every peak needs a contig and whole numbers with 0 <= start < end."
        )
    return Region(contig_name(contig), start, end)
