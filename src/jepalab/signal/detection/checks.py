"""Checks on rows: each difference from what is expected, and its recent means, against limits.

No check looks at a later row, so the same ones serve a file and a stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jepalab.arrays import Floats, Floats32
from jepalab.cpu.compiling import kernel
from jepalab.errors import check_range
from jepalab.signal.detection.expected import JUMP, LAGS, NOISE, Expectation

SPANS = (1, 8, 32, 128)  # rows in a mean
HISTORY = LAGS + SPANS[-1]  # rows before one that its score depends on
SAME_FAULT = 32  # rows; alarms closer than this are one
_PIECE_CELLS = 2**15


@dataclass(frozen=True)
class Checks:
    centre: Floats  # [channels], as is the next
    scale: Floats
    expectation: Expectation
    # [2, spans, kinds, channels + 1], upward and then downward
    usual: Floats32  # the extreme of an ordinary stretch
    room: Floats32  # from there to the limit; infinite for a check that is not made

    def scores(self, rows: Floats32, seconds: Floats | None) -> Floats32:
        """[spans, kinds, channels + 1, n - HISTORY]: 0 for the usual or unknown, 1 at the limit."""
        differences = self.expectation.differences(rows, seconds)
        found = means(differences, bounds_of(self.usual, self.room))
        _score(
            found.reshape(-1, found.shape[3]), self.usual.reshape(2, -1), self.room.reshape(2, -1)
        )
        return found


def check_sensitivity(sensitivity: float) -> float:
    check_range("`sensitivity=`", sensitivity, 0.1, 10)
    return sensitivity


def standardised(values: Floats, centre: Floats | float, scale: Floats | float) -> Floats32:
    with np.errstate(over="ignore"):
        return np.asarray(((values - centre) / scale).clip(-1e6, 1e6), np.float32)


def bounds_of(usual: Floats32, room: Floats32) -> Floats32:
    """The limits of single rows, [2, kinds, columns]. A channel's noise has that of its jumps."""
    bounds = usual[:, 0] + room[:, 0]
    bounds[0, NOISE, :-1] = bounds[:, JUMP, :-1].max(axis=0)
    return np.asarray(bounds)


def means(differences: Floats32, bounds: Floats32) -> Floats32:
    """[kinds, columns, n] -> [spans, kinds, columns, n - the longest span], NaN over gaps.

    A value past its `bounds` is an alarm by itself. It counts as 0, so as not to linger.
    """
    kinds, columns, count = differences.shape
    found = np.empty((len(SPANS), kinds, columns, count - SPANS[-1]), np.float32)
    _means(differences, np.ascontiguousarray(bounds, np.float32), found)
    return found


@kernel
def _means(differences: Any, bounds: Any, found: Any) -> None:
    kinds, columns, count = differences.shape
    sums, gaps, longest = np.zeros(count + 1), np.zeros(count + 1, np.int64), SPANS[-1]
    for kind in range(kinds):
        for column in range(columns):
            own, high, low = (
                differences[kind, column],
                bounds[0, kind, column],
                bounds[1, kind, column],
            )
            for at in range(count):
                value = own[at]
                if np.isnan(value) and kind < JUMP and at:  # one lost row is like the one before
                    value = own[at - 1]
                is_gap = np.isnan(value)
                sums[at + 1] = sums[at] + (value if -low <= value <= high else 0)
                # A jump is unknown for long after a gap, and 0 is a fair guess for it.
                gaps[at + 1] = gaps[at] + (is_gap and kind < JUMP)
            for at in range(longest, count):
                found[0, kind, column, at - longest] = own[at]
            for index in range(1, len(SPANS)):
                span = SPANS[index]
                for at in range(longest + 1, count + 1):
                    is_known = gaps[at] - gaps[at - span] <= span // 32
                    mean = (sums[at] - sums[at - span]) / span if is_known else np.nan
                    found[index, kind, column, at - longest - 1] = mean


@kernel
def _score(found: Any, usual: Any, room: Any) -> None:
    for row in range(len(found)):
        for at in range(found.shape[1]):
            up = (found[row, at] - usual[0, row]) / room[0, row]
            down = (-found[row, at] - usual[1, row]) / room[1, row]
            found[row, at] = up if up > 0 else down if down > 0 else 0


def pieces(
    rows: Floats32, seconds: Floats | None, start: int, stop: int, ahead: int = 0
) -> Iterator[tuple[slice, Floats32, Floats | None]]:
    """Parts of `start:stop`, each with its rows and times, `HISTORY` before and `ahead` after."""
    size = max(_PIECE_CELLS // rows.shape[1], 4 * HISTORY)
    for first in range(start, stop, size):
        last = min(first + size, stop)
        own = slice(max(first - HISTORY, 0), last + ahead)
        lacking = max(HISTORY - first, 0), max(last + ahead - len(rows), 0)
        piece, times = rows[own], None if seconds is None else seconds[own]
        if any(lacking):
            piece = np.pad(piece, [lacking, (0, 0)], constant_values=np.nan)
            times = None if times is None else np.pad(times, lacking)
        yield slice(first, last), piece, times
