"""Ways of printing that the commands share."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jepalab import IMPORTED_AT
from jepalab.words import Exhibit, cell, printable

FLAGS: dict[str, str] = {}  # of the command that is running, by their names in Python


def print_keys(result: Mapping[str, Any]) -> None:
    """`key: value` lines, for grep, without tables, what does not apply, and what was logged."""
    for key, value in result.items():
        if isinstance(value, int | float | str) and key not in ("file", "input"):
            print(f"{key}: {cell(value)}")


def print_exhibit(exhibit: Exhibit) -> None:
    if exhibit.rows:
        lines = exhibit.cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        print(printable(exhibit.title))
        for line in lines:
            print("  " + "  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
        print()


def timed(result: dict[str, Any]) -> None:
    """Make `total_seconds` include the command's start-up."""
    for one in (result, *result.get("seeds", ())):
        if "total_seconds" in one:
            one["total_seconds"] = time.perf_counter() - IMPORTED_AT


def in_flags(message: str) -> str:
    """The library names an argument as `top=` or `top=3`; here that is --top or --top 3."""

    def flag(match: re.Match[str]) -> str:
        if match[1] not in FLAGS:
            return match[0]
        return FLAGS[match[1]] + (f" {match[2]}" if match[2] not in ("", "True") else "")

    return re.sub(r"`(\w+)=([^`]*)`", flag, message)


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
