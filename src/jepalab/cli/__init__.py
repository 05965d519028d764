"""The `jepalab` command: parse, call the library, print."""

import gc
import io
import logging
import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

import jepalab
from jepalab import __version__
from jepalab.cli import code, meter, research, signal
from jepalab.cli.options import Backend, Force, Json, Trust
from jepalab.cli.output import print_json, print_keys, print_table, quiet
from jepalab.errors import InputError, check_platform
from jepalab.machine import limit_libraries
from jepalab.words import printable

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
app.add_typer(research.app, name="research")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"jepalab {__version__}")
        raise typer.Exit


@app.command(epilog="Example: jepalab report runs/first runs/second --out both.html")
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN_OR_DIR", help="Runs, folders of runs, or workspaces."),
    ],
    out: Annotated[Path, typer.Option(metavar="F.html", help="The page.")] = Path("report.html"),
    force: Force = False,
    backend: Backend = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page that works offline."""
    with quiet():
        result = jepalab.report(*folders, out=out, force=force, backend=backend, trust=trust)
    print_json(result) if as_json else print_keys(result)


@app.command(epilog="Example: jepalab doctor")
def doctor(as_json: Json = False) -> None:
    """Show the backends, devices and threads found, and how to install what is missing."""
    found = jepalab.doctor()
    if as_json:
        return print_json(found)
    print_table(
        "Parts", found["parts"], {key: key for key in ("name", "found", "version", "detail")}
    )
    for part in found["parts"]:
        if part.get("fix"):
            print(printable(f"For {part['name']}: {part['fix']}"))
    print()
    print_keys(found)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def run() -> None:
    """The program's entry point."""
    # Importing and tracing make many objects and little garbage: collecting seldom, and not at
    # exit, saves about half a second a command.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # for a name that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    finally:
        gc.freeze()


def _check_values(command: Any, arguments: list[str]) -> None:
    """In `--out --force`, the parser would take `--force` for a folder's name."""
    for word in arguments[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    options = {name: one for one in command.params for name in one.opts if name[:2] == "--"}
    for word, following in pairwise(arguments):
        if word in options and not options[word].is_flag and following.split("=")[0] in options:
            raise InputError(f"{word} needs a value, and {following} is another option")


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("jepalab")
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    try:
        check_platform()
        limit_libraries()
        command = typer.main.get_command(app)
        _check_values(command, sys.argv[1:] if arguments is None else arguments)
        command(arguments, prog_name="jepalab")
    except (InputError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            log.error("error: %s: %s", error.filename, error.strerror)
        else:
            log.error("error: %s", error)
        sys.exit(2)
