"""Which columns of a table are the signal, the time and the labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.tables.table import Table

Columns = Sequence[str | int] | str | int | None

MIN_ROWS, MAX_CHANNELS = 64, 256
_TIME = re.compile(r"(t|ts|secs?|seconds|ms|year|epoch|unix|zeit|datum|elapsed)\b|time|date")
_INDEX = re.compile(r"(unnamed.*|index|idx|id|i|n|no|nr|row|sample|step|level 0|index level.*|)")
_LABEL = re.compile(
    r"anomal|label|outlier|change ?point|fault|fail|attack|alarm|class|target|truth"
)
_LAST_DAY = 80_000  # as a spreadsheet counts
_LISTED = 8  # names in a line


@dataclass(frozen=True)
class Roles:
    channels: dict[str, str]  # the table's name for each, and the name to use
    label: str | None
    times: NDArray[Any] | None
    notes: list[str]
    renamed: dict[str, str]  # the channels that have a name, and are taken for another


def assign(table: Table, columns: Columns, labels: str | int | None, like: Sequence[str]) -> Roles:
    """`like` names channels seen before, which these must match; they may be constant here."""
    columns = () if columns is None else columns
    wanted = [columns] if isinstance(columns, str | int) else columns
    chosen = list(dict.fromkeys(find_column(table, name) for name in wanted))
    # Without names on one side there is only the order to go by.
    by_name = table.named and not all(name.isdecimal() for name in like)
    if by_name and not chosen and (len(like) > 1 or set(like) & set(table.columns)):
        chosen = [find_column(table, name) for name in like]
    label = None if labels is None else find_column(table, labels)
    if label in chosen:
        raise InputError(f"{table.name}: {label} cannot be both the labels and an input")
    rows = len(next(iter(table.columns.values()), ()))
    if table.columns and rows < MIN_ROWS:
        raise InputError(
            f"{table.name} is too short: {rows} rows, and at least {MIN_ROWS} are needed"
        )
    clock, times, reasons = survey(table, chosen, label)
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
            " choose some with `columns=`"
        )

    notes = [f"{rows:,} rows of {_listed(usable)}"]
    notes += [f"time from {' and '.join(clock)}"] if clock else []
    if not chosen and (left := [f"{name} ({why})" for name, why in reasons.items() if why]):
        notes.append(f"left out {_listed(left)}")
    names = _matched(table.name, usable, like) if like else usable
    pairs = dict(zip(usable, names, strict=True))
    others = {old: new for old, new in pairs.items() if old.casefold() != new.casefold()}
    notes += [f"taken in order as {_listed(names)}"] * bool(others)
    return Roles(pairs, label, times, notes, others if by_name else {})


def survey(
    table: Table, chosen: Sequence[str], label: str | None = None, least: float = MIN_ROWS / 2
) -> tuple[list[str], NDArray[Any] | None, dict[str, str]]:
    """The columns that tell the time, each row's time, and why each other column is no channel.

    `least` is how many values a column needs to count as either.
    """
    for name, column in table.columns.items():
        if column.dtype.kind == "f" and np.isinf(column).any():
            table.columns[name] = np.where(np.isinf(column), np.nan, column)
    clock, times = _clock(table, {*chosen, label}, least)
    if times is not None and table.cycling and (times[1:] == times[:-1]).mean() > 0.3:
        raise InputError(
            f"{table.name}: timestamps repeat while {table.cycling[0]} takes turns, so its rows"
            " seem to be of several series; give each its own column or file"
        )
    others = (name for name in table.columns if name not in clock)
    return clock, times, {name: _why_not(table, name, bool(chosen), least) for name in others}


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


def find_column(table: Table, wanted: str | int) -> str:
    names = [*table.columns, *table.texts]
    alike = [name for name in names if name.casefold() == str(wanted).strip().casefold()]
    if wanted not in names and len(alike) != 1:
        raise InputError(f"{table.name} has no column {str(wanted)!r}; it has {_listed(names)}")
    name = str(wanted) if wanted in names else alike[0]
    if name in table.texts:
        raise InputError(f"{table.name}: {name} holds no numbers, but {table.texts[name][:40]!r}")
    return name


def _clock(
    table: Table, taken: set[str | None], least: float
) -> tuple[list[str], NDArray[Any] | None]:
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
        if len(steps) < least or min((steps < 0).mean(), (steps > 0).mean()) > 0.02:
            continue
        called = is_time_name(name)
        even = (np.abs(steps / (np.median(steps) or np.inf) - 1) < 0.5).mean() > 0.9
        if (called and (steps != 0).mean() > 0.01) or (
            not table.named and place == 0 and even and not _counts(x)
        ):
            if (dates := as_dates(name, x)) is None:
                return [name], x
            table.in_utc |= bool(np.nanmin(x) > _LAST_DAY)
            return [name], dates
    return [], None


def is_time_name(name: str) -> bool:
    return bool(_TIME.match(_words(name)) or _words(name).endswith(("time", "stamp")))


def as_dates(name: str, x: NDArray[Any]) -> NDArray[Any] | None:
    """Seconds since 1970, or thousandths and so on; or a spreadsheet's days."""
    for scale in (1e6, 1e3, 1, 1e-3):
        if np.nanmin(x) * scale > 6e14 and np.nanmax(x) * scale < 4e15:
            return np.asarray((x * float(scale)).round().astype("datetime64[us]"))
    if "date" in _words(name) and np.nanmin(x) > 20_000 and np.nanmax(x) < _LAST_DAY:
        since = (x * 86_400_000).round().astype("timedelta64[ms]")
        return np.asarray(np.datetime64("1899-12-30", "us") + since)
    return None


def of_stream(table: Table, like: Sequence[str]) -> tuple[Floats, NDArray[Any] | None]:
    """The channels `like` as [n, channels] and any dates, by rules that hold for a single row."""
    times = _clock(table, set(), np.inf)[1]
    count = table.rows or len(next(iter(table.columns.values()), ()))
    numbers = {name: x for name, x in table.columns.items() if x.dtype.kind != "M"}
    numbers |= {name: np.full(count, np.nan) for name in table.texts}  # blank, or error codes
    names = [name for name in numbers if not (table.named and is_time_name(name))]
    if table.named and not all(name.isdecimal() for name in like):
        known = {name.casefold(): name for name in numbers}
        names = [known.get(name.casefold()) or find_column(table, name) for name in like]
    elif len(names) != len(like):
        raise InputError(
            f"{table.name} has {_listed(names)}, where {_listed(list(like))} are expected"
        )
    elif not table.named:
        names.sort(key=int)
    for name, x in numbers.items():
        if times is None and name not in names and is_time_name(name) and not np.isnan(x).all():
            times = as_dates(name, x)
    is_dated = times is not None and times.dtype.kind == "M"
    return np.column_stack([numbers[name] for name in names]), times if is_dated else None


def _counts(x: Floats) -> bool:
    return bool((np.diff(x) == 1).all()) and x[0] < 1e8


def _why_not(table: Table, name: str, asked: bool, least: float) -> str:
    """Why a column is no channel; empty if it is one."""
    x, words = table.columns[name], _words(name)
    if x.dtype.kind == "M":
        return "time"
    known = x[~np.isnan(x)] if np.isnan(x).any() else x
    if len(known) < least:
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
        is_called_so = _LABEL.search(words) or words in ("y", "flag", "event", "gt")
        if is_called_so and np.abs(known).max() == 1:
            return "a label"
    return ""
