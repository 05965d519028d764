"""Which columns of a table tell the time, and the time of each row."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.tables import cells
from jepalab.tables.table import Table, name_words

type Clock = tuple[list[str], NDArray[Any] | None]

_TIME = re.compile(r"(t|ts|ds|secs?|seconds|ms|year|epoch|unix|zeit|datum|elapsed)\b|time|date")
_LAST_DAY = 80_000  # as a spreadsheet counts
# Parts of a date in columns of their own: the names, the lowest and highest value, and a step.
_PARTS: dict[str, tuple[str, int, int, Any]] = {
    "year": ("year yr yyyy jahr", 1000, 2999, np.timedelta64(12, "M")),
    "quarter": ("quarter qtr quartal", 1, 4, np.timedelta64(3, "M")),
    "month": ("month mon mo monat", 1, 12, np.timedelta64(1, "M")),
    "week": ("week wk kw", 1, 53, np.timedelta64(7, "D")),
    "day": ("day dd tag", 1, 31, np.timedelta64(1, "D")),
    "hour": ("hour hr hh stunde", 0, 24, np.timedelta64(1, "h")),
    "minute": ("minute min", 0, 59, np.timedelta64(1, "m")),
}
_PART_NAMES = {name: part for part, (names, *_) in _PARTS.items() for name in names.split()}
_SPELLED = {name: number for number, name in enumerate(cells.MONTHS, 1)}
_SPELLED |= {f"q{number}": number for number in range(1, 5)}
_OF_DATES = re.compile("date|datum|day|month|monat|period|^ds$")


def find(table: Table, taken: Collection[str | None], least: float, rising: bool = True) -> Clock:
    """Numbers tell the time only if there are `least` of them and, with `rising`, they rise."""
    if table.clock:
        return [table.clock], _given(table, table.clock)
    dated = {
        n: x for n, x in table.columns.items() if x.dtype.kind == "M" and not np.isnat(x).all()
    }
    hours = [name for name, x in dated.items() if _is_time_of_day(x)]
    days = [name for name in dated if name not in hours]
    parts = _parts(table, taken)
    if len(days) > 1:  # a query's start and stop are the same in every row
        days.sort(key=lambda name: (_is_constant(dated[name]), name.startswith("_st")))
    if days:
        first, names = dated[days[0]], [days[0]]
        if (hours or "hour" in parts) and (first == first.astype("M8[D]")).mean() > 0.9:
            if hours:
                names, first = (
                    [*names, hours[0]],
                    first + (dated[hours[0]] - np.datetime64(0, "us")),
                )
            elif (first[1:] == first[:-1]).any():
                first = _later(first, parts, ("hour", "minute"))
        return names + [name for name, _ in parts.values()], first
    if "year" in parts and parts.keys() & {"quarter", "month", "week"}:
        return [name for name, _ in parts.values()], _joined(parts)
    if hours:
        return hours[:1], _seconds(dated[hours[0]])
    for place, (name, x) in enumerate(table.columns.items()):
        if name in taken or len(table.columns) == 1 or x.dtype.kind != "f":
            continue
        steps = np.diff(x[~np.isnan(x)])
        if steps.any() and _OF_DATES.fullmatch(name_words(name)) and as_dates(name, x) is not None:
            return [name], _given(table, name)
        if len(steps) < least or (rising and min((steps < 0).mean(), (steps > 0).mean()) > 0.02):
            continue
        if (is_time_name(name) and (steps != 0).mean() > 0.01 * rising) or (
            not table.named and place == 0 and _is_even(steps) and not counts(x)
        ):
            return [name], _given(table, name)
    return [], None


def is_time_name(name: str) -> bool:
    return bool(_TIME.match(name_words(name)) or name_words(name).endswith(("time", "stamp")))


def counts(x: Floats) -> bool:
    return bool((np.diff(x) == 1).all()) and x[0] < 1e8


def as_dates(name: str, x: NDArray[Any]) -> NDArray[Any] | None:
    """Seconds since 1970, or thousandths and so on; a spreadsheet's days; 20240131 or 202401."""
    low, high, words = np.nanmin(x), np.nanmax(x), name_words(name)
    for scale in (1e6, 1e3, 1, 1e-3):
        if low * scale > 6e14 and high * scale < 4e15:
            return np.asarray((x * float(scale)).round().astype("datetime64[us]"))
    if low > 20_000 and high < _LAST_DAY and _are_days(words, x[~np.isnan(x)]):
        since = (x * 86_400_000).round().astype("timedelta64[ms]")
        return np.asarray(np.datetime64("1899-12-30", "us") + since)
    if not _OF_DATES.search(words):
        return None
    if low > 1 and high < 13:  # 01.2024
        x = (x % 1 * 10_000).round() * 100 + x // 1
        low, high = np.nanmin(x), np.nanmax(x)
    if 180_000 < low <= high < (220_000 if low < 1e7 else 22_000_000):
        digits = pl.Series(x if low > 1e7 else x * 100 + 1).cast(pl.Int64, strict=False)
        dates = digits.cast(pl.String).str.to_datetime("%Y%m%d", time_unit="us", strict=False)
        return dates.to_numpy() if dates.null_count() == digits.null_count() else None
    return None


def _are_days(words: str, x: Floats) -> bool:
    """Under a name like `time` they may be seconds, unless they have fractions like 1/24."""
    if re.search("date|datum|^ds$", words) or (
        "stamp" in words and (np.isin(np.diff(x), (1, 3, 7))).all() and x[0] > 4e4
    ):
        return True
    is_decimal = np.allclose(x * 1000, (x * 1000).round(), rtol=0, atol=1e-4)
    return not is_decimal and np.allclose(x * 86_400, (x * 86_400).round(), rtol=0, atol=0.1)


def _given(table: Table, name: str) -> NDArray[Any]:
    x = table.columns[name]
    if np.isnan(x).all():
        raise InputError(f"{table.name}: {name} holds no times")
    if x.dtype.kind == "M":
        return _seconds(x) if _is_time_of_day(x) else x
    if (dates := as_dates(name, x)) is None:
        return x
    table.in_utc |= bool(np.nanmin(x) > 6e8)
    return dates


def _is_even(steps: Floats) -> bool:
    return bool((np.abs(steps / (np.median(steps) or np.inf) - 1) < 0.5).mean() > 0.9)


def _is_constant(x: NDArray[Any]) -> bool:
    return bool(np.nanmin(x) == np.nanmax(x))


def _is_time_of_day(x: NDArray[Any]) -> bool:
    return bool(np.nanmin(x) >= np.datetime64(0, "D") and np.nanmax(x) < np.datetime64(1, "D"))


def _seconds(times_of_day: NDArray[Any]) -> Floats:
    """Since the first midnight."""
    since = times_of_day - np.datetime64(0, "us")
    midnights = np.append(0, np.cumsum(np.diff(since) < np.timedelta64(-12, "h")))
    return np.asarray((since + midnights * np.timedelta64(1, "D")) / np.timedelta64(1, "s"))


def _parts(table: Table, taken: Collection[str | None]) -> dict[str, tuple[str, Floats]]:
    """The name and the numbers of each column that holds a part of a date."""
    found: dict[str, tuple[str, Floats]] = {}
    for name in (*table.columns, *table.words):
        if name in taken or not (part := _PART_NAMES.get(name_words(name))):
            continue
        if name in table.words:
            words = table.words[name].fill_null("")
            numbers = {
                x: _SPELLED.get(cells.month_of(x) or x.lower()) for x in words.unique()[:100]
            }
            x = words.replace_strict(numbers, default=None, return_dtype=pl.Float64).to_numpy()
        elif (x := table.columns[name]).dtype.kind != "f":
            continue
        known, (_, lowest, highest, _) = x[~np.isnan(x)], _PARTS[part]
        is_whole = len(known) > 0.9 * len(x) and (known == known.round()).all()
        if is_whole and lowest <= known.min() and known.max() <= highest:
            found.setdefault(part, (name, x))
    if "hour" not in found:
        found.pop("minute", None)  # `min` is more often a minimum
    return found


def _joined(parts: dict[str, tuple[str, Floats]]) -> NDArray[Any]:
    start = (parts["year"][1] - 1970).astype("M8[Y]")
    if "week" in parts and "month" not in parts:  # ISO weeks, by their Mondays
        fourth = start.astype("M8[D]") + np.timedelta64(3, "D")
        return _later(np.busday_offset(fourth, 0, "backward", "Mon"), parts, ("week",))
    finer = ("month", "day", "hour", "minute") if "month" in parts else ("quarter",)
    return _later(start, parts, finer)


def _later(
    times: NDArray[Any], parts: dict[str, tuple[str, Floats]], wanted: tuple[str, ...]
) -> NDArray[Any]:
    for part in (one for one in wanted if one in parts):
        _, lowest, _, step = _PARTS[part]
        times = times + (parts[part][1] - lowest) * step
    return times.astype("M8[us]")
