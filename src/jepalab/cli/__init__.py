"""The `jepalab` command: parse, call the library, print."""

import gc
import logging
import sys
from typing import Annotated

import typer

from jepalab import __version__
from jepalab.cli import code, meter, signal
from jepalab.cli.output import printable
from jepalab.errors import InputError

app = typer.Typer(
    help="A lab for joint-embedding predictive architectures.",
    epilog="Example: jepalab code train --seconds 5",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(code.app, name="code")
app.add_typer(signal.app, name="signal")
app.add_typer(meter.app, name="meter")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"jepalab {__version__}")
        raise typer.Exit


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def run() -> None:
    """The program's entry point."""
    # Importing and tracing make many objects and little garbage: collecting seldom, and not at
    # exit, saves about half a second a command.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("jepalab")
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="jepalab")
    except (InputError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            log.error("error: %s: %s", error.filename, error.strerror)
        else:
            log.error("error: %s", error)
        sys.exit(2)
