"""In silico mutagenesis."""

import re
import warnings
from os import PathLike
from typing import NamedTuple

import numpy as np
import xarray as xr

from protrait._access import Data
from protrait._arguments import require_count
from protrait.data.memory import require_memory
from protrait.genome.reference import Genome
from protrait.genome.regions import match_region, parse_region, window_starts
from protrait.interpret.mutagenesis import mutagenesis
from protrait.seq.alphabet import BASES, N, centred, decode, encode
from protrait.tl._readout import Readout, SequenceModel

_DNA = re.compile(r"[ACGTUNRYSWKMBDHV\s]+", re.IGNORECASE)


class Target(NamedTuple):
    """The model's window, how many bases at its centre to mutate, and the first one's coordinate."""

    window: np.ndarray
    width: int
    start: int = 0
    chrom: str | None = None


def ism(
    adata: Data,
    model: SequenceModel,
    region: str,
    *,
    genome: str | PathLike[str] | None = None,
    groupby: str | None = None,
    specific: bool = False,
    width: int | None = None,
    mod: str | None = None,
) -> xr.DataArray:
    """Score every substitution at every position of a sequence.

    Parameters
    ----------
    adata
        Cells x peaks. The cells may be new to the model.
    model
        A trained PROTRAIT.
    region
        A peak's name, for all of its stored window; other coordinates (0-based, half-open), which the model
        sees amid their flanks; or DNA, which is centred and padded with N or cropped.
    genome
        FASTA or 2bit file, for coordinates; by default the one that `pp.add_sequences` read.
    groupby
        A column of `obs`, for group means in place of single cells.
    specific
        Subtract the scores of the average training cell, to leave what sets each cell or group apart.
    width
        Mutate only so many bases at the centre.
    mod
        The modality, if `adata` is a MuData; by default the model's.

    Returns
    -------
    Changes in logit with dims (`cell` or `group`, `position`, `base`), shifted so that the four bases sum to
    zero. The score of the reference base is the position's importance. `position` counts from 0, along
    `attrs["chrom"]` or else along the DNA given, and carries the coordinate `ref`.

    See Also
    --------
    protrait.pl.ism : Draw the scores as logos.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784, section 3.5.

    Examples
    --------
    >>> scores = pt.tl.ism(atac, model, "chr11:5280500-5281200", groupby="louvain", specific=True)
    >>> importance = scores.where(scores.base == scores.ref).sum("base")
    """
    if width is not None:
        require_count("width", width, 1, 1_000_000)
    readout = Readout(adata, model, mod)
    target = _target(readout, region, genome)
    if width is not None and width < target.width:
        target = target._replace(width=width, start=target.start + target.width // 2 - width // 2)
    return score_target(readout, target, groupby, specific=specific)


def score_target(readout: Readout, target: Target, groupby: str | None, *, specific: bool) -> xr.DataArray:
    """Return what :func:`ism` returns, for a window that is already at hand."""
    if groupby is None:
        dim, labels = "cell", readout.adata.obs_names
        what = f"Mutagenesis of {target.width:,} bases in {len(labels):,} cells"
        require_memory(16 * target.width * len(labels), what, "Pass `groupby=`, `width=` or fewer cells.")
        weights = readout.weights(specific=specific)
    else:
        dim, (labels, weights) = "group", readout.group_weights(groupby, specific=specific)
    first = len(target.window) // 2 - target.width // 2
    changes = mutagenesis(readout.reader.editor, target.window, first, first + target.width)
    return xr.DataArray(
        (weights @ changes.reshape(-1, changes.shape[2]).T).reshape(len(labels), target.width, N),
        dims=(dim, "position", "base"),
        coords={
            dim: labels.to_numpy(),
            "position": np.arange(target.start, target.start + target.width),
            "base": list(BASES),
            "ref": ("position", list(decode(target.window[first : first + target.width]))),
        },
        attrs={
            "chrom": target.chrom or "",
            "taxon": readout.taxon,
            "specific": int(specific),
            "beats_baseline": int(readout.beats_baseline),
        },
        name="ism",
    )


def _target(readout: Readout, region: str, genome: str | PathLike[str] | None) -> Target:
    if not isinstance(region, str):
        raise TypeError(f"`region` must be one peak name, coordinates or DNA, got {type(region).__name__}.")
    adata, length = readout.adata, readout.reader.length
    if region in adata.var_names and "has_sequence" in adata.var:
        row = adata.var_names.get_loc(region)
        peak = adata.var.iloc[row]
        width = min(length, adata.varm["sequence"].shape[1])
        start = int(window_starts(peak["start"], peak["end"], width))
        if peak["has_sequence"]:
            return Target(readout.peak_windows(np.array([row]))[0], width, start, str(peak["chrom"]))
        if genome is None:
            raise ValueError(f"Peak {region!r} has no sequence; pass a `genome=` that holds it.")
        return _from_genome(genome, str(peak["chrom"]), start, start + width, length)
    if match_region(region):
        return _from_genome(genome or readout.genome, *parse_region(region), length)
    if _DNA.fullmatch(region) and region.strip():
        return _from_letters("".join(region.split()), length)
    raise ValueError(
        f"{region[:60]!r} is neither a peak's name, nor coordinates like 'chr1:100-600', nor DNA."
    )


def _from_genome(path: str | PathLike[str], chrom: str, start: int, end: int, length: int) -> Target:
    if end - start > length:
        raise ValueError(f"{chrom}:{start}-{end} is wider than the {length:,} bases that the model reads.")
    with Genome(path) as genome:
        if genome.resolve(chrom) is None:
            raise ValueError(
                f"{genome.path.name} has no contig {chrom!r}; it has {list(genome.lengths)[:5]}."
            )
        window = genome.fetch([chrom], [(start + end) // 2 - length // 2], length)[0]
        if (centred(window, end - start) == N).all():
            raise ValueError(f"{genome.path.name} has no bases at {chrom}:{start}-{end}. Is the build right?")
    return Target(window, end - start, start, chrom)


def _from_letters(letters: str, length: int) -> Target:
    if len(letters) > length:
        warnings.warn(f"Only the central {length:,} of {len(letters):,} bases are read.", stacklevel=4)
    width = min(len(letters), length)
    return Target(centred(encode(letters), length), width, len(letters) // 2 - width // 2)
