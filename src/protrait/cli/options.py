"""The options that commands share, and the form in which an analysis takes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@dataclass(frozen=True)
class Options:
    """What the user asked of an analysis. A command that lacks an option leaves its default."""

    mod: str | None = None
    layer: str | None = None
    atac_mod: str | None = None
    rna_mod: str | None = None
    atac_layer: str | None = None
    rna_layer: str | None = None
    cells: str | None = None
    decimal: str | None = None
    backed: bool = False
    make_unique: bool = False
    allow_fractional: bool = False
    batch_key: str | None = None
    groupby: str | None = None
    resolution: float = 1.0
    denoised: str = "auto"
    max_epochs: int | None = None
    checkpoint_dir: Path | None = None
    cpu: bool = False
    seed: int = 0
    genome: Path | None = None
    no_sequence: bool = False
    strict: bool = True
    taxon: str = "vertebrates"
    motifs: Any = None
    gene_symbols: str | None = None

    @property
    def motif_source(self) -> Any:
        """The motifs as `get.motifs` takes them, with a typed list of names split."""
        if isinstance(self.motifs, str) and "," in self.motifs and not Path(self.motifs[:255]).exists():
            return [name.strip() for name in self.motifs.split(",") if name.strip()]
        return self.motifs

    def check_genome(self) -> None:
        """Raise unless the user either gave a genome or said to do without."""
        if self.no_sequence and (self.genome or self.motifs):
            raise click.UsageError("--no-sequence goes with neither --genome nor --motifs.")
        if not self.no_sequence and self.genome is None:
            raise click.UsageError("Pass --genome FASTA, or --no-sequence to embed and denoise without one.")


def _together(*decorators: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _positive(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if not 0 < value < math.inf:
        raise click.BadParameter(f"{value} is not a positive number.")
    return value


def folder(_context: click.Context, _option: click.Parameter, value: str) -> Path:
    """Refuse the empty name that an unset shell variable gives, which would mean the current folder."""
    if not value.strip():
        raise click.BadParameter("the folder's name is empty.")
    return Path(value).expanduser()


overwrite = click.option("--overwrite", is_flag=True, help="Replace this command's earlier results in DIR.")

output = _together(
    click.option("--out", required=True, metavar="DIR", callback=folder, help="Folder for the results."),
    overwrite,
)

seed = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N", help="Random seed.")

one_matrix = _together(
    click.option("--layer", metavar="NAME", help="Layer of raw counts, if X holds something else."),
    click.option("--mod", metavar="NAME", help="Modality to read from a multimodal file."),
)

analysis = _together(
    click.option("--batch-key", metavar="COLUMN", help="Column of obs with each cell's batch."),
    click.option(
        "--groupby", metavar="COLUMN", help="Column of obs with labels to use in place of clusters."
    ),
    click.option("--resolution", default=1.0, callback=_positive, help="Higher gives more Louvain clusters."),
    click.option(
        "--denoised",
        type=click.Choice(["auto", "layer", "zarr", "none"]),
        default="auto",
        help="Where the denoised matrix goes. With auto, a small one becomes a layer; "
        "otherwise genes go to a Zarr store and peaks are not stored.",
    ),
    click.option("--cells", type=click.Choice(["rows", "columns"]), help="Where a table has its cells."),
    click.option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark."),
    click.option("--backed", is_flag=True, help="Leave the counts of an h5ad, h5mu or Zarr store on disk."),
    click.option("--make-unique", is_flag=True, help="Add a suffix to names that repeat."),
    click.option("--allow-fractional", is_flag=True, help="Admit estimated, fractional counts."),
    click.option("--max-epochs", type=click.IntRange(1), metavar="N", help="Train for at most N epochs."),
    click.option("--checkpoint-dir", type=_FOLDER, help="Keep checkpoints here, and resume from them."),
    click.option("--cpu", is_flag=True, help="Do not use a GPU, even if there is one."),
    seed,
)

sequence = _together(
    click.option(
        "--genome", type=EXISTING_FILE, metavar="FASTA", help="FASTA, BGZF or 2bit of the peaks' build."
    ),
    click.option("--no-sequence", is_flag=True, help="Embed and denoise without a genome; no TF activity."),
    click.option("--strict/--no-strict", default=True, help="Stop if the genome looks like the wrong build."),
    click.option("--taxon", default="vertebrates", help="JASPAR group, such as plants, insects or fungi."),
    click.option(
        "--motifs",
        metavar="FILE|NAMES",
        help="A motif file, or TF names between commas. By default, all of JASPAR CORE for the taxon.",
    ),
)
