"""Delimited text as it arrives, from standard input or a file that grows and may be rotated."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

import polars as pl

from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.tables import cells, delimited, unpacking
from jepalab.tables.columns import TextColumn
from jepalab.tables.delimited import Layout
from jepalab.tables.table import Table, unique_names

_BLOCK, _MARK = 2**20, 64  # bytes
_PAUSE = 0.1  # seconds between looks at a file that has not grown

log = logging.getLogger(__name__)


def tables(file: AnyPath, follow: bool, dates: str | None) -> Iterator[Table]:
    """Each has the whole lines that have come since the last."""
    name = "standard input" if str(file) == "-" else str(file)
    parser, rest = _Parser(name, dates), b""
    for data in _blocks(sys.stdin.buffer) if str(file) == "-" else _of_file(Path(file), follow):
        # An empty block ends a file, and with it any line that was not whole.
        *lines, rest = (rest + (data or b"\n")).replace(b"\r", b"\n").split(b"\n")
        if len(rest) > _BLOCK or b"\0" in data:
            raise InputError(f"{name}: not lines of text in UTF-8 or Windows-1252")
        encoding = unpacking.encoding_of(b"\n".join(lines))
        decoded = [x.decode(encoding, "replace").lstrip("\ufeff") for x in lines if x.strip()]
        yield from parser.parse(decoded, is_last=not data)


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    while data := file.read1(_BLOCK):  # type: ignore[attr-defined]
        yield data
    yield b""


def _of_file(path: Path, follow: bool) -> Iterator[bytes]:
    while True:
        with path.open("rb") as file:
            if not (follow and path.is_file()):
                yield from _blocks(file)
                return
            yield from _until_replaced(path, file.fileno())
        yield b""


def _until_replaced(path: Path, descriptor: int) -> Iterator[bytes]:
    """It ends once the file is emptied, or another has begun under its name."""
    place, mark = 0, b""
    while os.pread(descriptor, len(mark), place - len(mark)) == mark:
        try:  # before the read, since the writer may go on with the old file until then
            now = path.stat()
            is_replaced = now.st_size > 0 and not os.path.samestat(now, os.fstat(descriptor))
        except FileNotFoundError:
            is_replaced = False
        if data := os.pread(descriptor, _BLOCK, place):
            place, mark = place + len(data), (mark + data)[-_MARK:]
            if data := data.lstrip(b"\0"):  # a writer that goes on in an emptied file leaves these
                yield data
        elif is_replaced:
            return
        else:
            time.sleep(_PAUSE)


class _Parser:
    def __init__(self, name: str, dates: str | None) -> None:
        self._name, self._dates = name, dates
        self._head: list[str] | None = []  # of a file whose layout is not yet known
        self._layout = Layout("", 0, 0, None, False)

    def parse(self, lines: list[str], is_last: bool) -> Iterator[Table]:
        if self._head is not None:
            lines = self._after_head(lines, is_last)
        layout, rows = self._layout, []
        for line in lines:
            row = delimited.split(line, layout.separator)
            if len(row) > layout.width:
                log.warning("%s: a line has too many cells, and is not judged", self._name)
                rows.append([""])
            elif any(row) and row != layout.header and not line.startswith("# "):
                rows.append(row)
        if rows:
            yield self._table(rows)
        self._head = [] if is_last else self._head

    def _after_head(self, lines: list[str], is_last: bool) -> list[str]:
        """The rows among the lines so far, once there are any."""
        self._head = lines = [*(self._head or ()), *lines]
        try:
            found = delimited.find_layout(self._name, lines[: delimited.HEAD_LINES])
        except InputError:
            if len(lines) > delimited.HEAD_LINES or (is_last and len(lines) > 1):
                raise
            return []
        if not found.header and found.width == self._layout.width:  # a rotated file goes on
            found = replace(found, header=self._layout.header)
        self._layout, self._head = found, None
        return lines[found.skipped :]

    def _table(self, rows: list[list[str]]) -> Table:
        layout = self._layout
        if not layout.decimal_comma and layout.separator != ",":  # the first rows may not show it
            some = [cell for row in rows[:200] for cell in row]
            comma = cells.has_decimal_comma(some, layout.separator, self._name)
            self._layout = layout = replace(layout, decimal_comma=comma)
        table = Table(self._name, {}, named=layout.header is not None)
        names = unique_names(layout.header or range(layout.width))
        for name, *column in zip_longest(names, *rows, fillvalue=""):
            reader = TextColumn(self._name, layout.decimal_comma, self._dates)
            reader.add(pl.Series([cell or None for cell in column], dtype=pl.String))
            reader.finish(name, table)
        table.rows = len(rows)
        return table
