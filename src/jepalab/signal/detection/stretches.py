"""From a score for each sample to separate stretches, worst first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats32
from jepalab.cpu.compiling import kernel

_FREE, _SKIRT, _TAKEN = range(3)


def above(scores: Floats32, line: float, at_least: int) -> list[tuple[int, int, int]]:
    """Start, stop and peak of every hill that passes `line`, then of lower ones up to `at_least`.

    A hill reaches down to half its height; a bump on its side is no hill of its own. If there are
    too few, bumps count too, and then single samples. NaN belongs to nothing.
    """
    known = scores[~np.isnan(scores)]
    base = min(float(np.median(known[:: 1 + len(known) // 10**5])), line / 2) if len(known) else 0
    state = np.where(np.isnan(scores), _SKIRT, _FREE).astype(np.int8)
    found = _hills(scores, state, _tops(scores, scores > line), base, 0.5, len(scores))
    for share in (0.5, 0.9, 1.0):
        if len(found) >= at_least:
            break
        if share > 0.5:
            state[(state == _SKIRT) & ~np.isnan(scores)] = _FREE
        free = (state == _FREE) & ~(scores > line) if share < 1 else state == _FREE
        places = _tops(scores, free) if share < 1 else _by_height(scores, np.flatnonzero(free))
        found += _hills(scores, state, places, base, share, at_least - len(found))
    return found


def _tops(scores: Floats32, allowed: NDArray[np.bool_]) -> NDArray[np.intp]:
    top = allowed.copy()
    top[1:] &= ~(scores[:-1] >= scores[1:])
    top[:-1] &= ~(scores[1:] > scores[:-1])
    return _by_height(scores, np.flatnonzero(top))


def _by_height(scores: Floats32, places: NDArray[np.intp]) -> NDArray[np.intp]:
    return places[np.argsort(-scores[places], kind="stable")]


def _hills(
    scores: Floats32, state: Any, tops: Any, base: float, share: float, most: int
) -> list[tuple[int, int, int]]:
    found = np.empty((min(most, len(tops)), 3), np.int64)
    count = _climb_down(scores, state, tops, base, share, found)
    return [(start, stop, peak) for start, stop, peak in found[:count].tolist()]


@kernel
def _climb_down(scores: Any, state: Any, tops: Any, base: float, share: float, found: Any) -> int:
    count = 0
    for peak in tops:
        if count == len(found):
            break
        if state[peak] != _FREE:
            continue
        level = np.inf if share == 1 else base + share * (scores[peak] - base)
        start, stop = peak, peak + 1
        while start and scores[start - 1] > level and state[start - 1] == _FREE:
            start -= 1
        while stop < len(scores) and scores[stop] > level and state[stop] == _FREE:
            stop += 1
        joined = (start and scores[start - 1] > level) or (
            stop < len(scores) and scores[stop] > level
        )
        state[start:stop] = _SKIRT if joined else _TAKEN
        if not joined:
            found[count, 0], found[count, 1], found[count, 2] = start, stop, peak
            count += 1
    return count
