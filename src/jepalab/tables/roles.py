"""Which columns of a table are the signal, the time and the labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.tables import cells, clocks
from jepalab.tables.table import Columns, Table, as_sequence, find_column, listed, name_words

MIN_ROWS, MAX_CHANNELS = 64, 256
_INDEX = re.compile(r"(unnamed.*|index|idx|id|i|n|no|nr|row|sample|step|level 0|index level.*|)")
_LABEL = re.compile(
    r"anomal|label|outlier|change ?point|fault|fail|attack|alarm|class|target|truth"
)
# What programs write for a missing value; so is anything beyond `_ABSURD`.
_NINES = [
    sign * (10**n - last) for sign in (1, -1) for n in range(3, 10) for last in (1, 0.1, 0.01)
]
_STAND_INS = np.array(
    [*_NINES, -99, -99.9, -99.99, -32768, -32767, 32767, 65535, 2**31 - 1, -(2**31)]
)
_ABSURD = 1e30


@dataclass(frozen=True)
class Roles:
    channels: dict[str, str]  # the table's name for each, and the name to use
    label: str | None
    times: NDArray[Any] | None
    notes: list[str]
    renamed: dict[str, str]  # the channels that have a name, and are taken for another


def assign(
    table: Table, columns: Columns, labels: str | int | None, like: Sequence[str], fewest: int
) -> Roles:
    """`like` names channels seen before, which these must match; they may be constant here."""
    chosen = list(dict.fromkeys(find_column(table, name) for name in as_sequence(columns)))
    if (
        table.goes_by_name(like)
        and not chosen
        and (len(like) > 1 or set(like) & set(table.columns))
    ):
        chosen = [find_column(table, name) for name in like]
    label = None if labels is None else find_column(table, labels)
    if label in chosen:
        raise InputError(f"{table.name}: {label} cannot be both the labels and an input")
    if label in table.columns and table.columns[label].dtype.kind == "M":
        raise InputError(f"{table.name}: {label} holds dates, and labels must be numbers")
    if table.columns and (rows := table.height) < fewest:
        raise InputError(
            f"{table.name} is too short: {rows} rows, and at least {fewest} are needed"
        )
    clock, times, reasons = survey(
        table, chosen, label, min(MIN_ROWS / 2, table.height / 2, fewest)
    )
    if not (chosen or clock) and sum(map(bool, map(cells.stamp_format, [*reasons][:12]))) > 7:
        raise InputError(f"{table.name} has its dates across the columns; give each a row instead")
    reasons |= {label: "labels"} if label else {}
    reasons |= {name: "text" for name, cell in table.texts.items() if cell and name not in clock}
    if like and chosen:
        reasons |= {name: "" for name in chosen if reasons.get(name) == "constant"}
    usable = [name for name in chosen or reasons if not reasons.get(name, "time")]
    if not usable and clock:  # beside dates alone, numbers that count up are the signal
        usable = [x for x, why in reasons.items() if why == "an index" and not _is_called_index(x)]
        reasons |= dict.fromkeys(usable, "")
    if not usable or (chosen and usable != chosen):
        causes = [
            f"{name} is {reasons.get(name, 'time')}"
            for name in chosen or reasons
            if name not in usable
        ]
        raise InputError(
            f"{table.name} has no signal: {listed(causes) or 'no column holds numbers'}"
        )
    if len(usable) > MAX_CHANNELS:
        raise InputError(
            f"{table.name} has {len(usable):,} channels and the limit is {MAX_CHANNELS};"
            " choose some with `columns=`"
        )

    notes = [f"{table.height:,} rows of {listed([_with_unit(table, name) for name in usable])}"]
    notes += [f"time from {' and '.join(clock)}"] if clock else []
    if not chosen and (left := [f"{name} ({why})" for name, why in reasons.items() if why]):
        notes.append(f"left out {listed(left)}")
    names = _matched(table.name, usable, like) if like else usable
    pairs = dict(zip(usable, names, strict=True))
    others = {old: new for old, new in pairs.items() if old.casefold() != new.casefold()}
    notes += [f"taken in order as {listed(names)}"] * bool(others)
    return Roles(pairs, label, times, notes, others if table.goes_by_name(like) else {})


def survey(
    table: Table, chosen: Sequence[str], label: str | None, least: float
) -> tuple[list[str], NDArray[Any] | None, dict[str, str]]:
    """The columns that tell the time, each row's time, and why each other column is no channel.

    `least` is how many values a column needs to count as either.
    """
    for name, column in table.columns.items():
        if column.dtype.kind == "f" and np.isinf(column).any():
            table.columns[name] = np.where(np.isinf(column), np.nan, column)
    clock, times = clocks.find(table, {*chosen, label}, least)
    others = [name for name in table.columns if name not in clock]
    for name in others:
        if table.columns[name].dtype.kind == "f" and not table.rate:
            _blank_stand_ins(table, name)
    return clock, times, {name: _why_not(table, name, bool(chosen), least) for name in others}


def are_stand_ins(x: Floats, lowest: Any, highest: Any) -> NDArray[np.bool_]:
    """Which are the likes of -999, and far from a range: by its width, or on zero's other side."""
    far = np.maximum(lowest - x, x - highest) > highest - lowest
    return np.asarray(_look_like_stand_ins(x) & (far | ((x < 0) & (lowest >= 0))))


def _look_like_stand_ins(x: NDArray[Any]) -> NDArray[np.bool_]:
    return np.isin(x, _STAND_INS.astype(x.dtype)) | (np.abs(x) > _ABSURD)


def _blank_stand_ins(table: Table, name: str) -> None:
    x = table.columns[name]
    ends = np.array([np.fmin.reduce(x), np.fmax.reduce(x)])
    if not ((ends[:, None] == _STAND_INS.astype(x.dtype)).any() or np.abs(ends).max() > _ABSURD):
        return
    rest = x[~(_look_like_stand_ins(x) | np.isnan(x))]
    is_small = len(rest) > 1 and np.abs(rest).max() < _ABSURD / 1e6  # or huge values are the data
    if is_small and (found := are_stand_ins(x, rest.min(), rest.max())).any():
        table.columns[name] = np.where(found, np.nan, x)
        spelled = listed([f"{value:.10g}" for value in np.unique(x[found])])
        table.notes.append(f"{found.sum():,} cells of {name} hold {spelled}, taken as missing")


def _with_unit(table: Table, name: str) -> str:
    return f"{name} (in {table.units[name]})" if table.units.get(name) else name


def _is_called_index(name: str) -> bool:
    return bool(_INDEX.fullmatch(name_words(name)))


def _matched(source: str, names: list[str], like: Sequence[str]) -> list[str]:
    known = {name.casefold(): name for name in like}
    if all(name.casefold() in known for name in names):
        return [known[name.casefold()] for name in names]
    if len(names) != len(like):
        raise _mismatch(source, names, like)
    return list(like)


def _mismatch(source: str, names: list[str], like: Sequence[str]) -> InputError:
    return InputError(f"{source} has {listed(names)}, where {listed(list(like))} are expected")


def of_stream(table: Table, like: Sequence[str]) -> tuple[Floats, NDArray[Any] | None]:
    """The channels `like` as [n, channels] and any dates, by rules that hold for a single row."""
    times = clocks.find(table, set(), np.inf)[1]
    count = table.rows or table.height
    numbers = {name: x for name, x in table.columns.items() if x.dtype.kind != "M"}
    numbers |= {name: np.full(count, np.nan) for name in table.texts}  # blank, or error codes
    names = [name for name in numbers if not (table.named and clocks.is_time_name(name))]
    if table.goes_by_name(like):
        known = {name.casefold(): name for name in numbers}
        names = [known.get(name.casefold()) or find_column(table, name) for name in like]
    elif len(names) != len(like):
        raise _mismatch(table.name, names, like)
    elif not table.named:
        names.sort(key=int)
    for name, x in numbers.items():
        if (
            times is None
            and name not in names
            and clocks.is_time_name(name)
            and not np.isnan(x).all()
        ):
            times = clocks.as_dates(name, x)
    is_dated = times is not None and times.dtype.kind == "M"
    return np.column_stack([numbers[name] for name in names]), times if is_dated else None


def _why_not(table: Table, name: str, asked: bool, least: float) -> str:
    """Why a column is no channel; empty if it is one."""
    x, words = table.columns[name], name_words(name)
    if x.dtype.kind == "M":
        return "time"
    known = x[~np.isnan(x)] if np.isnan(x).any() else x
    if len(known) < least:
        return "empty" if not len(known) else "nearly empty"
    if known.min() == known.max() and name not in table.varying:
        return "constant"
    if asked:
        return ""
    if len(table.columns) > 1 and (known == known.round()).all():
        named = _is_called_index(name) and (
            (np.diff(known) > 0).mean() > 0.95 or len(np.unique(known)) == len(known)
        )
        if named or clocks.counts(x) or clocks.counts(x[::-1]):
            return "an index"
        is_called_so = _LABEL.search(words) or words in ("y", "flag", "event", "gt")
        if is_called_so and np.abs(known).max() == 1:
            return "a label"
    return ""
