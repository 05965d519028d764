"""One view at one window length: how far each window is from normal, and how surprising."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jepalab import linear
from jepalab.arrays import Floats32
from jepalab.signal.detection.views import REACH, Views
from jepalab.signal.kernels import Places, nearest, spread_out
from jepalab.tables.series import Mask, count_between

Encode = Callable[[Floats32], Floats32]
Distances = Callable[[Floats32, Places], Floats32]  # windows' codes and starts -> their distances

STEPS = 4  # windows start a quarter of their length apart
SHORT = 500  # samples: in fewer, one fault spoils too many windows to be outvoted
_BANK, _RARE = 2048, 256  # normal windows kept: spread evenly, and those the others cover worst
_GROUPS, _WITNESSES = 8, 3
_CHUNK = 2**15


@dataclass(frozen=True)
class PreparedChannel:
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
class Detector:
    view: str
    window: int
    units: Floats32
    bank: Floats32  # [windows, code]
    full: Floats32  # the bank with rare windows, for when it has nothing within `gate`; or empty
    gate: float
    predictor: linear.Affine | None  # in models from 0.1.0: to a code from those around it

    def codes(self, prepared: PreparedChannel, starts: Places) -> Floats32:
        return prepared.encode(prepared.views.fields(self.view, starts, self.window, self.units))

    def read(self, prepared: PreparedChannel) -> list[Floats32]:
        """Distances, then any surprises, of a channel that played no part in the fit."""
        return self.first_look(prepared, lambda codes, _: self.distances(codes))

    def distances(self, codes: Floats32) -> Floats32:
        found = nearest(codes, self.bank)
        if len(self.full) and (far := found > self.gate).any():
            found[far] = nearest(codes[far], self.full)
        return found

    def first_look(self, prepared: PreparedChannel, search: Distances) -> list[Floats32]:
        starts = prepared.starts(self.window)
        readings = np.full((1 + bool(self.predictor), len(starts)), np.nan, np.float32)
        for part in _chunks(len(starts)):
            wide = slice(max(part.start - STEPS, 0), part.stop + STEPS)
            codes, inner = self.codes(prepared, starts[wide]), part.start - wide.start
            readings[0, part] = search(codes[inner : inner + _CHUNK], starts[part])
            if self.predictor and len(codes) > 2 * STEPS:
                around = np.hstack([codes[: -2 * STEPS], codes[2 * STEPS :]])
                error = self.predictor(around) - codes[STEPS:-STEPS]
                surprise = np.sqrt(np.einsum("ij,ij->i", error, error) / error.shape[1])
                readings[1, wide.start + STEPS :][: len(error)] = surprise
        readings[0, ~prepared.alive(starts, self.window, self.view)] = np.nan
        readings[1:, ~prepared.alive(starts - self.window, 3 * self.window)] = np.nan
        readings[1:, -STEPS - 1 :] = np.nan  # the last window is out of step
        readings[readings > 1e9] = np.nan  # all of the bank overlaps this window
        return list(readings)

    def second_look(
        self, prepared: PreparedChannel, distances: Floats32, search: Distances
    ) -> None:
        far = np.flatnonzero(distances > self.gate)
        starts = prepared.starts(self.window)[far]
        for part in _chunks(len(far)):
            distances[far[part]] = search(self.codes(prepared, starts[part]), starts[part])


def fit(
    prepared: PreparedChannel, view: str, window: int, trusted: bool
) -> tuple[Detector, Floats32] | None:
    """Learn from a channel, and read each of its windows against the others; None if unfit."""
    last = len(prepared.dead) - window
    banked = np.arange(0, last + 1, max(window // 32, 1, last // (64 * _BANK)))
    banked = banked[prepared.alive(banked, window, view)]
    if len(np.unique(banked // window)) < 4:
        return None
    is_thinned, banked = len(banked) > _BANK, spread_out(banked, _BANK)
    units, none = prepared.views.units(view, banked, window), np.zeros((0, 0), np.float32)
    detector = Detector(view, window, units, none, none, 0, None)
    detector.bank = detector.codes(prepared, banked)
    (distances,) = detector.first_look(
        prepared, _among_others(detector, detector.bank, banked, trusted)
    )
    if is_thinned and len(known := np.flatnonzero(~np.isnan(distances))):
        detector.gate = float(np.quantile(distances[known], 0.9))
        count = min(_RARE, len(known) // 10 + 1)
        worst = prepared.starts(window)[
            known[np.argpartition(-distances[known], count - 1)[:count]]
        ]
        rare = (worst[:, None] + np.arange(-2, 2) * max(window // 16, 1)).ravel()
        rare = np.setdiff1d(rare[prepared.alive(rare, window, view)], banked)
        banked, order = np.unique(np.append(banked, rare), return_index=True)
        more = [detector.codes(prepared, rare)] if len(rare) else []
        detector.full = np.concatenate([detector.bank, *more])[order]
        detector.second_look(
            prepared, distances, _among_others(detector, detector.full, banked, trusted)
        )
    return detector, distances


def _among_others(detector: Detector, bank: Floats32, banked: Places, trusted: bool) -> Distances:
    """Search a channel's own windows, less those that overlap the one in question.

    In unchecked data a fault must not excuse its own repeat. There the windows are dealt into
    groups by time, and the distance is to the third nearest group.
    """
    reach = detector.window + REACH * (detector.view == "texture")
    block = min(max(4 * detector.window, 256), banked[-1] // (2 * _GROUPS) + 1)
    group = banked // block % (1 if trusted or banked[-1] < SHORT else _GROUPS)
    parts = [(bank[group == number], banked[group == number]) for number in np.unique(group)]

    def search(codes: Floats32, starts: Places) -> Floats32:
        ends = starts - reach + 1, starts + reach
        found = [nearest(codes, x, tuple(map(at.searchsorted, ends))) for x, at in parts]
        return np.asarray(np.sort(found, axis=0)[min(_WITNESSES, len(found)) - 1])

    return search


def _chunks(n: int) -> Iterator[slice]:
    return (slice(first, first + _CHUNK) for first in range(0, n, _CHUNK))
