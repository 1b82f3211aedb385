"""Where an AnnData's peaks lie."""

from contextlib import suppress

import numpy as np
import pandas as pd
from anndata import AnnData

from protrait.genome.reference import Genome
from protrait.genome.regions import contig_name, match_region, parse_regions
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
    columns = _coordinate_columns(adata.var)
    contigs, starts, ends = (
        _from_names(adata) if columns is None else _from_either(adata.var[columns], genome)
    )
    chrom = pd.Categorical(contigs, categories=pd.Index(pd.unique(contigs), dtype=object))
    return pd.DataFrame({"chrom": chrom, "start": starts, "end": ends}, index=adata.var_names)


def _coordinate_columns(var: pd.DataFrame) -> list[str] | None:
    present = {str(column).strip().lower(): column for column in var.columns[::-1]}
    found = [[present[name] for name in names if name in present] for names in _COLUMN_NAMES.values()]
    return [matches[0] for matches in found] if all(found) else None


def _from_either(table: pd.DataFrame, genome: Genome) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Prefer the names: columns may be left from an earlier call, before the peaks were lifted over."""
    with suppress(ValueError):
        contigs, starts, ends = parse_regions(table.index)
        if genome.contig_lengths(contigs).any():
            return contigs, starts, ends
    return _from_columns(table)


def _from_names(adata: AnnData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        return parse_regions(adata.var_names)
    except ValueError as error:
        if adata.n_obs and all(match_region(str(name)) for name in adata.obs_names[:100]):
            raise ValueError(
                f"The rows are peaks, such as {adata.obs_names[0]!r}, but cells must be the rows. "
                "Transpose the data: `adata = adata.T`."
            ) from None
        raise ValueError(
            f"{error} Keep only peaks in the data, and name them so "
            "or give `var` the columns chrom, start and end."
        ) from None


def _from_columns(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    contigs = table.iloc[:, 0]
    starts, ends = (
        np.array([whole_number(str(value).strip()) for value in table.iloc[:, column]], dtype=float)
        for column in (1, 2)
    )
    valid = contigs.notna().to_numpy() & (starts < ends)
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(
            f"Peak {table.index[row]!r} has {table.iloc[row].to_dict()} in `var`. "
            "Every peak needs a contig and whole numbers with 0 <= start < end."
        )
    names = np.array([contig_name(contig) for contig in contigs], dtype=object)
    return names, starts.astype(np.int64), ends.astype(np.int64)
