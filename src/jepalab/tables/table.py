"""Columns as a source has them, before any is chosen or filled."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import polars as pl
from numpy.typing import NDArray

from jepalab.errors import InputError
from jepalab.tables import units

Columns = Sequence[str | int] | str | int | None

MAX_CELLS = 200_000_000
_LISTED = 8  # names in a line


@dataclass
class Table:
    name: str
    columns: dict[str, NDArray[Any]]  # floats with NaN, or datetime64[us] with NaT
    named: bool = True  # whether the source gave the columns' names
    rate: float | None = None  # samples a second, of a recording
    texts: dict[str, str] = field(default_factory=dict)  # the other columns, with a cell of each
    in_utc: bool = False  # the timestamps had a time zone
    notes: list[str] = field(default_factory=list)
    words: dict[str, pl.Series] = field(default_factory=dict)  # the cells of columns of text
    units: dict[str, str] = field(default_factory=dict)  # of columns whose cells have one
    clock: str | None = None  # the column that the user named as the time
    # Of a file of several series, or of a piece of a stream whose columns may be empty:
    rows: int = 0
    # Of one series in a table of several:
    series: str | None = None
    file_rows: NDArray[Any] | None = None
    varying: set[str] = field(default_factory=set)  # the columns that vary within any series

    @property
    def height(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def file(self) -> str:
        return self.name.removesuffix("" if self.series is None else f", series {self.series}")

    def part(self, series: str, rows: NDArray[Any]) -> Table:
        return replace(
            self,
            name=f"{self.name}, series {series}",
            columns={name: x[rows] for name, x in self.columns.items()},
            words={name: x.gather(rows) for name, x in self.words.items()},
            notes=self.notes.copy(),
            units=self.units.copy(),
            series=series,
            file_rows=rows,
        )

    def goes_by_name(self, others: Sequence[str]) -> bool:
        """Whether its columns are matched to these by name. If not, there is only their order."""
        return self.named and not all(name.isdecimal() for name in others)

    def convert(self, wanted: Mapping[str, str]) -> None:
        """To these units, such as a model's, the columns that have one."""
        others = {name.casefold(): unit for name, unit in wanted.items()}
        for name, unit in self.units.items():
            if (other := others.get(name.casefold(), unit)) != unit:
                if (factor := units.ratio(unit, other)) is None and other:
                    raise InputError(f"{self.name} has {name} in {unit}, where {other} is expected")
                self.columns[name], self.units[name] = self.columns[name] * (factor or 1), other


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


def as_sequence(columns: Columns) -> Sequence[str | int]:
    return [columns] if isinstance(columns, str | int) else () if columns is None else columns


def listed(names: Sequence[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + f" and {more} more" * (more > 0)


@lru_cache(4096)
def name_words(name: str) -> str:
    """`StoreID` and `store_id` are both "store id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def find_column(table: Table, wanted: str | int, is_text: bool = False) -> str:
    names = list(dict.fromkeys([*table.columns, *table.texts, *table.words]))
    alike = [name for name in names if name.casefold() == str(wanted).strip().casefold()]
    if wanted not in names and len(alike) != 1:
        raise InputError(f"{table.name} has no column {str(wanted)!r}; it has {listed(names)}")
    name = str(wanted) if wanted in names else alike[0]
    if name not in (table.words if is_text else table.columns):
        example = table.texts.get(name, "names")
        raise InputError(f"{table.name}: {name} holds no numbers, but {example[:40]!r}")
    return name
