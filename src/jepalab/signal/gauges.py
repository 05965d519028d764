"""One view at one window length: how far each window is from normal, and how surprising."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jepalab import linear
from jepalab.arrays import Floats32
from jepalab.signal.kernels import Places, nearest, spread_out
from jepalab.signal.series import Mask, count_between
from jepalab.signal.views import FIELD, REACH, Views

Encode = Callable[[Floats32], Floats32]
Search = Callable[[Floats32, Places], Floats32]  # windows' codes and starts -> their distances

STEPS = 4  # windows start a quarter of their length apart
SHORT = 500  # samples: in fewer, one fault spoils too many windows to be outvoted
_BANK, _RARE = 2048, 256  # normal windows kept: spread evenly, and those the others cover worst
_GROUPS, _WITNESSES = 8, 3
_CHUNK = 2**15


@dataclass(frozen=True)
class Subject:
    """A channel under examination. Windows that touch `dead` samples are not judged."""

    views: Views
    dead: Mask
    encode: Encode

    def starts(self, window: int) -> Places:
        """Evenly spaced, with the last one moved back to end at the end."""
        last, hop = len(self.dead) - window, window // STEPS
        return np.minimum(np.arange(0, (last + hop) * (last >= 0), hop), last)

    def alive(self, starts: Places, window: int, view: str = "") -> Mask:
        reach = REACH * (view == "texture")
        low, high = starts - reach, starts + window + reach
        inside = (low >= 0) & (high <= len(self.dead))
        return np.asarray(inside & (count_between(self.dead, low, high) == 0))


@dataclass
class Gauge:
    view: str
    window: int
    units: Floats32
    bank: Floats32  # [windows, code]
    full: Floats32  # the bank with rare windows, for when it has nothing within `gate`; or empty
    gate: float
    predictor: linear.Affine | None  # from the codes before and after a window to its own

    def codes(self, subject: Subject, starts: Places) -> Floats32:
        return subject.encode(subject.views.fields(self.view, starts, self.window, self.units))

    def read(self, subject: Subject) -> list[Floats32]:
        """Distances, then any surprises, of a channel that played no part in the fit."""
        readings = self.first_look(subject, lambda codes, _: nearest(codes, self.bank))
        if len(self.full):
            self.second_look(subject, readings[0], lambda codes, _: nearest(codes, self.full))
        return readings

    def first_look(self, subject: Subject, search: Search) -> list[Floats32]:
        starts = subject.starts(self.window)
        readings = np.full((1 + bool(self.predictor), len(starts)), np.nan, np.float32)
        for part in _chunks(len(starts)):
            wide = slice(max(part.start - STEPS, 0), part.stop + STEPS)
            codes, inner = self.codes(subject, starts[wide]), part.start - wide.start
            readings[0, part] = search(codes[inner : inner + _CHUNK], starts[part])
            if self.predictor and len(codes) > 2 * STEPS:
                around = np.hstack([codes[: -2 * STEPS], codes[2 * STEPS :]])
                error = self.predictor(around) - codes[STEPS:-STEPS]
                surprise = np.sqrt(np.einsum("ij,ij->i", error, error) / error.shape[1])
                readings[1, wide.start + STEPS :][: len(error)] = surprise
        readings[0, ~subject.alive(starts, self.window, self.view)] = np.nan
        readings[1:, ~subject.alive(starts - self.window, 3 * self.window)] = np.nan
        readings[1:, -STEPS - 1 :] = np.nan  # the last window is out of step
        readings[readings > 1e9] = np.nan  # all of the bank overlaps this window
        return list(readings)

    def second_look(self, subject: Subject, distances: Floats32, search: Search) -> None:
        far = np.flatnonzero(distances > self.gate)
        starts = subject.starts(self.window)[far]
        for part in _chunks(len(far)):
            distances[far[part]] = search(self.codes(subject, starts[part]), starts[part])


def fit(
    subject: Subject, view: str, window: int, trusted: bool, predicts: bool
) -> tuple[Gauge, list[Floats32]] | None:
    """Learn from a channel, and read each of its windows against the others; None if unfit."""
    last = len(subject.dead) - window
    banked = np.arange(0, last + 1, max(window // 32, 1, last // (64 * _BANK)))
    banked = banked[subject.alive(banked, window, view)]
    if len(np.unique(banked // window)) < 4:
        return None
    is_thinned, banked = len(banked) > _BANK, spread_out(banked, _BANK)
    units, none = subject.views.units(view, banked, window), np.zeros((0, 0), np.float32)
    gauge = Gauge(view, window, units, none, none, 0, None)
    if view == "level":
        gauge.bank = subject.encode(np.zeros((1, FIELD), np.float32))
        is_steady = _is_steady(subject.views.levels(banked, window))
        return (gauge, gauge.read(subject)) if is_steady else None
    gauge.bank = gauge.codes(subject, banked)
    if view == "shape" and predicts:
        gauge.predictor = _predictor(subject, gauge, banked)

    readings = gauge.first_look(subject, _among_others(gauge, gauge.bank, banked, trusted))
    distances = readings[0]
    if is_thinned and len(known := np.flatnonzero(~np.isnan(distances))):
        gauge.gate = float(np.quantile(distances[known], 0.9))
        count = min(_RARE, len(known) // 10 + 1)
        worst = subject.starts(window)[known[np.argpartition(-distances[known], count - 1)[:count]]]
        rare = (worst[:, None] + np.arange(-2, 2) * max(window // 16, 1)).ravel()
        banked = np.union1d(banked, rare[subject.alive(rare, window, view)])
        gauge.full = gauge.codes(subject, banked)
        gauge.second_look(subject, distances, _among_others(gauge, gauge.full, banked, trusted))
    return gauge, readings


def _among_others(gauge: Gauge, bank: Floats32, banked: Places, trusted: bool) -> Search:
    """Search a channel's own windows, less those that overlap the one in question.

    In unchecked data a fault must not excuse its own repeat. There the windows are dealt into
    groups by time, and the distance is to the third nearest group.
    """
    reach = gauge.window + REACH * (gauge.view == "texture")
    block = min(max(4 * gauge.window, 256), banked[-1] // (2 * _GROUPS) + 1)
    group = banked // block % (1 if trusted or banked[-1] < SHORT else _GROUPS)
    parts = [(bank[group == number], banked[group == number]) for number in np.unique(group)]

    def search(codes: Floats32, starts: Places) -> Floats32:
        ends = starts - reach + 1, starts + reach
        found = [nearest(codes, x, tuple(map(at.searchsorted, ends))) for x, at in parts]
        return np.asarray(np.sort(found, axis=0)[min(_WITNESSES, len(found)) - 1])

    return search


def _is_steady(levels: Floats32) -> bool:
    """Whether a channel keeps to one range. One that wanders has no normal level to leave."""
    if len(levels) < 32:
        return False
    eighths = [np.quantile(part, [0.05, 0.5, 0.95]) for part in np.array_split(levels, 8)]
    low, middle, high = np.transpose(eighths)
    return bool(np.sort(np.abs(middle - np.median(middle)))[-2] <= 0.25 * np.median(high - low))


def _predictor(subject: Subject, gauge: Gauge, banked: Places) -> linear.Affine | None:
    window = gauge.window
    usable = subject.alive(banked - window, 3 * window)
    if len(np.unique(banked[usable] // window)) < 100:  # it would know fewer by heart
        return None
    x = np.hstack([gauge.codes(subject, banked[usable] + shift) for shift in (-window, window)])
    y, mean = gauge.bank[usable], x.mean(axis=0)
    gram = (x - mean).T.astype(float) @ (x - mean)
    penalty = (1e-3 * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram))
    matrix = np.linalg.solve(gram + penalty, (x - mean).T @ y).astype(np.float32)
    return linear.Affine(matrix, y.mean(axis=0) - mean @ matrix)


def _chunks(n: int) -> Iterator[slice]:
    return (slice(first, first + _CHUNK) for first in range(0, n, _CHUNK))
