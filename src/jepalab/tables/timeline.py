"""From timestamps as loggers write them to evenly spaced samples."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.tables import calendars
from jepalab.tables.calendars import DAY, HOUR, Months, Week

_COMMON_CYCLES = (4, 7, 12, 24)  # of data with no dates: quarters, days, months and hours
_SETTLE = 25  # rows over which a clock must stay ahead for there to be a gap


@dataclass(frozen=True)
class Timeline:
    """Which row of the source each sample is, and when it was taken."""

    size: int
    source_rows: int
    rows: NDArray[np.int32] | None = None  # -1 in a gap; None if sample i is row i
    times: NDArray[Any] | None = None  # datetime64[us], or numbers in the source's unit
    step: float | None = None  # between samples, in that unit; seconds, for a recording
    in_utc: bool = False
    notes: list[str] = field(default_factory=list)
    calendar: Months | Week | None = None
    is_till: bool = False  # a day without a row is one without sales
    file_rows: NDArray[Any] | None = None  # of each row, if the file has other series too

    @property
    def is_monthly(self) -> bool:
        return isinstance(self.calendar, Months)

    @property
    def is_dated(self) -> bool:
        return self.times is not None and self.times.dtype.kind == "M"

    @property
    def seconds(self) -> float | None:
        """Between samples, if the unit of time is known."""
        if self.step and self.is_dated:
            return self.step / 1e6
        return self.step if self.times is None else None

    def epoch_seconds(self) -> Floats | None:
        """Of each sample since 1970, if they are dated."""
        return since_1970(self.times) if self.times is not None and self.is_dated else None

    def by_row(self, values: Floats) -> Floats:
        """A value for each sample -> a value for each row, NaN for rows that were dropped."""
        if self.rows is None:
            return values
        found = np.full(self.source_rows, np.nan, values.dtype)
        found[self.rows[self.rows >= 0]] = values[self.rows >= 0]
        return found

    def spread(self, column: Floats) -> Floats:
        """A value for each row -> a value for each sample, NaN in the gaps."""
        return column if self.rows is None else np.where(self.rows < 0, np.nan, column[self.rows])

    def row(self, sample: int) -> int:
        """Of the file. In a gap, the row before it."""
        row = sample if self._rows_held is None else int(self._rows_held[sample])
        return row if self.file_rows is None else int(self.file_rows[row])

    @cached_property
    def _rows_held(self) -> NDArray[np.int32] | None:
        if self.rows is None:
            return None
        return self.rows[np.maximum.accumulate(np.arange(len(self.rows)) * (self.rows >= 0))]

    def stretch(self, start: int, stop: int, **marks: int) -> dict[str, Any]:
        """Samples `start:stop` as the source's first and last row, with their times if any."""
        samples = {"start": start, "end": stop - 1, **marks}
        found: dict[str, Any] = {key: self.row(int(at)) for key, at in samples.items()}
        found["start"], found["end"] = sorted((found["start"], found["end"]))
        if self.step is not None:
            found |= {f"{key}_time": self.time(int(at)) for key, at in samples.items()}
        return found

    def time(self, sample: int) -> str | float | None:
        if self.step is None:
            return None
        return (
            sample * self.step
            if self.times is None
            else self._spelled(self.times[sample : sample + 1])[0]
        )

    def ahead(self, count: int) -> tuple[NDArray[np.int64], list[Any]]:
        """The next times at which a row is due, and which samples after the last they are, from 0.

        Those are not consecutive where a holiday comes between.
        """
        steps = np.arange(count)
        if self.step is None:
            return steps, [None] * count
        if self.times is None:
            return steps, ((self.size + steps) * self.step).tolist()
        if not self.is_dated:
            return steps, self._spelled(self.times[-1] + (steps + 1) * self.step)
        calendar, is_week = self.calendar, isinstance(self.calendar, Week)
        has_holidays = (
            self.rows is not None
            and not self.is_till
            and self.step <= DAY < self.size * self.step / 100
        )
        steps = np.arange(
            8 * count + round(14 * DAY / self.step) if is_week or has_holidays else count
        )
        later = ((steps + 1) * self.step).round().astype("m8[us]")
        times = calendar.times(steps + 1) if calendar else self.times[-1] + later
        is_due = np.ones(len(steps), bool)
        if isinstance(calendar, Week):
            is_due = calendar.usual[(steps + 1) % len(calendar.usual)]
        if has_holidays and self.rows is not None:
            is_due &= ~calendars.are_holidays(times, self.times, self.rows >= 0)
        steps = steps[is_due][:count] if is_due.sum() >= count else steps[:count]
        return steps, self._spelled(times[steps])

    def cycles(self) -> list[int]:
        """The lengths of cycle, in samples, that these times suggest."""
        return (
            _cycles(self.calendar, self.step) if self.step and self.is_dated else [*_COMMON_CYCLES]
        )

    def _spelled(self, times: NDArray[Any]) -> list[Any]:
        if not self.is_dated:
            return list(times.astype(float).tolist())
        texts = np.datetime_as_string(times, "us").tolist()
        return [x.replace("T", " ").rstrip("0").rstrip(".") + "+00:00" * self.in_utc for x in texts]


def since_1970(dates: NDArray[Any]) -> Floats:
    """In seconds."""
    return np.asarray((dates - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def regular(times: NDArray[Any], channels: list[Floats], in_utc: bool) -> Timeline:
    """Order the rows, drop copies, and make room for the samples that gaps have lost."""
    dated = times.dtype.kind == "M"
    notes: list[str] = []
    known = ~np.isnan(times)
    origin = times[np.argmax(known)]
    # As offsets from the first, so that floats hold every microsecond.
    at = (times - origin).astype(float)
    if not known.all():
        at[~known] = np.interp(np.flatnonzero(~known), np.flatnonzero(known), at[known])
    # A row with no time after the last one that has is a total, or a note.
    rows = np.arange(len(at) - np.argmax(known[::-1]), dtype=np.int32)
    notes += [f"dropped {len(at) - len(rows):,} last rows with no time"] * (len(rows) < len(at))
    if (np.diff(at := at[: len(rows)]) <= 0).any():
        rows = _in_order(at, channels, notes)
        at = at[rows]
    steps = np.diff(at)
    if not (steps > 0).any():
        return Timeline(len(times), len(times), notes=["the timestamps never advance"])
    # A till writes no row for a day without sales.
    is_till = dated and steps.min() == DAY < steps.max() and not (steps % DAY).any()
    is_till = is_till and steps.mean() < 30 * DAY and any(map(are_sales, channels))
    step = DAY if is_till else _usual_step(steps)
    is_rising = dated and not is_till and (steps > 0).all()
    found = calendars.find(origin + at.round().astype("m8[us]"), step) if is_rising else None
    calendar = found[0] if found else None
    if isinstance(calendar, Week):
        step = calendar.step
        notes.append(f"a week has {len(calendar.open):,} rows, and is closed at other times")
    if is_till:
        lost = (steps // DAY - 1).astype(np.int64)
    else:
        lost = np.diff(found[1]) - 1 if found else _lost_samples(at, steps, step)
        if dated and not (in_utc or calendar):
            for index in np.flatnonzero(lost * step == HOUR):
                if _is_spring_night(origin + np.timedelta64(round(at[index]), "us")):
                    lost[index] = 0
                    notes.append(f"the clock goes forward an hour after row {rows[index]:,}")
        # Where whole days or months are missing, the others keep their places in week and year.
        is_exact = calendar or (dated and step >= DAY and not (steps % step).any())
        if np.count_nonzero(lost) > len(at) / 8 and not (is_exact and lost.sum() <= len(at)):
            lost[:] = 0
            notes.append("the steps are uneven, so rows are taken as evenly spaced")
        lost = _shortened(lost, _cycles(calendar, step) if dated else [])
    if lost.any():
        place = np.arange(len(at)) + np.append(0, lost.cumsum())
        at, kept = np.interp(np.arange(place[-1] + 1), place, at), rows
        rows = np.full(len(at), -1, np.int32)
        rows[place] = kept
        if found and (np.diff(found[1]) - 1 == lost).all():
            due = found[0].times(found[1][0] + np.flatnonzero(rows < 0))
            at[rows < 0] = (due - origin).astype(float)
    same = len(rows) == len(times) and bool((rows == np.arange(len(rows))).all())
    moments = origin + (at.round().astype("timedelta64[us]") if dated else at)
    held = None if same else rows
    return Timeline(
        len(rows), len(times), held, moments, step, in_utc, notes, calendar, bool(is_till)
    )


def are_sales(values: Floats) -> bool:
    """Whole numbers that are often 1 and never 0."""
    return bool((values == 1).mean() >= 0.1 and (values >= 1).all() and not (values % 1).any())


def _cycles(calendar: Months | Week | None, step: float) -> list[int]:
    if calendar:
        return calendar.cycles()
    lengths = (span / step for span in (HOUR, DAY, 7 * DAY, 364 * DAY))
    return [round(x) for x in lengths if 1.5 < x < 11_000 and abs(x - round(x)) < 0.01 * x]


def _shortened(lost: NDArray[np.int64], cycles: list[int]) -> NDArray[np.int64]:
    """A long pause needs no more room than the data has. It is cut by whole cycles if it can."""
    if lost.sum() <= len(lost) + 1:
        return lost
    short = lost.copy()
    while short.sum() > len(lost) + 1:
        np.minimum(short, short.max() // 2, out=short)
    for cycle in reversed(cycles):
        if (more := (lost - short) % cycle).sum() <= len(lost) / 2:
            return short + more
    return short


def _in_order(at: Floats, channels: list[Floats], notes: list[str]) -> NDArray[np.int32]:
    rows, steps = np.arange(len(at), dtype=np.int32), np.diff(at)
    if (steps == 0).mean() > 0.3:  # a clock coarser than the sampling: repeats are no copies
        return rows if at[-1] >= at[0] else rows[::-1]
    if (steps < 0).mean() > 0.5:
        rows = rows[::-1]
    order = rows[np.argsort(at[rows], kind="stable")]
    twins = np.flatnonzero(np.diff(at[order]) == 0)
    for channel in channels:
        a, b = channel[order[twins]], channel[order[twins + 1]]
        twins = twins[(a == b) | (np.isnan(a) & np.isnan(b))]
    if len(twins):
        notes.append(f"dropped {len(twins):,} repeated rows")
        rows, order = rows[~np.isin(rows, order[twins + 1])], np.delete(order, twins + 1)
    steps, sorted_steps = np.diff(at[rows]), np.diff(at[order])
    if (steps < 0).any():
        # Sorting rows that a clock has stamped twice over would shuffle two stretches together.
        short = np.median(sorted_steps[sorted_steps > 0]) / 2
        is_shuffled = (sorted_steps < short).sum() > (np.abs(steps) < short).sum()
        if is_shuffled and (steps < 0).mean() < 0.2:
            notes.append(f"the clock goes back after row {rows[np.argmax(steps < 0)]:,}")
            return rows
    if (np.diff(order) < 0).any():
        notes.append("sorted by time")
    return order


def _usual_step(steps: Floats) -> float:
    if (steps == 0).mean() > 0.3:
        return float(steps[(steps >= 0) & (steps <= 2 * np.median(steps[steps > 0]))].mean())
    middle = float(np.median(steps[steps > 0]))
    if (steps == middle).mean() > 0.5:
        return middle
    return float(steps[np.abs(steps - middle) < middle].mean())  # jitter cancels in a mean


def _lost_samples(at: Floats, steps: Floats, step: float) -> NDArray[np.int64]:
    """How many are missing after each row."""
    lost = np.zeros(len(steps), np.int64)
    long = steps > 1.5 * max(step, float(np.median(steps[steps > 0])))
    if long.any():
        from scipy.ndimage import median_filter

        # A long step that short ones make up for is jitter.
        lead = median_filter(at / step - np.arange(len(at)), _SETTLE, mode="nearest")
        lost[long] = np.minimum(np.diff(lead)[long], steps[long] / step - 1).round().clip(0, 2**40)
    return lost


def _is_spring_night(moment: np.datetime64) -> bool:
    """When countries put their clocks forward."""
    when: Any = moment.item()
    late, months = when.weekday() == 5 and when.hour == 23, (3, 4, 9, 10)
    return bool(when.month in months and (late or (when.weekday() == 6 and when.hour < 3)))
