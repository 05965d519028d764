"""Ways of printing that the commands share."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from jepalab.words import cell, tabulate


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_keys(result: Mapping[str, Any]) -> None:
    """`key: value` lines, for grep. Tables and what does not apply are left out."""
    for key, value in result.items():
        if isinstance(value, int | float | str):
            print(f"{key}: {cell(value)}")


def print_table(title: str, rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> None:
    lines = tabulate(rows, columns)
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
