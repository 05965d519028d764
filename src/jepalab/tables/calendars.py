"""Calendars whose steps are not all alike: months, and weeks with closed days or hours.

A calendar numbers the times at which a sample is due, with 0 for the last row's.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.tables.cells import Stamps

Slots = NDArray[np.int64]

HOUR = 3_600_000_000  # in microseconds
DAY = 24 * HOUR
_MONTH = 30.44 * DAY
_RECENT_WEEKS = 8
# To have lacked one of these once is enough: 100 times the month and then the day, both from 0.
_COMMON_HOLIDAYS = [0, 400, 603, 1123, 1124, 1125, 1130]


@dataclass(frozen=True)
class Months:
    last: np.datetime64  # the last row's month
    size: int  # months to a step
    day: int  # from 0 at the month's start, or from -1 at its end
    clock: np.timedelta64
    roll: Any = None  # "forward" or "backward", to a weekday

    def times(self, slots: Slots) -> Stamps:
        months = self.last + (slots * self.size).astype("m8[M]")
        start, stop = months.astype("M8[D]"), (months + np.timedelta64(1, "M")).astype("M8[D]")
        day, one = np.timedelta64(self.day, "D"), np.timedelta64(1, "D")
        days = stop + day if self.day < 0 else np.minimum(start + day, stop - one)
        return np.asarray(
            (np.busday_offset(days, 0, self.roll) if self.roll else days) + self.clock
        )

    def cycles(self) -> list[int]:
        return [12 // self.size] * (12 % self.size == 0)


@dataclass(frozen=True)
class Week:
    last: np.datetime64
    step: int
    open: Slots  # the steps after `last`, in a week from there, at which the data has had a row
    usual: NDArray[np.bool_]  # for each of those, whether recent weeks still had one

    def times(self, slots: Slots) -> Stamps:
        weeks, places = np.divmod(slots, len(self.open))
        since = weeks * 7 * DAY + self.open[places] * self.step
        return np.asarray(self.last + since.astype("m8[us]"))

    def cycles(self) -> list[int]:
        a_day = len(np.unique(self.open % (DAY // self.step)))
        return [a_day] * (len(self.open) % a_day == 0) + [len(self.open)]


def find(times: Stamps, step: float) -> tuple[Months | Week, Slots] | None:
    """The calendar of rising times, if they have one, and the number of each."""
    return _months(times, step) if step > 27 * DAY else _week(times, step)


def _months(times: Stamps, step: float) -> tuple[Months, Slots] | None:
    months, size = times.astype("M8[M]"), round(step / _MONTH)
    slots, between = np.divmod((months - months[-1]).astype(np.int64), size)
    steps = np.diff(times)
    is_even = len(steps) > 3 and (steps == steps[0]).all()  # such as every four weeks
    if is_even or between.any() or (np.diff(slots) == 0).any():
        return None
    days = times.astype("M8[D]")
    recent = (days - months)[-12:].astype(int).tolist()
    options = {}
    for roll, day in product((None, "forward", "backward"), dict.fromkeys([0, -1, *recent])):
        one = Months(months[-1], size, day, times[-1] - days[-1], roll)
        options[one] = (one.times(slots[-12:]).astype("M8[D]") == days[-12:]).mean()
        if options[one] == 1:
            break
    return max(options, key=options.__getitem__), slots


def _week(times: Stamps, usual_step: float) -> tuple[Week, Slots] | None:
    step = min(round(usual_step / 1e6) * 10**6, DAY)
    span = (times[-1] - times[0]).astype(np.int64)
    if not step or DAY % step or usual_step > 4 * DAY or span / usual_step < 1.01 * len(times):
        return None
    at = np.rint((times - times[-1]).astype(np.int64) / step).astype(np.int64)
    if (np.diff(at) == 0).any():
        return None
    a_day = DAY // step
    places, size = np.arange(7 * a_day), 7 * a_day
    seen = np.bincount(at % size, minlength=size)
    chances = -places // size - (at[0] - 1 - places) // size
    # Closed is what had no row in two weeks, at that time of three days, or in one whole weekend.
    closed = (seen == 0) & (chances > 1)
    never = ~seen.reshape(7, -1).any(axis=0) & (chances.reshape(7, -1).sum(axis=0) > 2)
    closed |= np.tile(never, 7)
    weekend = ~np.is_busday((times[-1] + (places * step).astype("m8[us]")).astype("M8[D]"))
    if chances[weekend].all() and not seen[weekend].any():
        closed |= weekend
    weeks = np.unique(at // size)[-_RECENT_WEEKS:]
    recent = np.bincount(at[at // size >= weeks[0]] % size, minlength=size)
    usual = ~closed & ((3 * recent > recent.max()) | (chances < 3))
    if 2 * (chances - seen)[~usual].sum() <= (chances - seen).sum():
        return None  # rows are missing by chance or in an outage
    open_places = np.flatnonzero(~closed)
    slots = at // size * len(open_places) + np.searchsorted(open_places, at % size)
    return Week(times[-1], step, open_places, usual[open_places]), slots


def are_holidays(coming: Stamps, due: Stamps, had_row: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which times fall on a day that has had no row in any year, and was due in at least two.

    A day is known by its date, or as the likes of November's fourth Thursday or May's last Monday.
    """
    days, which = np.unique(due.astype("M8[D]"), return_inverse=True)
    is_open = np.bincount(which, had_row) > 0
    found, explained = np.zeros(len(coming), bool), is_open.copy()
    known = _COMMON_HOLIDAYS
    for past, future in zip(_day_names(days), _day_names(coming.astype("M8[D]")), strict=True):
        names, counts = np.unique(
            past[~explained & ~np.isin(past, past[is_open])], return_counts=True
        )
        holidays = names[(counts > 1) | np.isin(names, known)]
        found |= np.isin(future, holidays)
        explained |= np.isin(past, holidays)
        known = []  # they are dates, the first kind of name
    # If many other days are missing too, some would be so twice by chance.
    return found & ((~explained).mean() < 0.02)


def _day_names(days: Stamps) -> list[Slots]:
    months = days.astype("M8[M]")
    month, day = months.astype(int) % 12, (days - months).astype(int)
    left = ((months + np.timedelta64(1, "M")).astype("M8[D]") - days).astype(int) - 1
    weekday = days.astype(int) % 7
    return [month * 100 + x for x in (day, day // 7 * 7 + weekday, left // 7 * 7 + weekday)]
