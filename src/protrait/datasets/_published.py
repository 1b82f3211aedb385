"""The two papers' data, downloaded once."""

from pathlib import Path
from typing import Literal, NamedTuple, cast

from anndata import AnnData

from protrait._cache import cache_folder
from protrait.io.reader import read


class Source(NamedTuple):
    """A file's name in the cache, its address and, where known, its SHA-256."""

    name: str
    url: str
    sha256: str | None


SOURCES = {
    "buenrostro2018": Source(
        "buen_ad_sc.h5ad", "https://storage.googleapis.com/scbasset_tutorial_data/buen_ad_sc.h5ad", None
    ),
    "karen": Source(
        "Karen_raw.csv",
        "https://raw.githubusercontent.com/dikshap11/DGAN/144ee86/DGAN%20Model/Data/Karen_raw.csv",
        "de545e3f72ce5698fa33b874fdac74dda0b2e0dd72297e6c77fba09cae86587f",
    ),
}


def buenrostro2018() -> AnnData:
    """Download the scATAC-seq of sorted human bone marrow that the PROTRAIT paper used.

    The data are from Buenrostro et al. 2018, as processed for scBasset by Yuan and Kelley. The file is kept
    under `$PROTRAIT_CACHE`, or else in the user's cache. No checksum is known for it, and the download has
    been tested only against a local server.

    Returns
    -------
    Cells x peaks, as published.

    See Also
    --------
    protrait.datasets.simulated_multiome : Data that need no download or genome.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784.

    Examples
    --------
    >>> atac = pt.datasets.buenrostro2018()
    >>> pt.pp.add_sequences(atac, "hg19.fa")
    """
    return _load(SOURCES["buenrostro2018"])


def karen() -> AnnData:
    """Download the scRNA-seq sample that the DGAN authors publish with their code, github.com/dikshap11/DGAN.

    The file is kept under `$PROTRAIT_CACHE`, or else in the user's cache, and its checksum is verified. The
    download has been tested only against a local server.

    Returns
    -------
    Raw counts of 1,023 cells x 1,002 genes and ERCC spike-ins, without labels.

    See Also
    --------
    protrait.datasets.simulated_multiome : Data with labels, that need no download.

    References
    ----------
    Pandey and Onkara, DGAN, github.com/dikshap11/DGAN.

    Examples
    --------
    >>> rna = pt.datasets.karen()
    """
    return _load(SOURCES["karen"], cells="columns")


def _load(source: Source, cells: Literal["columns"] | None = None) -> AnnData:
    import pooch

    folder = cache_folder("datasets")
    was_there = (folder / source.name).exists()
    try:
        path = Path(pooch.retrieve(source.url, source.sha256, source.name, folder))
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not download {source.url} ({error}). "
            f"Try again, or save the file as {folder / source.name}."
        ) from error
    try:
        return cast(AnnData, read(path, cells=cells))
    except ValueError as error:
        # With no checksum, a proxy's error page would stay in the cache for good.
        if not was_there:
            path.unlink()
            raise OSError(f"{source.url} did not send the expected file; try again later.") from error
        raise
