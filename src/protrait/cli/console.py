"""What the user sees in the terminal: errors and warnings as single lines, in the command's own terms."""

import logging
import re
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import click

# What the library raises for bad input. Anything else is a bug, and keeps its traceback.
_MISTAKES = (ValueError, KeyError, OSError, MemoryError, ImportError)
_KEYWORD = re.compile(r"`(\w+)=([^`]*)`")
_PHRASES = {
    r"Call `adata\.\w+_names_make_unique\(\)`": "Pass --make-unique",
    r"set up with `use_sequence=False`": "pass --no-sequence",
    r"set up with `allow": "pass `allow",
    r" \(`layer=None`\)": "",
    r", or for DGAN declare missing entries with `mask_layer=`": "",
    r"`model\.evaluate\(\)`": "the held-out scores in the report",
}


def in_shell_terms(message: str, command: click.Command) -> str:
    """Return a message of the library on one line, with keyword arguments spelt as the command's flags."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}

    def as_flag(match: re.Match) -> str:
        name, value = match.groups()
        alike = [option for key, option in options.items() if key == name or str(key).endswith(f"_{name}")]
        if not alike:
            return match[0]
        if alike[0].is_flag:
            return alike[0].opts[0] if value == "True" else next(iter(alike[0].secondary_opts), match[0])
        return f"{' or '.join(option.opts[0] for option in alike)} {value}".strip()

    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return " ".join(_KEYWORD.sub(as_flag, message).split())


@contextmanager
def explained(command: click.Command) -> Iterator[None]:
    """Turn the library's errors about input into errors of the command."""
    try:
        yield
    except _MISTAKES as error:
        # A KeyError would put its message in quotes.
        message = error.args[0] if isinstance(error, KeyError) and error.args else error
        raise click.ClickException(in_shell_terms(str(message) or type(error).__name__, command)) from error


@contextmanager
def collected_warnings(command: click.Command) -> Iterator[list[str]]:
    """Show each warning once, and yield the list that gathers them for the report."""
    gathered: list[str] = []

    def show(message: object, *_details: Any, **_more: Any) -> None:
        if (line := in_shell_terms(str(message), command)) not in gathered:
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
