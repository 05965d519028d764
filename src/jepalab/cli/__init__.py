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
from jepalab.cli import code, data, episodes, meter, research, signal
from jepalab.cli.command import Steps, command, group
from jepalab.cli.output import FLAGS, in_flags, print_exhibit, print_keys
from jepalab.errors import InputError, check_platform
from jepalab.machine import limit_libraries
from jepalab.words import Exhibit, printable

app = group(
    "A lab for joint-embedding predictive architectures.",
    "train photos --seconds 30",
    add_completion=False,
    rich_markup_mode=None,
)
app.add_typer(data.app)
app.add_typer(episodes.app)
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


@command(app, "report runs/first runs/second --out both.html", "force backend trust")
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN_OR_DIR", help="Runs, folders of runs, or workspaces."),
    ],
    out: Annotated[Path, typer.Option(metavar="F.html", help="The page.")] = Path("report.html"),
    **shared: Any,
) -> Steps:
    """Write one self-contained HTML page that works offline."""
    yield (result := jepalab.report(*folders, out=out, **shared))
    print_keys(result)


@command(app, "doctor")
def doctor() -> Steps:
    """Show the backends, devices and threads found, and how to install what is missing."""
    yield (found := jepalab.doctor())
    columns = {key: key for key in ("name", "found", "version", "detail")}
    print_exhibit(Exhibit("Parts", found["parts"], columns))
    for part in found["parts"]:
        if part.get("fix"):
            print(printable(f"For {part['name']}: {part['fix']}"))
    print()
    print_keys(found)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(in_flags(record.getMessage())), file=sys.stderr)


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


def _note_options(parser: Any, arguments: list[str]) -> None:
    for word in arguments[:2]:
        parser = getattr(parser, "commands", {}).get(word, parser)
    options = {name: one for one in parser.params for name in one.opts if name[:2] == "--"}
    FLAGS.clear()
    FLAGS.update({one.name: name for name, one in options.items()})
    # In `--out --force`, the parser would take `--force` for a folder's name.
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
        program = typer.main.get_command(app)
        arguments = data.with_all_examples(sys.argv[1:] if arguments is None else arguments)
        _note_options(program, arguments)
        program(arguments, prog_name="jepalab")
    except (InputError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.filename:
            log.error("error: %s: %s", error.filename, error.strerror)
        else:
            log.error("error: %s", error)
        sys.exit(2)
