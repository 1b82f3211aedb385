"""The commands. Each imports its analysis only when it runs, so that `--help` answers at once."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from protrait import __version__
from protrait.cli import options
from protrait.cli.console import explained
from protrait.cli.options import EXISTING, EXISTING_FILE, Options
from protrait.cli.pipelines.run import started


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="protrait")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
@click.pass_context
def cli(context: click.Context, debug: bool) -> None:
    """Model scATAC-seq with its DNA, and denoise scRNA-seq.

    Each command writes its results and one self-contained report.html to a folder.
    """
    if not sys.stderr.isatty():
        # Ten redrawn bars a second would bury a cluster job's log.
        os.environ.setdefault("TQDM_MININTERVAL", "15")
    if not debug:
        command = cli.commands[str(context.invoked_subcommand)]
        context.with_resource(explained(command))


@cli.command()
@click.argument("counts", type=EXISTING)
@options.output
@options.sequence
@options.one_matrix
@options.analysis
def atac(counts: Path, out: Path, overwrite: bool, **chosen: Any) -> None:
    """Embed and denoise peaks with PROTRAIT, and rank TFs.

    COUNTS holds raw counts of peaks: an h5ad, h5mu, Zarr store, 10x h5, 10x mtx folder, or table.
    """
    Options(**chosen).check_genome()
    with started(out, overwrite=overwrite) as run:
        from protrait.cli.assay import PEAKS
        from protrait.cli.pipelines.analyses import analyse_one

        analyse_one(run, PEAKS, counts, Options(**chosen))


@cli.command()
@click.argument("counts", type=EXISTING)
@options.output
@options.one_matrix
@options.analysis
def rna(counts: Path, out: Path, overwrite: bool, **chosen: Any) -> None:
    """Embed and denoise genes with DGAN.

    COUNTS holds raw counts of genes: an h5ad, h5mu, Zarr store, 10x h5, 10x mtx folder, or table.
    """
    with started(out, overwrite=overwrite) as run:
        from protrait.cli.assay import GENES
        from protrait.cli.pipelines.analyses import analyse_one

        analyse_one(run, GENES, counts, Options(**chosen))


@cli.command()
@click.argument("counts", type=EXISTING)
@click.argument("rna_counts", type=EXISTING, required=False)
@options.output
@options.sequence
@click.option("--atac-layer", metavar="NAME", help="Layer of raw peak counts.")
@click.option("--rna-layer", metavar="NAME", help="Layer of raw gene counts.")
@click.option("--atac-mod", metavar="NAME", help="Modality of the peaks, if it is not atac.")
@click.option("--rna-mod", metavar="NAME", help="Modality of the genes, if it is not rna.")
@click.option("--gene-symbols", metavar="COLUMN", help="Column of var with symbols, if genes go by IDs.")
@options.analysis
def multiome(counts: Path, rna_counts: Path | None, out: Path, overwrite: bool, **chosen: Any) -> None:
    """Run both models, and link TF activity to expression.

    COUNTS holds both modalities: an h5mu, or 10x multiome output. For two files, give the peaks first and the
    genes as RNA_COUNTS.
    """
    Options(**chosen).check_genome()
    with started(out, overwrite=overwrite) as run:
        from protrait.cli.pipelines.analyses import analyse_multiome

        analyse_multiome(run, counts, rna_counts, Options(**chosen))


@cli.command()
@click.argument("results", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("variants", type=EXISTING_FILE)
@options.output
@click.option(
    "--genome",
    type=EXISTING_FILE,
    metavar="FASTA",
    help="The variants' build. By default, that of the peaks.",
)
@click.option("--groupby", metavar="COLUMN", help="Column of obs. By default, the groups of that analysis.")
@click.option("--strict/--no-strict", default=True, help="Stop if many REF alleles disagree with the genome.")
@options.seed
def variants(results: Path, variants: Path, out: Path, overwrite: bool, **chosen: Any) -> None:
    """Score variants in each group of cells.

    RESULTS is the folder that the command atac, multiome or demo wrote. VARIANTS is a VCF, or a table with
    the columns chrom, pos, ref and alt.
    """
    with started(out, overwrite=overwrite) as run:
        from protrait.cli.pipelines.variants import score_variants

        score_variants(run, results, variants, Options(**chosen))


@cli.command()
@click.option("--out", default="demo", metavar="DIR", callback=options.folder, help="Folder for the results.")
@options.overwrite
@options.seed
def demo(out: Path, overwrite: bool, seed: int) -> None:
    """Analyse a simulated multiome, and score it against the truth."""
    with started(out, overwrite=overwrite) as run:
        from protrait.cli.pipelines.demo import run_demo

        run_demo(run, seed)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake gets one line, where click would add the usage."""
    try:
        return cli.main(arguments, prog_name="protrait", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        click.echo(f"Error: {' '.join(error.format_message().split())}", err=True)
        return error.exit_code
    except click.Abort:
        return 130
