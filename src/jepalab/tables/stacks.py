"""Several series in one table, stacked or taking turns, and the columns that name them."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jepalab.errors import InputError
from jepalab.tables import clocks, sources
from jepalab.tables.calendars import HOUR
from jepalab.tables.table import Columns, Table, as_sequence, find_column, name_words

type Codes = NDArray[np.uint32]

MAX_SERIES = 100_000
_NAMES_SERIES = re.compile(
    r"(.* )?(id|series|sensor|device|host|machine|meter|station|site|store|shop|item|product|sku"
    r"|ticker|symbol|metric|variable|tag|name|location|city|country|region)( (name|no|nr|code))?"
)
# These name series even if one's times go on where the other's end, unlike a batch or a device.
_SURELY = re.compile(r"(unique id|series|item|sku|store|ticker|symbol)\b")
_MANY_REPEATS = 0.2  # of the rows; a clock that is set back repeats fewer
_FEWEST_ROWS = 3  # in a typical series; a column that leaves fewer is a measurement
_MOST_NAMES = 8  # columns that are tried in pairs


def read(
    source: sources.Source, dates: str | None, by: Columns, time: str | int | None
) -> list[Table]:
    """A table for each series. `by` is found if it is None, and "" says that there is one."""
    keys = [str(name) for name in as_sequence(by) if name != ""]
    table = sources.read(source, dates, keys, time)
    if keys:
        keys = [find_column(table, name, is_text=True) for name in keys]
    elif by != "" and by != [""]:
        keys = _keys(table)
    parts = _split(table, keys) if keys else [table]
    if by and keys:
        largest = max(parts, key=lambda part: part.height)
        if more := _keys(largest):
            raise InputError(f"{largest.name} holds several series itself; add `by={more[0]}`")
    return parts


def refuse_turns(table: Table) -> None:
    """For jobs on one series, which can go through stacked ones in the file's order."""
    clock, times = clocks.find(table, (), 2)
    if times is not None and len(times) > 1 and (times[1:] == times[:-1]).mean() > 0.3:
        names = _names(table, clock)
        if keys := _telling_apart(table, names, _codes(times), int((~np.isnan(times)).sum())):
            raise InputError(
                f"{table.name}: timestamps repeat while {keys[0][0]} takes turns, so its rows are"
                " of several series; give each its own column or file"
            )


def _keys(table: Table) -> list[str]:
    if not table.columns or table.height < 2 * _FEWEST_ROWS:
        return []
    clock, times = clocks.find(table, (), 2, rising=False)
    if times is not None and times.dtype.kind != "M" and not _is_steady(times):
        clock, times = [], None  # a measurement, such as `time_taken`
    if times is None or (times[1:] > times[:-1]).all() or (times[1:] < times[:-1]).all():
        return _key_without_repeats(table, clock, times)
    moments, names = _codes(times), _names(table, clock)
    # Copies of a row are no sign of a second series, whatever their row numbers.
    values = [x for x in table.columns.values() if not (x[1:] > x[:-1]).all()]
    whole = pl.DataFrame(
        {str(i): x for i, x in enumerate([moments, *values, *table.words.values()])}
    )
    distinct = whole.filter(~np.isnan(times)).n_unique()
    are_many = 1 - (int(moments.max()) + 1) / distinct > _MANY_REPEATS
    if not are_many:
        return _key_without_repeats(table, clock, times)
    found = _telling_apart(table, names, moments, distinct)
    if len(found) == 1:
        return found[0]
    if found:
        doubt = f"either {' and '.join(found[0])} or {' and '.join(found[1])} may name its series"
    else:
        is_in_order = (np.diff(moments.astype(int)) >= 0).all() or (
            moments[1:] <= moments[:-1]
        ).all()
        are_days = times.dtype.kind == "M" and (times == times.astype("M8[D]")).all()
        changing = (x for name, x in names.items() if name in table.words or _is_called_so(name))
        if (
            is_in_order
            and not are_days
            and not any((x[1:] != x[:-1]).mean() > 0.3 for x in changing)
        ):
            return []  # a clock that is coarser than the sampling
        doubt = "no column tells such rows apart"
    raise InputError(
        f"{table.name} has several rows for one time in {' and '.join(clock)}, and {doubt}; name"
        " the series' column with `by=` and the time's with `time=`, or give `by=\"\"` if it is"
        " one series"
    )


def _is_steady(numbers: NDArray[Any]) -> bool:
    steps = np.diff(numbers)
    return bool(min((steps < 0).mean(), (steps > 0).mean()) < 0.2)


def _names(table: Table, clock: Sequence[str]) -> dict[str, Codes]:
    """The columns that might name a series, text first, with a code for each name."""
    found = {name: _codes(x) for name, x in table.words.items() if name not in clock}
    for name, x in table.columns.items():
        is_free = x.dtype.kind == "f" and name not in clock and not clocks.is_time_name(name)
        if is_free and (x[:100] == x[:100].round()).all() and (x == x.round()).all():
            found[name] = _codes(x)
    return {name: x for name, x in found.items() if _is_grouping(x)}


def _is_grouping(codes: Codes) -> bool:
    return bool(codes.max() > 0 and np.median(np.bincount(codes)) >= _FEWEST_ROWS)


def _is_called_so(name: str) -> bool:
    return bool(_NAMES_SERIES.fullmatch(name_words(name)))


def _telling_apart(
    table: Table, names: dict[str, Codes], moments: Codes, distinct: int
) -> list[list[str]]:
    """The columns, or else pairs of them, that leave the fewest series with a row for each time."""
    together = np.bincount(moments).max()
    pairs = combinations(list(names)[:_MOST_NAMES], 2)
    for options in ([[name] for name in names], map(list, pairs)):
        found: list[tuple[list[str], Codes]] = []
        for keys in options:
            codes = _joined([names[name] for name in keys])
            count = int(codes.max()) + 1
            is_named = all(name in table.words or _is_called_so(name) for name in keys)
            # Any measurement with enough values tells rows apart, by chance.
            if not (is_named or count <= together or _runs(codes) == count):
                continue
            is_exact = _joined([codes, moments]).max() + 1 >= 0.98 * distinct
            is_new = not any(_is_same(codes, other) for _, other in found)
            if is_exact and is_new and _is_grouping(codes):
                found.append((keys, codes))
        if found:
            fewest = min(codes.max() for _, codes in found)
            return [keys for keys, codes in found if codes.max() == fewest]
    return []


def _key_without_repeats(table: Table, clock: list[str], times: NDArray[Any] | None) -> list[str]:
    """Where the times do not show several series, a column's name or pattern must."""
    others = [x for x in table.columns if not _is_called_so(x)]
    for name, codes in _names(table, [*clock, *others]).items():
        count, runs = int(codes.max()) + 1, _runs(codes)
        takes_turns = (codes[count:] == codes[:-count]).mean() > 0.9 and runs > len(codes) / 2
        if times is None:
            is_stacked, is_bunched = runs == count, False
        else:
            steps = np.diff(times).astype(float)
            is_back = steps * np.median(steps) < 0
            is_stacked = runs == count and bool((is_back & (codes[1:] != codes[:-1])).any())
            # A clock that is set back for the winter also repeats times, but only an hour's.
            if is_stacked and len(np.unique(times)) < len(times) - _set_back(times, steps):
                return [name]
            is_stacked |= runs == count and bool(_SURELY.match(name_words(name)))
            # Sensors that are read in turn are stamped close together; weekdays are not.
            waits = [np.median(np.abs(steps[turn::count])) for turn in range(count * takes_turns)]
            is_bunched = takes_turns and max(waits) > 5 * min(waits)
        is_mixed = name in table.words and times is not None and runs > len(codes) / 4
        if is_bunched or (_is_called_so(name) and (is_stacked or takes_turns or is_mixed)):
            return [name]
    return []


def _set_back(times: NDArray[Any], steps: NDArray[Any]) -> float:
    """How many rows an hour has, and two more."""
    return 2 + (HOUR / (abs(np.median(steps)) or HOUR) if times.dtype.kind == "M" else 0)


def _codes(column: NDArray[Any] | pl.Series) -> Codes:
    """From 0, in the order of the values."""
    series = pl.Series(column)
    series = (
        series.fill_null("") if series.dtype == pl.String else series.to_physical().fill_null(0)
    )
    return np.asarray(series.rank("dense").to_numpy() - 1)


def _joined(codes: Sequence[Codes]) -> Codes:
    found = codes[0]
    for more in codes[1:]:
        found = _codes(found.astype(np.int64) * (int(more.max()) + 1) + more)
    return found


def _is_same(one: Codes, other: Codes) -> bool:
    return bool(one.max() == other.max() == _joined([one, other]).max())


def _runs(codes: Codes) -> int:
    return int(np.count_nonzero(codes[1:] != codes[:-1])) + 1


def _split(table: Table, keys: list[str]) -> list[Table]:
    """In the order of their first rows."""
    named = [table.words.pop(x) if x in table.words else pl.Series(table.columns[x]) for x in keys]
    named = [(x if x.dtype == pl.String else x.cast(pl.Int128)).cast(pl.String) for x in named]
    for name in keys:
        table.columns.pop(name, None)
        table.texts.pop(name, None)
    frame = pl.DataFrame({str(i): x.fill_null("") for i, x in enumerate(named)})
    groups = frame.with_row_index("row").group_by(frame.columns, maintain_order=True).agg("row")
    if groups.height > MAX_SERIES or not groups.height:
        raise InputError(
            f"{table.name}: {' and '.join(keys)} names {groups.height:,} series, and the limit is"
            f" {MAX_SERIES:,}"
        )
    order, sizes = groups["row"].explode().to_numpy(), groups["row"].list.len().to_numpy()
    ends = sizes.cumsum(dtype=int)
    for name, x in table.columns.items():
        if x.dtype.kind == "f":
            lowest, highest = (f.reduceat(x[order], ends - sizes) for f in (np.fmin, np.fmax))
            table.varying |= {name} if (lowest < highest).any() else set()
    table.notes.insert(0, f"series by {' and '.join(keys)}")
    titles = ("/".join(row) for row in groups.drop("row").iter_rows())
    table.rows = table.height
    parts = [table.part(x, at) for x, at in zip(titles, np.split(order, ends[:-1]), strict=True)]
    # A "series" without any date is a line such as the total.
    dated = [name for name, x in table.columns.items() if x.dtype.kind == "M"]
    return [x for x in parts if not all(np.isnat(x.columns[name]).all() for name in dated)] or parts
