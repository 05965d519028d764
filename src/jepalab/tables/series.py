"""A signal: evenly spaced channels, with what had to be filled in."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.tables import cells, sources, stacks, timeline
from jepalab.tables.roles import MIN_ROWS, assign
from jepalab.tables.table import Columns, Table
from jepalab.tables.timeline import Timeline

Mask = NDArray[np.bool_]

JOINT = 32  # filled samples between two files joined as one, so that no window spans both

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Channel:
    name: str
    values: Floats  # [samples], all finite
    filled: Mask  # [samples], where the value was interpolated

    def __getitem__(self, part: slice) -> Channel:
        return Channel(self.name, self.values[part], self.filled[part])

    @property
    def measured(self) -> Floats:
        """The values, with NaN where they were filled in."""
        return np.where(self.filled, np.nan, self.values)

    def moments(self) -> tuple[float, float]:
        """The measured values' mean and deviation; for a constant, a trace of its size."""
        is_mixed = self.filled.any() and not self.filled.all()
        known = self.values[~self.filled] if is_mixed else self.values
        mean = float(known.mean(dtype=float))
        largest = max(float(known.max()) - mean, mean - float(known.min()))
        if known.min() == known.max():
            return mean, 1e-6 * abs(mean) or 1e-6
        scaled = (known - mean) / largest  # or its squares might overflow
        return mean, largest * float(scaled.std(dtype=float))


@dataclass(frozen=True)
class Series:
    name: str
    channels: list[Channel]
    timeline: Timeline
    labels: Mask | None
    summary: str  # one line: what was used, left out and filled in
    source: dict[str, str]  # the `file`, and which `series` in it if it has several
    renamed: dict[str, str]  # columns taken for those of a model
    units: dict[str, str]  # of the channels whose cells have one

    def __len__(self) -> int:
        return self.timeline.size

    def describe(self) -> dict[str, Any]:
        """What every result says of its input. `missing` has the longest filled stretches."""
        gaps = [(b - a, a, one.name) for one in self.channels for a, b in _longest(one.filled)]
        return self.source | {
            "columns": [one.name for one in self.channels],
            "samples": len(self),
            "filled_values": sum(int(one.filled.sum()) for one in self.channels),
            "missing": [
                self.timeline.stretch(a, a + size) | {"channel": name, "samples": size}
                for size, a, name in sorted(gaps, key=lambda gap: -gap[0])[:100]
            ],
            "input": self.summary,
        }

    def normal_samples(self, train: Any, leave: int) -> int:
        """How many samples lie before a row number or a date, with at least `leave` after it."""
        count = self._samples_before(str(train).strip())
        if count < MIN_ROWS:
            raise InputError(
                f"`train={train}` is too short: it leaves {max(count, 0)} rows as normal, and at"
                f" least {MIN_ROWS} are needed"
            )
        if count > len(self) - leave:
            rows = self.timeline.source_rows
            raise InputError(
                f"`train={train}` leaves nothing to look at: {self.name} has {rows:,} rows"
            )
        return count

    def _samples_before(self, text: str) -> int:
        line = self.timeline
        if re.fullmatch(r"-?\d+", text):
            if line.rows is None or int(text) <= 0:
                return int(text)
            if int(text) >= line.source_rows:
                return len(self) + int(text) - line.source_rows
            early = np.flatnonzero((line.rows >= 0) & (line.rows < int(text)))
            if line.rows[0] >= int(text):
                raise InputError(f"`train={text}`: {self.name} is not in time order; give a date")
            return int(early[-1]) + 1
        orders = cells.date_orders(text)
        readings = {order: cells.stamps(pl.Series([text]), order) for order in orders}
        valid = {x[0] for x in readings.values() if not np.isnat(x[0])}
        if len(valid) != 1:
            raise InputError(
                f"`train=` takes a number of rows or a date like 2024-03-31, not {text!r}"
            )
        if line.times is None or not line.is_dated:
            raise InputError(f"`train={text}`: {self.name} has no dates; give a number of rows")
        return int(np.argmax(np.append(line.times >= valid.pop(), True)))


def runs_of(mask: Mask) -> NDArray[np.intp]:
    """The start and stop of each run of True: [runs, 2]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def count_between(mask: Mask, starts: NDArray[Any], stops: NDArray[Any]) -> NDArray[np.intp]:
    places = np.flatnonzero(mask)
    return np.searchsorted(places, stops) - np.searchsorted(places, starts)


def _longest(mask: Mask) -> list[list[int]]:
    found = runs_of(mask)
    return list(found[np.argsort(found[:, 0] - found[:, 1], kind="stable")[:100]].tolist())


def load(source: sources.Source, columns: Columns = (), *, dates: str | None = None) -> Series:
    """A source as one series."""
    return of_table(whole(source, dates), columns)


def whole(source: sources.Source, dates: str | None, time: str | int | None = None) -> Table:
    table = sources.read(source, dates, (), time)
    stacks.refuse_turns(table)
    return table


def of_table(
    table: Table,
    columns: Columns = (),
    labels: str | int | None = None,
    like: Sequence[str] = (),
    fewest: int = MIN_ROWS,
) -> Series:
    """Choose the channels unless `columns` names them, and fill what is missing."""
    roles = assign(table, columns, labels, like, fewest)
    signals = [table.columns[name] for name in roles.channels]
    line = timeline_of(table, roles.times, signals)
    del signals  # so that each column can go as soon as it is a channel
    marks = None
    if roles.label is not None:
        marks = filled("", line.spread(1.0 * (table.columns[roles.label] > 0))).values == 1
    channels, empty, zeros = [], 0, list[str]()
    lost = 0 if line.rows is None else int((line.rows < 0).sum())
    for old, new in roles.channels.items():
        empty += int(np.isnan(column := table.columns.pop(old)).sum())
        values = line.spread(column)
        if line.is_till and timeline.are_sales(column):
            values, zeros = np.nan_to_num(values), [*zeros, new]
        channels.append(filled(new, values))
    if zeros:
        table.notes.append(f"{lost:,} days without a row count as 0 in {', '.join(zeros)}")
    lost *= len(zeros) < len(channels)
    added = [f"{empty:,} empty cells"] * bool(empty) + [f"{lost:,} rows in time gaps"] * bool(lost)
    notes = [
        *roles.notes,
        *table.notes,
        *line.notes,
        f"filled in {' and '.join(added) or 'nothing'}",
    ]
    source = {"file": table.file} | ({} if table.series is None else {"series": table.series})
    units = {new: table.units[old] for old, new in roles.channels.items() if old in table.units}
    series = Series(
        table.name, channels, line, marks, "; ".join(notes), source, roles.renamed, units
    )
    if table.series is None:
        log.info("%s: %s", series.name, series.summary)
    return series


def timeline_of(table: Table, times: NDArray[Any] | None, signals: list[Floats]) -> Timeline:
    if times is None:
        line = Timeline(len(signals[0]), len(signals[0]), step=table.rate and 1 / table.rate)
    else:
        line = timeline.regular(times, signals, table.in_utc)
    return replace(line, file_rows=table.file_rows)


def filled(name: str, values: Floats) -> Channel:
    holes = np.isnan(values)
    if holes.any():
        # Only the measured neighbours of holes matter to a straight line.
        edges = np.unique(runs_of(holes) - np.array([1, 0]))
        edges = edges[(edges >= 0) & (edges < len(values))]
        values = values.copy()
        values[holes] = np.interp(np.flatnonzero(holes), edges, values[edges])
    return Channel(name, values, holes)
