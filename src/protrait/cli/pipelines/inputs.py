"""From the files on the command line to the AnnData or MuData to analyse."""

import warnings
from pathlib import Path
from typing import Any

from anndata import AnnData
from mudata import MuData

import protrait as pt
from protrait._access import Data
from protrait.cli.options import Options
from protrait.io.reader import takes_option


def read_one(
    path: Path, options: Options, *, usual: str, mod: str | None, flag: str = "--mod", paired: bool = False
) -> AnnData:
    """Return a file's only matrix, or one of its modalities with the shared columns of `obs`."""
    data = _read(path, options, paired=paired)
    if isinstance(data, AnnData):
        if mod is not None:
            raise ValueError(f"{path} holds one matrix, so leave out {flag}.")
        return data
    adata = data.mod[_find_modality(data, mod, usual=usual, flag=flag)]
    for column in data.obs:
        if column not in adata.obs and str(column).partition(":")[0] not in data.mod:
            adata.obs[column] = data.obs[column].reindex(adata.obs_names)
    return adata


def read_both(counts: Path, rna_counts: Path | None, options: Options) -> tuple[MuData, str, str]:
    """Return the multiome, and the names of its peaks and of its genes."""
    if rna_counts is not None:
        peaks = read_one(counts, options, usual="atac", mod=options.atac_mod, flag="--atac-mod", paired=True)
        genes = read_one(rna_counts, options, usual="rna", mod=options.rna_mod, flag="--rna-mod", paired=True)
        data, atac, rna = _joined(peaks, genes, options), "atac", "rna"
    elif isinstance(data := _read(counts, options, paired=True), MuData):
        atac = _find_modality(data, options.atac_mod, usual="atac", flag="--atac-mod")
        rna = _find_modality(data, options.rna_mod, usual="rna", flag="--rna-mod")
    else:
        raise ValueError(f"{counts} holds one matrix. Give both: `protrait multiome PEAKS GENES`.")
    if atac == rna:
        raise ValueError(f"The modality {atac!r} cannot be both the peaks and the genes.")
    if data[atac].obs_names.intersection(data[rna].obs_names).empty:
        raise ValueError(
            f"No cell is in both modalities: one has {list(data[atac].obs_names[:1])} and the other "
            f"{list(data[rna].obs_names[:1])}. Name the cells alike, or analyse each on its own."
        )
    return data, atac, rna


def _read(path: Path, options: Options, *, paired: bool) -> Data:
    chosen: dict[str, Any] = {"cells": options.cells, "decimal": options.decimal, "backed": options.backed}
    if paired:
        # Of two files, an option may be meant for the other.
        chosen = {name: value for name, value in chosen.items() if takes_option(path, name)}
    with warnings.catch_warnings():
        # Repeated names get their own error, with a fix that the command line has.
        warnings.filterwarnings("ignore", ".*names are not unique")
        data = pt.read(path, **chosen)
    for adata in data.mod.values() if isinstance(data, MuData) else [data]:
        if paired and not adata.obs_names.is_unique:
            twice = adata.obs_names[adata.obs_names.duplicated()][0]
            raise ValueError(f"The cell {twice!r} stands twice in {path}, so it cannot be paired. Rename it.")
        if options.make_unique:
            adata.obs_names_make_unique()
            adata.var_names_make_unique()
    if options.make_unique and isinstance(data, MuData):
        data.update()
    return data


def _find_modality(data: MuData, mod: str | None, *, usual: str, flag: str) -> str:
    found = [name for name in data.mod if name == mod or (mod is None and name.casefold() == usual)]
    if not found:
        raise ValueError(f"There is no modality {mod or usual!r}. Pass {flag} as one of {list(data.mod)}.")
    return found[0]


def _joined(peaks: AnnData, genes: AnnData, options: Options) -> MuData:
    # Labels often come with one of the two files only.
    for key in filter(None, (options.batch_key, options.groupby)):
        for has, lacks in (peaks, genes), (genes, peaks):
            if key in has.obs and key not in lacks.obs:
                lacks.obs[key] = has.obs[key].reindex(lacks.obs_names)
    return MuData({"rna": genes, "atac": peaks})
