"""A table's signal: which columns are channels, and what had to be filled in."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.errors import InputError
from jepalab.meters import Floats
from jepalab.signal import cells, sources, timeline
from jepalab.signal.table import Table
from jepalab.signal.timeline import Timeline

Mask = NDArray[np.bool_]
Columns = Sequence[str | int] | str | int

MIN_ROWS, MAX_CHANNELS = 64, 256
_TIME = re.compile(r"(t|ts|secs?|seconds|ms|year|epoch|unix|zeit|datum|elapsed)\b|time|date")
_INDEX = re.compile(r"(unnamed.*|index|idx|id|i|n|no|nr|row|sample|step|level 0|index level.*|)")
_LABEL = re.compile(
    r"anomal|label|outlier|change ?point|fault|fail|attack|alarm|class|target|truth"
)
_LISTED = 8  # names in a line

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Channel:
    name: str
    values: Floats  # [samples], all finite
    filled: Mask  # [samples], where the value was interpolated

    def __getitem__(self, part: slice) -> "Channel":
        return Channel(self.name, self.values[part], self.filled[part])

    def moments(self) -> tuple[float, float]:
        """The measured values' mean and deviation; for a constant, a trace of its size."""
        known = (
            self.values[~self.filled]
            if self.filled.any() and not self.filled.all()
            else self.values
        )
        mean = float(known.mean(dtype=float))
        largest = max(float(known.max()) - mean, mean - float(known.min()))
        if known.min() == known.max():
            return mean, 1e-6 * abs(mean) or 1e-6
        return mean, largest * float(
            ((known - mean) / largest).std(dtype=float)
        )  # squares may overflow

    def filled_between(self, starts: NDArray[Any], stops: NDArray[Any]) -> NDArray[np.intp]:
        return count_between(self.filled, starts, stops)


@dataclass(frozen=True)
class Series:
    name: str
    channels: list[Channel]
    timeline: Timeline
    labels: Mask | None
    summary: str  # one line: what was used, left out and filled in

    def __len__(self) -> int:
        return self.timeline.size

    def stretch(self, start: int, stop: int, **marks: int) -> dict[str, Any]:
        """Samples `start:stop` as the source's first and last row, with their times if any."""
        samples = {"start": start, "end": stop - 1, **marks}
        found: dict[str, Any] = {key: self.timeline.row(int(at)) for key, at in samples.items()}
        found["start"], found["end"] = sorted((found["start"], found["end"]))
        if self.timeline.step is not None:
            found |= {f"{key}_time": self.timeline.time(int(at)) for key, at in samples.items()}
        return found

    def describe(self) -> dict[str, Any]:
        """What every result says of its input. `missing` has the longest filled stretches."""
        gaps = [(b - a, a, one.name) for one in self.channels for a, b in _longest(one.filled)]
        return {
            "file": self.name,
            "columns": [one.name for one in self.channels],
            "samples": len(self),
            "filled_values": sum(int(one.filled.sum()) for one in self.channels),
            "missing": [
                self.stretch(a, a + size) | {"channel": name, "samples": size}
                for size, a, name in sorted(gaps, key=lambda gap: -gap[0])[:100]
            ],
            "input": self.summary,
        }

    def normal_samples(self, train: Any, leave: int) -> int:
        """How many samples lie before a row number or a date, with at least `leave` after it."""
        count = self._samples_before("--train", str(train).strip())
        if count < MIN_ROWS:
            raise InputError(
                f"--train {train} is too short: at least {MIN_ROWS} rows must be normal"
            )
        if count > len(self) - leave:
            rows = self.timeline.source_rows
            raise InputError(
                f"--train {train} leaves nothing to look at: {self.name} has {rows:,} rows"
            )
        return count

    def _samples_before(self, option: str, text: str) -> int:
        line = self.timeline
        if re.fullmatch(r"-?\d+", text):
            if line.rows is None or int(text) <= 0:
                return int(text)
            if int(text) >= line.source_rows:
                return len(self) + int(text) - line.source_rows
            early = np.flatnonzero((line.rows >= 0) & (line.rows < int(text)))
            if line.rows[0] >= int(text):
                raise InputError(f"{option} {text}: {self.name} is not in time order; give a date")
            return int(early[-1]) + 1
        orders = cells.date_orders(text)
        readings = {order: cells.stamps(pl.Series([text]), order) for order in orders}
        valid = {x[0] for x in readings.values() if not np.isnat(x[0])}
        if len(valid) != 1:
            raise InputError(
                f"{option} takes a number of rows or a date like 2024-03-31, not {text!r}"
            )
        if line.times is None or not line.is_dated:
            raise InputError(f"{option} {text}: {self.name} has no dates; give a number of rows")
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


def load(
    source: sources.Source,
    columns: Columns = (),
    labels: str | None = None,
    dates: str | None = None,
    like: Sequence[str] = (),
) -> Series:
    """Read a source, choose its channels unless `columns` names them, and fill what is missing.

    `like` names channels seen before, which these must match; they may be constant here.
    """
    table = sources.read(source, dates)
    wanted = [columns] if isinstance(columns, str | int) else columns
    chosen = list(dict.fromkeys(_find(table, name) for name in wanted))
    # Without names on one side there is only the order to go by.
    by_name = table.named and not all(name.isdecimal() for name in like)
    if by_name and not chosen and (len(like) > 1 or set(like) & set(table.columns)):
        chosen = [_find(table, name) for name in like]
    label = None if labels is None else _find(table, labels)
    if label in chosen:
        raise InputError(f"{table.name}: {label} cannot be both the labels and an input")
    rows = len(next(iter(table.columns.values()), ()))
    if table.columns and rows < MIN_ROWS:
        raise InputError(
            f"{table.name} is too short: {rows} rows, and at least {MIN_ROWS} are needed"
        )
    for name, column in table.columns.items():
        if column.dtype.kind == "f" and np.isinf(column).any():
            table.columns[name] = np.where(np.isinf(column), np.nan, column)

    clock, times = _clock(table, {*chosen, label})
    reasons = {
        name: _why_not(table, name, bool(chosen)) for name in table.columns if name not in clock
    }
    reasons |= {label: "labels"} if label else {}
    reasons |= {name: "text" for name, example in table.texts.items() if example}
    if like and chosen:
        reasons |= {name: "" for name in chosen if reasons.get(name) == "constant"}
    usable = [name for name in chosen or reasons if not reasons.get(name, "time")]
    if not usable or (chosen and usable != chosen):
        causes = [
            f"{name} is {reasons.get(name, 'time')}"
            for name in chosen or reasons
            if name not in usable
        ]
        raise InputError(
            f"{table.name} has no signal: {_listed(causes) or 'no column holds numbers'}"
        )
    if len(usable) > MAX_CHANNELS:
        raise InputError(
            f"{table.name} has {len(usable):,} channels and the limit is {MAX_CHANNELS};"
            " choose some with --column"
        )

    if times is None:
        line = Timeline(rows, rows, step=table.rate and 1 / table.rate)
    else:
        line = timeline.regular(times, [table.columns[name] for name in usable], table.in_utc)
    marks = (
        None
        if label is None
        else _filled(label, line.spread(1.0 * (table.columns[label] > 0))).values == 1
    )
    pairs = zip(usable, _matched(table.name, usable, like) if like else usable, strict=True)
    channels = [_filled(new, line.spread(table.columns.pop(name))) for name, new in pairs]

    notes = [f"{rows:,} rows of {_listed(usable)}"]
    notes += [f"time from {' and '.join(clock)}"] if clock else []
    if not chosen and (left := [f"{name} ({why})" for name, why in reasons.items() if why]):
        notes.append(f"left out {_listed(left)}")
    lost = 0 if line.rows is None else int((line.rows < 0).sum())
    empty = sum(int(one.filled.sum()) - lost for one in channels)
    filled = [f"{empty:,} empty cells"] * bool(empty) + [f"{lost:,} rows in time gaps"] * bool(lost)
    notes += [*table.notes, *line.notes, f"filled in {' and '.join(filled) or 'nothing'}"]
    series = Series(table.name, channels, line, marks, "; ".join(notes))
    log.info("%s: %s", series.name, series.summary)
    return series


def _matched(source: str, names: list[str], like: Sequence[str]) -> list[str]:
    known = {name.casefold(): name for name in like}
    if all(name.casefold() in known for name in names):
        return [known[name.casefold()] for name in names]
    if len(names) != len(like):
        raise InputError(f"{source} has {_listed(names)}, where {_listed(list(like))} are expected")
    return list(like)


def _listed(names: list[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + f" and {more} more" * (more > 0)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _find(table: Table, wanted: str | int) -> str:
    names = [*table.columns, *table.texts]
    alike = [name for name in names if name.casefold() == str(wanted).strip().casefold()]
    if wanted not in names and len(alike) != 1:
        raise InputError(f"{table.name} has no column {str(wanted)!r}; it has {_listed(names)}")
    name = str(wanted) if wanted in names else alike[0]
    if name in table.texts:
        raise InputError(f"{table.name}: {name} holds no numbers, but {table.texts[name][:40]!r}")
    return name


def _clock(table: Table, taken: set[str | None]) -> tuple[list[str], NDArray[Any] | None]:
    """The columns that tell the time, and the time of each row."""
    dated = {
        n: x for n, x in table.columns.items() if x.dtype.kind == "M" and not np.isnat(x).all()
    }
    day = np.timedelta64(1, "D")
    hours = [
        n
        for n, x in dated.items()
        if np.nanmin(x) >= np.datetime64(0, "D") and np.nanmax(x) < np.datetime64(1, "D")
    ]
    days = [name for name in dated if name not in hours]
    if days and hours and (dated[days[0]] == dated[days[0]].astype("datetime64[D]")).mean() > 0.9:
        return [days[0], hours[0]], dated[days[0]] + (dated[hours[0]] - np.datetime64(0, "us"))
    if days:
        return days[:1], dated[days[0]]
    if hours:
        since = dated[hours[0]] - np.datetime64(0, "us")
        midnights = np.append(0, np.cumsum(np.diff(since) < np.timedelta64(-12, "h")))
        return hours[:1], (since + midnights * day) / np.timedelta64(1, "s")
    for place, (name, x) in enumerate(table.columns.items()):
        if name in taken or len(table.columns) == 1 or x.dtype.kind != "f":
            continue
        steps = np.diff(x[~np.isnan(x)])
        if len(steps) < MIN_ROWS / 2 or min((steps < 0).mean(), (steps > 0).mean()) > 0.02:
            continue
        called = _TIME.match(_words(name)) or _words(name).endswith(("time", "stamp"))
        even = (np.abs(steps / (np.median(steps) or np.inf) - 1) < 0.5).mean() > 0.9
        if (called and (steps != 0).mean() > 0.01) or (
            not table.named and place == 0 and even and not _counts(x)
        ):
            # Seconds since 1970, or thousandths and so on, are dates.
            for scale in (1e6, 1e3, 1, 1e-3):
                if np.nanmin(x) * scale > 6e14 and np.nanmax(x) * scale < 4e15:
                    table.in_utc = True
                    return [name], (x * scale).round().astype("datetime64[us]")
            return [name], x
    return [], None


def _counts(x: Floats) -> bool:
    return bool((np.diff(x) == 1).all()) and x[0] < 1e8


def _why_not(table: Table, name: str, asked: bool) -> str:
    """Why a column is no channel; empty if it is one."""
    x, words = table.columns[name], _words(name)
    if x.dtype.kind == "M":
        return "time"
    known = x[~np.isnan(x)] if np.isnan(x).any() else x
    if len(known) < MIN_ROWS / 2:
        return "empty" if not len(known) else "nearly empty"
    if known.min() == known.max():
        return "constant"
    if asked:
        return ""
    if len(table.columns) > 1 and (known == known.round()).all():
        named = _INDEX.fullmatch(words) and (
            (np.diff(known) > 0).mean() > 0.95 or len(np.unique(known)) == len(known)
        )
        if named or _counts(x) or _counts(x[::-1]):
            return "an index"
        if (_LABEL.search(words) or words in ("y", "flag", "event", "gt")) and np.abs(
            known
        ).max() == 1:
            return "a label"
    return ""


def _filled(name: str, values: Floats) -> Channel:
    holes = np.isnan(values)
    if holes.any():
        # Only the measured neighbours of holes matter to a straight line.
        edges = np.unique(runs_of(holes) - np.array([1, 0]))
        edges = edges[(edges >= 0) & (edges < len(values))]
        values = values.copy()
        values[holes] = np.interp(np.flatnonzero(holes), edges, values[edges])
    return Channel(name, values, holes)
