"""Options and ways of printing that the commands share."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from jepalab.words import cell

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Use a running Ray cluster: HOST:PORT or auto."),
]
Keep = Annotated[
    Path | None, typer.Option("--out", metavar="RUN", help="Store the result, for `report`.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the run at --out.")]
Seed = Annotated[int, typer.Option(help="Seed of everything random.")]


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_keys(result: Mapping[str, Any]) -> None:
    """`key: value` lines, for grep. Tables and what does not apply are left out."""
    for key, value in result.items():
        if isinstance(value, int | float | str):
            print(f"{key}: {cell(value)}")


def print_table(title: str, rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> None:
    """`columns` maps keys to headings; a column that is empty throughout is left out."""
    keys = [key for key in columns if any(row.get(key) is not None for row in rows)]
    lines = [[columns[key] for key in keys], *([cell(row.get(k)) for k in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(title)
    for line in lines:
        print("  " + "  ".join(map(str.ljust, line, widths)).rstrip())
    print()


def quiet() -> redirect_stdout[Any]:
    """Send what a recipe or Ray prints to standard error, so that the result stands alone."""
    return redirect_stdout(sys.stderr)


@contextmanager
def progress_bar(first: str) -> Iterator[Callable[[float, str], None]]:
    """A bar on standard error, if that is a terminal. It takes a fraction and a text."""
    if not sys.stderr.isatty():
        yield lambda fraction, text: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task(first, total=1)
        yield lambda fraction, text: bar.update(task, completed=fraction, description=text)
