"""Fitting the checks: how far each difference may go.

The data is cut into stretches, and the median of their extremes is the usual one. A limit lies as
far beyond that as a bell curve of that reach would go very seldom, which is about twice as far out.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jepalab.arrays import Floats, Floats32
from jepalab.signal.detection import expected
from jepalab.signal.detection.checks import SPANS, Checks, bounds_of, means, pieces, standardised
from jepalab.signal.detection.expected import (
    CALENDAR,
    JUMP,
    KINDS,
    LAGS,
    NOISE,
    RANGE,
    RELATION,
    Expectation,
)
from jepalab.tables.series import Mask

_STRETCHES, _FOLDS = 16, 4  # what happens in over half of the stretches is normal
_RARITY, _JUMP_RARITY = 10, 5  # minus the logarithm of a limit's chance; jumps have longer tails
_LEAST_ROOM, _LEAST_JUMP_ROOM = 0.15, 0.5  # in deviations, and in usual jumps
_WANDER = 8  # times the room at most, for a level that has not settled in the normal data
_SPANS = np.array(SPANS)[:, None, None]


@dataclass(frozen=True)
class Standard:
    """Channels as one array [n, channels] of standard units, with NaN where they are unknown."""

    rows: Floats32
    centre: Floats
    scale: Floats


def standard(columns: Sequence[tuple[Floats, Mask]], known: int | None) -> Standard:
    """Of values and whether each is unknown, in units from the first `known` rows."""
    rows = np.empty((len(columns[0][0]), len(columns)), np.float32)
    units = np.array([_units(x[:known], unknown[:known]) for x, unknown in columns]).T
    for index, (values, unknown) in enumerate(columns):
        rows[:, index] = np.where(unknown, np.nan, standardised(values, *units[:, index]))
    return Standard(rows, *units)


def _units(values: Floats, unknown: Mask) -> tuple[float, float]:
    """The mean and deviation without the wildest values. A constant gets a trace of its size."""
    some = (values if unknown.all() else values[~unknown])[:: 1 + len(values) // 2**17]
    low, middle, high = np.quantile(some := some.astype(float), [0.01, 0.5, 0.99])
    if high == low:
        return middle, 0.2 * np.abs(some - middle).max() or 1e-6 * abs(middle) or 1e-12
    inner = (some.clip(low, high) - middle) / (high - low)  # or its squares might overflow
    return middle + (high - low) * inner.mean(), (high - low) * inner.std()


def fit(data: Standard, seconds: Floats | None, known: int | None, trusted: bool) -> Checks:
    """From the first `known` rows. Unless they are `trusted`, they may hold faults."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty stretches
        rows, seconds = data.rows[:known], None if seconds is None else seconds[:known]
        edges = np.linspace(0, len(rows), _STRETCHES + 1).astype(int)
        levels = np.array([np.nanmean(rows[a:b], axis=0) for a, b in pairwise(edges)])
        slack = 0.01 + 1e4 * _drift(levels, 1) ** 6  # a channel that wanders counts for little
        count = len(rows) - LAGS
        order = LAGS + np.random.default_rng(0).choice(count, min(count, 2**19), replace=False)
        how = expected.choose_calendar(rows, seconds, order), slack
        folds = [whole := expected.fit(rows, seconds, order, *how)]
        if trusted:  # the fit knows its own rows, and so they look better than new ones will
            cuts = pairwise(edges[:: _STRETCHES // _FOLDS])
            others = (order[(order < a) | (order >= b)] for a, b in cuts)
            folds = [expected.fit(rows, seconds, used, *how) for used in others]
        bounds = np.full((2, len(KINDS), rows.shape[1] + 1), np.inf, np.float32)
        for _ in range(1 if trusted else 2):  # faults must not stretch the limits of the means
            usual, room = _limits(*_survey(rows, seconds, edges, folds, bounds), rows, trusted)
            bounds = bounds_of(usual, room)
    return Checks(data.centre, data.scale, whole, usual, room)


def _survey(
    rows: Floats32,
    seconds: Floats | None,
    edges: Floats,
    folds: Sequence[Expectation],
    bounds: Floats32,
) -> tuple[Floats, Floats, Floats]:
    """For each stretch and check: its extremes up and down, its mean, and its mean square."""
    shape = (len(SPANS), *bounds.shape[1:])
    extremes, sums = np.full((_STRETCHES, 2, *shape), np.nan), np.zeros((_STRETCHES, 3, *shape))
    for index, (start, stop) in enumerate(pairwise(edges.tolist())):
        expectation = folds[index * len(folds) // _STRETCHES]
        for _, own, times in pieces(rows, seconds, start, stop):
            found = means(expectation.differences(own, times), bounds)
            ends = np.fmax.reduce(found, axis=3), -np.fmin.reduce(found, axis=3)
            np.fmax(extremes[index], ends, out=extremes[index])
            some = found[..., :: 1 + (stop - start) // 2048 | 1]
            some = np.where(is_known := ~np.isnan(some), some, 0)
            sums[index] += [x.sum(axis=3) for x in (some, some * some, is_known)]
    return extremes, sums[:, 0] / sums[:, 2], sums[:, 1] / sums[:, 2]


def _limits(
    extremes: Floats, levels: Floats, squares: Floats, rows: Floats32, trusted: bool
) -> tuple[Floats32, Floats32]:
    count, size = rows.shape
    usual, mean = np.nanmedian(extremes, axis=0), np.nanmedian(levels, axis=0)
    deviation = np.sqrt(np.nanmedian(squares - 2 * levels * mean + mean**2, axis=0).clip(0))
    reach = usual - np.array([mean, -mean])
    # A lopsided or long tail reaches farther in a stretch than a bell of that deviation would.
    bell_reach = np.sqrt(2 * np.log(np.maximum(count / _STRETCHES / _SPANS, 3))) - 0.5
    bell = np.maximum(deviation, reach / bell_reach)
    rarity = _RARITY + _JUMP_RARITY * (np.arange(len(KINDS)) >= JUMP)[:, None]
    room = np.sqrt(reach**2 + 2 * rarity * bell**2) - reach
    # A wave turns at the same height each time, so its limit can be close.
    if trusted:
        scatter = np.nanstd(extremes, axis=0)
    else:
        scatter = 1.48 * np.nanmedian(np.abs(extremes - usual), axis=0)
    room = np.where(reach < 2.2 * deviation, np.minimum(room, 15 * scatter), room)
    drift = _drift(levels, deviation**2)
    room *= np.minimum(1 + 20 * drift**6, _WANDER) if trusted else 1 + 0.3 * drift**2
    room *= 1 + 6 * _SPANS / count  # few means understate their spread
    if trusted:  # normal has not shown all that it does, least of all where its tail is long
        room[:, 0] *= np.fmin(np.sqrt(bell / deviation), 2)[:, 0]
        room *= 1 + 30 / count
        room = np.maximum(room, 1.3 * (np.nanmax(extremes, axis=0) - usual))

    room = np.maximum(room, _LEAST_ROOM)
    room[:, :, JUMP:] = np.maximum(room[:, :, JUMP:], _LEAST_JUMP_ROOM)
    grains = [_grain(column) for column in rows[:: 1 + count // 2**14].T]
    room[:, 0, :RELATION, :size] = np.maximum(room[:, 0, :RELATION, :size], 1.5 * np.array(grains))
    unused = np.isnan(room) | np.isnan(usual[:, :1]) | (count < 8 * _SPANS)
    unused[1, :, NOISE] = unused[1, :, :, size] = True  # less than usual is no fault
    unused[:, 1:, JUMP] = unused[:, 0, NOISE, :size] = True  # each says what the other does
    unused[:, :, RELATION] |= trusted & (drift[0, RELATION] > 0.5)  # two trends, and no relation
    for kind, share in ((CALENDAR, 0.8), (RELATION, 0.5)):  # only where it tells something new
        unused[:, :, kind, :size] |= ~(deviation[0, kind] < share * deviation[0, RANGE])[:size]
    return np.nan_to_num(usual).astype(np.float32), np.where(unused, np.inf, room).astype(
        np.float32
    )


def _grain(column: Floats32) -> float:
    """The step of a sensor that has few values. One that all but never moves has none."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return float(np.diff(values).min()) if counts.max(initial=0) < 0.98 * counts.sum() else 0


def _drift(levels: Floats, variance: Floats | float) -> Floats:
    """From 0 to 1: how far the stretches' levels follow on each other, and make up the variance."""
    spread = np.nanvar(levels, axis=0)
    following = 1 - np.nanmean(np.square(np.diff(levels, axis=0)), axis=0) / (2 * spread + 1e-30)
    return np.asarray(
        np.nan_to_num(following.clip(0, 1) * np.minimum(2 * spread / (variance + 1e-12), 1))
    )
