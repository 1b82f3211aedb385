"""From the files on the command line to the AnnData or MuData to analyse."""

import warnings
from pathlib import Path
from typing import Any

import click
from anndata import AnnData
from mudata import MuData

import protrait as pt
from protrait._access import Data
from protrait.cli.options import Options
from protrait.io.reader import takes_option


def check_genome_options(options: Options) -> None:
    """Raise unless the user either gave a genome or said to do without."""
    if options.no_sequence and (options.genome or options.motifs):
        raise click.UsageError("--no-sequence goes with neither --genome nor --motifs.")
    if not options.no_sequence and options.genome is None:
        raise click.UsageError("Pass --genome FASTA, or --no-sequence to embed and denoise without one.")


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


def read_both(
    counts: Path, rna_counts: Path | None, options: Options, *, atac_mod: str | None, rna_mod: str | None
) -> tuple[MuData, str, str]:
    """Return the multiome, and the names of its peaks and of its genes."""
    if rna_counts is not None:
        peaks = read_one(counts, options, usual="atac", mod=atac_mod, flag="--atac-mod", paired=True)
        genes = read_one(rna_counts, options, usual="rna", mod=rna_mod, flag="--rna-mod", paired=True)
        return _joined(peaks, genes, options), "atac", "rna"
    data = _read(counts, options, paired=True)
    if not isinstance(data, MuData):
        raise ValueError(f"{counts} holds one matrix. Give both: `protrait multiome PEAKS GENES`.")
    atac = _find_modality(data, atac_mod, usual="atac", flag="--atac-mod")
    rna = _find_modality(data, rna_mod, usual="rna", flag="--rna-mod")
    if atac == rna:
        raise ValueError(f"The modality {atac!r} cannot be both the peaks and the genes.")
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
