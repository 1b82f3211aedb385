"""One run of a command: its drafts, its report and its record."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

import click

from protrait.cli.console import collected_warnings, stopping_on_signals
from protrait.cli.pipelines.folder import FIGURES, REPORT, ResultFolder

if TYPE_CHECKING:
    from protrait.cli.report.page import Report

_INPUTS = ("counts", "rna_counts", "results", "variants", "genome", "motifs", "checkpoint_dir")
_PACKAGES = ("protrait", "scvi-tools", "torch", "lightning", "scanpy", "anndata", "mudata", "numpy", "pandas")


@dataclass(frozen=True)
class Run:
    """Where an analysis writes. `record` ends up in the results, for later commands to read."""

    draft: Path
    report: "Report"
    record: dict[str, Any]


@contextmanager
def started(out: Path, *, overwrite: bool) -> Iterator[Run]:
    """Check the folder and yield a run of the current command, which is published if the block ends well."""
    context, start = click.get_current_context(), time.monotonic()
    name = str(context.command.name)
    settings = {str(option.name): context.params[str(option.name)] for option in context.command.params}
    inputs = [Path(value) for key, value in settings.items() if value and key in _INPUTS]
    folder = ResultFolder(out, name, overwrite=overwrite, inputs=inputs)
    versions = {"python": python_version()} | {package: version(package) for package in _PACKAGES}
    record = {"settings": settings, "versions": versions}
    with (
        stopping_on_signals(),
        collected_warnings(context.command) as warnings,
        folder.drafting(record) as draft,
    ):
        from protrait.cli.report.page import Report

        report = Report(f"protrait {name}", draft / FIGURES)
        yield Run(draft, report, record)
        report.write(draft / REPORT, warnings, record)
    click.echo(f"Done in {time.monotonic() - start:,.0f} s. Open {out / REPORT}")
