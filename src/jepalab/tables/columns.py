"""Readers that take a column of text in batches, and add it to a table."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.tables import cells, units
from jepalab.tables.table import Table

_SAMPLE = 500  # cells that tell what a column holds


class WordColumn:
    """Takes a column as it is spelled, such as the labels."""

    def __init__(self) -> None:
        self._parts: list[pl.Series] = []
        self.rows = 0

    def add(self, batch: pl.Series) -> None:
        self._parts.append(batch.cast(pl.String).str.strip_chars().fill_null(""))
        self.rows += len(batch)

    def finish(self, name: str, table: Table) -> None:
        table.words[name] = pl.concat(self._parts)


class TextColumn:
    """Takes a column of text in batches, and keeps numbers and dates as their values."""

    def __init__(self, where: str, decimal_comma: bool, dates: str | None) -> None:
        self._where, self._decimal_comma, self._dates = where, decimal_comma, dates
        self._parts: dict[str, list[NDArray[Any]]] = {}  # by reading: "number", or a date order
        self.rows, self.example, self.in_utc = 0, "", False
        self._text: list[pl.Series] = []  # of a column that is neither numbers nor dates
        self._unit: str | None = None  # None while there are only zeros, which need none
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
        if self._unit is None and (np.abs(x) > 0).any():
            self._unit = ""
        self._parts["number"].append(x)
        return True

    def _add_spelled(self, batch: pl.Series) -> None:
        if not self.example:
            self._choose_readings(batch)
        if self._text:
            self._text.append(batch)
        for reading, parts in self._parts.items():
            if reading != "number":
                parts.append(cells.stamps(batch, reading))
                continue
            values = self._numbers(batch)
            failed = batch.filter(values.is_null()).drop_nulls()
            self.words += int((~failed.str.to_lowercase().is_in(list(cells.BLANKS))).sum())
            parts.append(values.to_numpy())

    def _numbers(self, batch: pl.Series) -> pl.Series:
        """In the column's unit. A cell in a unit that cannot be brought to that is no number."""
        values = cells.numbers(batch, self._decimal_comma)
        if values.null_count() == batch.null_count() and self._unit is not None:
            return values
        amounts, spelled = cells.quantities(batch, self._decimal_comma)
        amounts, spelled = values.fill_null(amounts), spelled.set(values.is_not_null(), "")
        if self._unit is None and len(telling := spelled.filter(amounts != 0)):
            self._unit = units.usual(telling.gather_every(1 + len(telling) // _SAMPLE)) or ""
        factors = {x: units.ratio(x, self._unit or "") for x in spelled.drop_nulls().unique()}
        scale = spelled.replace_strict(factors | {"": 1.0}, default=None, return_dtype=pl.Float64)
        return (amounts * scale).set(amounts == 0, 0)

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
        elif 2 * len(spelled := cells.units_of(sample)) > len(sample) and (
            units.usual(spelled) is not None
        ):
            self._parts = {"number": [np.full(self.rows, np.nan)]}
        else:
            self._text = [pl.repeat(None, self.rows, dtype=pl.String, eager=True)]

    def finish(self, name: str, table: Table) -> None:
        readings = {key: np.concatenate(self._parts.pop(key)) for key in list(self._parts)}
        if readings:
            table.columns[name] = cells.likeliest(readings, f"{self._where}: {self.example!r}")
            table.in_utc |= self.in_utc
            table.units |= {name: self._unit} if self._unit else {}
        else:
            table.texts[name] = self.example
            table.words |= {name: pl.concat(self._text)} if self._text else {}
        if self.words:
            table.notes.append(f"{self.words:,} cells of {name} are not numbers")
