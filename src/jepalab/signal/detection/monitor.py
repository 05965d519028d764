"""`Monitor` and `signal watch`: a stored model's checks, on rows as they arrive."""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.arrays import Floats, Floats32, unmasked
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.signal.detection import stored
from jepalab.signal.detection.breaches import channel_scores, culprit
from jepalab.signal.detection.checks import (
    HISTORY,
    SAME_FAULT,
    check_sensitivity,
    pieces,
    standardised,
)
from jepalab.signal.detection.expected import KINDS, LAGS, RELATION
from jepalab.signal.detection.trailing import TrailingShapes
from jepalab.tables import clocks, roles, sources, stream
from jepalab.tables.table import Table
from jepalab.tables.timeline import since_1970

_SILENCE, _STEPS_SEEN = 64, 16  # rows

log = logging.getLogger(__name__)


class Monitor:
    """Scores rows against a run from `signal.fit`. A score depends on no later row."""

    @checked
    def __init__(self, run: AnyPath, *, sensitivity: float = 1, dates: str | None = None) -> None:
        model, self._dates = stored.load(run), dates
        self.columns, self.rows = list(model.normals), 0  # how many it has seen
        self._checks, self._step = model.checks, model.step
        self._units = model.units
        self._range = np.array([(x.values.min(), x.values.max()) for x in model.channels], float).T
        self._shapes = TrailingShapes(model)
        self._factor = np.float32(check_sensitivity(sensitivity))
        self._longest_flat = np.array([one.longest_flat for one in model.normals.values()])
        size = len(self.columns)
        self._past, self._past_seconds = np.full((HISTORY, size), np.nan, "f"), np.zeros(HISTORY)
        self._last_seconds, self._last_over = np.nan, np.full(1 + size, -SAME_FAULT - 1)
        self._named: set[str] = set()  # the channels that the present alarm has blamed
        self._silent, self._first_seconds = [0] * size, list[float]()
        self._last_values, self._flat_since = np.full(size, np.nan), np.zeros(size, int)

    def update(self, rows: Any, times: Any = None) -> dict[str, Any]:
        """`scores` has one for each row, where 1 is the line; `alarms` has each new fault's first.

        `rows` is one row or several: an array in the order of `columns`, a dict by name, or a data
        frame. `times` is for rows that have no column of dates.
        """
        values, moments = self._read(rows)
        if times is not None:
            moments = _as_moments(times, len(values))
        if not len(values):
            return {"scores": np.zeros(0, np.float32), "alarms": []}
        seconds = np.full(len(values), np.nan) if moments is None else since_1970(moments)
        self._check_step(seconds)
        flat = self._flat(values)
        new = standardised(values, self._checks.centre, self._checks.scale)
        rows, seconds, places = self._after_the_past(new, seconds)
        scores, alarms = np.empty(len(values), np.float32), []
        for part, own, clock in pieces(rows, seconds, HISTORY, len(rows)):
            given = slice(*places.searchsorted([part.start, part.stop]))
            found, real = self._checks.scores(own, clock) * self._factor, places[given] - part.start
            # A value that is an alarm by itself must not raise another while windows hold it.
            tame = np.where(found[0, :, :-1].max(axis=0).T > 1, np.nan, own[HISTORY:])
            shapes = self._factor * self._shapes.scores(tame)[real]
            plain, found = (
                found[0, :RELATION, :-1].max(axis=0).T[real],
                found.max(axis=0)[..., real],
            )
            others = np.maximum(shapes, flat[given]).max(axis=1)
            scores[given] = np.maximum(found.max(axis=(0, 1)), others)
            for at, channel in self._onsets(scores[given], plain, self.rows + given.start):
                row = int(given.start) + at
                alarm: dict[str, Any] = {"row": self.rows + row, "score": float(scores[row])}
                if moments is not None and not np.isnat(moments[row]):
                    alarm["time"] = str(moments[row].item())
                alarm |= self._blamed(found[:, :, at], shapes[at], flat[row], channel)
                self._named = set() if channel is None else self._named
                alarms += [alarm] * (alarm["channel"] not in self._named)
                self._named.add(alarm["channel"])
        self._notice_silence(values)
        scores[np.isnan(values).all(axis=1)] = np.nan
        self.rows += len(values)
        return {"scores": scores, "alarms": alarms}

    def _flat(self, values: Floats) -> Floats:
        """How long each channel has been stuck, over the longest that is normal; 0 up to that."""
        numbers = self.rows + np.arange(len(values))[:, None]
        moved = values != np.concatenate([self._last_values[None], values[:-1]])
        since = np.maximum.accumulate(np.where(moved, numbers, self._flat_since), axis=0)
        self._last_values, self._flat_since = values[-1].copy(), since[-1]
        share = (numbers - since + 1) / self._longest_flat
        return np.where(share > 1, share, 0)

    def _after_the_past(self, new: Floats32, seconds: Floats) -> tuple[Floats32, Floats, Any]:
        """The rows behind those remembered, with empty ones for a gap in time, and their places."""
        steps = np.diff(seconds, prepend=self._last_seconds) / (self._step or np.inf)
        lost = np.rint(np.minimum(np.fmax(steps - 1, 0), LAGS)).astype(int)
        lost[steps < 0] = LAGS  # the clock went back
        places = HISTORY + np.arange(len(new)) + lost.cumsum()
        rows = np.full((places[-1] + 1, new.shape[1]), np.nan, np.float32)
        times = np.full(len(rows), np.nan)
        rows[:HISTORY], times[:HISTORY] = self._past, self._past_seconds
        rows[places], times[places] = new, seconds
        self._past, self._past_seconds = rows[-HISTORY:].copy(), times[-HISTORY:].copy()
        self._last_seconds = seconds[-1]
        return rows, times, places

    def _onsets(
        self, scores: Floats32, plain: Floats32, first: int
    ) -> list[tuple[int, int | None]]:
        """Where an alarm begins, and where within one a channel's own value goes out of bounds."""
        found: list[tuple[int, int | None]] = []
        is_over = np.column_stack([scores, plain]) > 1
        for column in np.flatnonzero(is_over.any(axis=0)).tolist():
            over = np.flatnonzero(is_over[:, column])
            is_new = np.diff(first + over, prepend=self._last_over[column]) > SAME_FAULT
            self._last_over[column] = first + over[-1]
            found += [(at, column - 1 if column else None) for at in over[is_new].tolist()]
        return sorted(found, key=lambda one: one[0])

    def _notice_silence(self, values: Floats) -> None:
        for index, lacking in enumerate(np.isnan(values).T):
            before = self._silent[index]
            self._silent[index] = before + len(values) if lacking.all() else lacking[::-1].argmin()
            if self._silent[index] >= _SILENCE and (before < _SILENCE or not lacking.all()):
                log.warning("%s has no numbers now, and is not judged", self.columns[index])

    def _check_step(self, seconds: Floats) -> None:
        """Once, on the first few dated rows."""
        if self._step and len(self._first_seconds) < _STEPS_SEEN:
            self._first_seconds += seconds[~np.isnan(seconds)][:_STEPS_SEEN].tolist()
            if len(self._first_seconds) >= _STEPS_SEEN:
                step = float(np.median(np.diff(self._first_seconds)))
                stored.check_step("the stream", step, self._step, "the model")

    def _blamed(
        self, scores: Floats32, shapes: Floats, flat: Floats, channel: int | None
    ) -> dict[str, Any]:
        each, checks = (
            channel_scores(scores),
            np.append(scores.max(axis=1), [shapes.max(), flat.max()]),
        )
        each[0] = np.max([each[0], shapes, flat], axis=0)
        named = dict(zip(self.columns, each.max(axis=0).tolist(), strict=True))
        check = (*KINDS, "shape", "stuck")[(checks > 1).argmax()]
        return {
            "channel": self.columns[culprit(each) if channel is None else channel],
            "check": check,
            "channel_scores": named,
        }

    def _read(self, rows: Any) -> tuple[Floats, Any]:
        """[n, channels], and the rows' dates if they have any."""
        moments: Any = None
        rows = rows._asdict() if hasattr(rows, "_asdict") else rows
        if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
            rows = {key: [row.get(key) for row in rows] for key in rows[0]}
        if isinstance(rows, Table) or hasattr(rows, "columns"):
            table = rows if isinstance(rows, Table) else sources.read(rows, self._dates)
            table.convert(self._units)
            rows, moments = roles.of_stream(table, self.columns)
        elif isinstance(rows, Mapping) or hasattr(rows, "to_dict"):
            given = {str(key).casefold(): value for key, value in rows.items()}
            if lacking := [name for name in self.columns if name.casefold() not in given]:
                raise InputError(f"the rows have no {lacking[0]!r}; they have {', '.join(given)}")
            index = given.get("index", getattr(rows, "name", None))  # of a pandas row
            rows = [given.pop(name.casefold()) for name in self.columns]
            moments = next(
                (x for key, x in given.items() if clocks.is_time_name(key)),
                index if isinstance(index, datetime) else None,
            )
            rows = _numbers(rows).reshape(len(rows), -1).T
            moments = None if moments is None else _as_moments(moments, len(rows))
        values, size = _numbers(rows), len(self.columns)
        if values.ndim > 2 or (
            values.size and values.shape[-1:] != (size,) and (size > 1 or values.ndim == 2)
        ):
            raise InputError(
                f"rows must be [n, {size}], in the order {', '.join(self.columns)}, not"
                f" {list(values.shape)}"
            )
        values = values.reshape(-1, size)
        is_missing = np.isinf(values) | roles.are_stand_ins(values, *self._range)
        return np.where(is_missing, np.nan, values), moments


def _numbers(rows: Any) -> Floats:
    try:
        return np.asarray(unmasked(rows), float)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"rows must be an array, dict or data frame of numbers: {error}"
        ) from error


def _as_moments(times: Any, count: int) -> Any:
    given = np.atleast_1d(times)
    try:
        moments = (
            clocks.as_dates("", given) if given.dtype.kind in "iuf" else given.astype("M8[us]")
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"times must be dates such as 2026-05-08 12:00: {error}") from error
    if moments is not None and moments.shape != (count,):
        raise InputError(f"there are {count:,} rows and {moments.size:,} times")
    return moments


@checked
def watch(
    file: AnyPath,
    *,
    model: AnyPath,
    follow: bool = False,
    sensitivity: float = 1,
    dates: str | None = None,
) -> Iterator[dict[str, Any]]:
    """The alarms in a text file, or in standard input for "-". `follow` waits for more rows."""
    monitor = Monitor(model, sensitivity=sensitivity)
    for table in stream.tables(file, follow, dates):
        yield from monitor.update(table)["alarms"]
    log.info("%s rows were watched", f"{monitor.rows:,}")
