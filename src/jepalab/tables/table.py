"""Columns as a source has them, before any is chosen or filled."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.errors import InputError
from jepalab.tables import cells

MAX_CELLS = 200_000_000
_SAMPLE = 500  # cells that tell what a column holds


@dataclass
class Table:
    name: str
    columns: dict[str, NDArray[Any]]  # floats with NaN, or datetime64[us] with NaT
    named: bool = True  # whether the source gave the columns' names
    rate: float | None = None  # samples a second, of a recording
    texts: dict[str, str] = field(default_factory=dict)  # the other columns, with a cell of each
    cycling: list[str] = field(default_factory=list)  # those whose few words alternate by row
    in_utc: bool = False  # the timestamps had a time zone
    notes: list[str] = field(default_factory=list)
    words: dict[str, NDArray[np.str_]] = field(default_factory=dict)  # columns asked for as text
    rows: int = 0  # of a piece of a stream, in which every column may be empty


def check_size(name: str, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{name}: over the limit of {MAX_CELLS:,} values; cut it or thin it")


def unique_names(names: Iterable[Any]) -> list[str]:
    found: dict[str, None] = {}
    for index, name in enumerate(" ".join(str(name).split()) for name in names):
        unique = name or f"Unnamed: {index}"
        while unique in found:
            unique += f" ({index})"
        found[unique] = None
    return list(found)


def is_among(name: str, wanted: Iterable[str]) -> bool:
    return name.casefold() in (" ".join(x.split()).casefold() for x in wanted)


class WordColumn:
    """Takes a column as it is spelled, such as the labels."""

    def __init__(self) -> None:
        self._parts: list[pl.Series] = []
        self.rows = 0

    def add(self, batch: pl.Series) -> None:
        self._parts.append(batch.cast(pl.String).str.strip_chars().fill_null(""))
        self.rows += len(batch)

    def finish(self, name: str, table: Table) -> None:
        table.words[name] = pl.concat(self._parts).to_numpy().astype(str)


class TextColumn:
    """Takes a column of text in batches, so that only its values stay in memory."""

    def __init__(self, where: str, decimal_comma: bool, dates: str | None) -> None:
        self._where, self._decimal_comma, self._dates = where, decimal_comma, dates
        self._parts: dict[str, list[NDArray[Any]]] = {}  # by reading: "number", or a date order
        self.rows, self.example, self.in_utc = 0, "", False
        self._cycles = False
        self.words = 0  # cells that are neither blank nor values

    def add(self, batch: pl.Series) -> None:
        if not self._add_plain(batch):
            self._add_spelled(batch.str.strip_chars())
        self.rows += len(batch)

    def _add_plain(self, batch: pl.Series) -> bool:
        """The usual case, and much the quickest: nothing but numbers as programs write them."""
        if self._decimal_comma or (self.example and "number" not in self._parts):
            return False
        values = batch.cast(pl.Float64, strict=False)
        if values.null_count() > batch.null_count() or np.isnan(x := values.to_numpy()).all():
            return False
        if not self.example:
            self.example = batch[int(np.argmin(np.isnan(x)))]
            self._parts = {"number": [np.full(self.rows, np.nan)]}
        self._parts["number"].append(x)
        return True

    def _add_spelled(self, batch: pl.Series) -> None:
        if not self.example:
            self._choose_readings(batch)
        for reading, parts in self._parts.items():
            if reading != "number":
                parts.append(cells.stamps(batch, reading))
                continue
            values = cells.numbers(batch, self._decimal_comma)
            failed = batch.filter(values.is_null()).drop_nulls()
            self.words += int((~failed.str.to_lowercase().is_in(list(cells.BLANKS))).sum())
            parts.append(values.to_numpy())

    def _choose_readings(self, batch: pl.Series) -> None:
        given = batch.filter(~batch.str.to_lowercase().is_in(list(cells.BLANKS))).drop_nulls()
        if not len(given):
            return
        sample = given.gather_every(1 + len(given) // _SAMPLE).to_list()
        dated = [cell for cell in sample if cells.stamp_format(cell)]
        self.example = (dated or sample)[0]
        if 2 * len(dated) > len(sample):
            orders = [self._dates] if self._dates else cells.date_orders(dated[0])
            self._parts = {o: [np.full(self.rows, np.datetime64("NaT", "us"))] for o in orders}
            self.in_utc = (cells.stamp_format(dated[0]) or "").endswith(("%#z", "UTC", "GMT"))
        elif 2 * sum(map(cells.is_number, sample)) > len(sample):
            self._parts = {"number": [np.full(self.rows, np.nan)]}
        else:
            first = given.head(_SAMPLE).to_numpy()
            self._cycles = (first[1:] != first[:-1]).sum() > 0.7 * len(first) > 2 * len(set(first))

    def finish(self, name: str, table: Table) -> None:
        readings = {key: np.concatenate(self._parts.pop(key)) for key in list(self._parts)}
        if readings:
            table.columns[name] = cells.likeliest(readings, f"{self._where}: {self.example!r}")
            table.in_utc |= self.in_utc
        else:
            table.texts[name] = self.example
            table.cycling += [name] * bool(self._cycles)
        if self.words:
            table.notes.append(f"{self.words:,} cells of {name} are not numbers")
