"""What the user sees in the terminal: errors and warnings as single lines, in the command's own terms."""

import logging
import re
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from types import FrameType
from typing import Any

import click

# What the library raises for bad input. Anything else is a bug, and keeps its traceback.
_MISTAKES = (ValueError, KeyError, OSError, MemoryError, ImportError)
# How every message of the package names an argument.
_KEYWORD = re.compile(r"`(\w+)=([^`]*)`")


def _with_flags(message: str, command: click.Command) -> str:
    """Return a message on one line, followed by the command's flags for the arguments that it names."""
    flags = []
    for (name, value), option in product(_KEYWORD.findall(message), command.params):
        if isinstance(option, click.Option) and f"_{option.name}".endswith(f"_{name}"):
            if option.is_flag:
                flags += option.opts if value == "True" else option.secondary_opts
            else:
                flags.append(
                    f"no {option.opts[0]}" if value == "None" else f"{option.opts[0]} {value}".strip()
                )
    hint = f" (On the command line: {', '.join(dict.fromkeys(flags))}.)" if flags else ""
    return " ".join(message.split()) + hint


@contextmanager
def explained(command: click.Command) -> Iterator[None]:
    """Turn the library's errors about input into errors of the command."""
    try:
        yield
    except _MISTAKES as error:
        # A KeyError would put its message in quotes.
        message = error.args[0] if isinstance(error, KeyError) and error.args else error
        raise click.ClickException(_with_flags(str(message) or type(error).__name__, command)) from error


@contextmanager
def collected_warnings(command: click.Command) -> Iterator[list[str]]:
    """Show each warning once, and yield the list that gathers them for the report."""
    gathered: list[str] = []

    def show(message: object, *_details: Any, **_more: Any) -> None:
        if (line := _with_flags(str(message), command)) not in gathered:
            gathered.append(line)
            click.echo(f"Warning: {line}", err=True)

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                show(record.getMessage())
            else:
                click.echo(record.getMessage(), err=True)

    logger = logging.getLogger("protrait")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [Lines()], False
    try:
        with warnings.catch_warnings():
            # These speak to the programmers of our dependencies, and no option here could answer them.
            for category in DeprecationWarning, PendingDeprecationWarning, FutureWarning:
                warnings.simplefilter("ignore", category)
            warnings.showwarning = show
            yield gathered
    finally:
        logger.handlers, logger.propagate = before


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Make Ctrl-C and SIGTERM unwind the run. `train` would take Ctrl-C as a sign to go on, half-trained."""

    def stop(number: int, _frame: FrameType | None) -> None:
        click.echo("\nStopped.", err=True)
        raise SystemExit(128 + number)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
