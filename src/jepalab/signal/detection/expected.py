"""What a row is expected to hold: from the clock, the rows before it, and its other channels.

Rows are [n, channels] in standard units, with NaN where nothing was measured.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import linear
from jepalab.arrays import Floats, Floats32
from jepalab.cpu.compiling import kernel

# How a row can differ: its value from the mean, from the habit at that time, from what the other
# channels say and from what its past says; and the size of that last difference.
KINDS = ("range", "calendar", "relation", "jump", "noise")
RANGE, CALENDAR, RELATION, JUMP, NOISE = range(len(KINDS))
LAGS = 16  # rows that a prediction starts from
_DAY, _WEEK = 86_400, 7 * 86_400
_MOST_SLOTS = 288  # in a day
_CYCLES = 4  # weeks; in fewer, no habit can be checked. A daily one needs a weekend in it
_LEAST_SPREAD = 0.25  # of the mean one
_SAMPLE_CELLS, _SAMPLE_WINDOWS = 2**18, 2**13

type Calendar = tuple[int, int]  # a period in seconds, or 0 for none, and its number of slots


@dataclass(frozen=True)
class Expectation:
    weights: Floats  # [channels, LAGS + 1]: of the rows before, and a constant
    usual_jump: Floats  # [channels]: the mean error of that prediction
    relation: Floats  # [channels, channels]: to each one's difference from what the others say
    whitening: Floats  # [2, channels, channels]: of values, and of jumps
    sizes: Floats  # [channels + 2]: the usual one of each jump, and of whitened values and jumps
    profile: Floats  # [slots, 2, channels]: at each time, the usual value or NaN, and its spread
    period: int

    def differences(self, rows: Floats32, seconds: Floats | None) -> Floats32:
        """[kinds, channels + 1, n - LAGS]. The last column is of all channels together."""
        now, size = rows[LAGS:], rows.shape[1]
        found = np.full((len(KINDS), size + 1, len(now)), np.nan, np.float32)
        jumps = np.empty(now.shape)
        _errors(rows, self.weights, jumps)
        jumps /= self.usual_jump
        found[RANGE, :size], found[JUMP, :size] = now.T, jumps.T
        found[NOISE, :size] = (np.abs(jumps) - self.sizes[:size]).T
        if self.period and seconds is not None:
            times = seconds[LAGS:]
            habit = self.profile[_slots(np.nan_to_num(times), (self.period, len(self.profile)))]
            found[CALENDAR, :size] = np.where(
                np.isnan(times), np.nan, ((now - habit[:, 0]) / habit[:, 1]).T
            )
        if size > 1:
            found[RELATION, :size] = (now @ self.relation).T
            found[RELATION, size] = _sizes(now, self.whitening[0]) - self.sizes[size]
            found[NOISE, size] = _sizes(jumps, self.whitening[1]) - self.sizes[size + 1]
        return found


def fit(
    rows: Floats32,
    seconds: Floats | None,
    used: NDArray[np.intp],
    calendar: Calendar,
    slack: Floats,
) -> Expectation:
    """From the rows numbered `used`, which are in random order and `LAGS` or more.

    `slack` is added to each channel's variance where they are judged together.
    """
    size = rows.shape[1]
    some = used[: max(_SAMPLE_CELLS // size, 8 * size)]
    low, high = np.nan_to_num(np.nanquantile(rows[some], [0.002, 0.998], axis=0))
    low, high = low - 0.1 * (high - low), high + 0.1 * (high - low)  # no wild value sets the fit
    windows = some[:_SAMPLE_WINDOWS, None] + np.arange(-LAGS, 1)
    weights, jumps = np.zeros((size, LAGS + 1)), np.zeros((len(windows), size))
    usual_jump = np.ones(size)
    for index in range(size):
        x = rows[windows, index].clip(low[index], high[index]).astype(float)
        if (is_whole := ~np.isnan(x).any(axis=1)).sum() > 2 * LAGS:
            weights[index] = own = _predictor(x[is_whole], slack[index] < 1)
            errors = x[is_whole, -1] - x[is_whole, :-1] @ own[:-1] - own[-1]
            usual_jump[index] = max(np.abs(errors).mean(), 0.01)
            jumps[is_whole, index] = errors / usual_jump[index] * is_whole.mean() ** -0.5
    values = np.nan_to_num(rows[some].clip(low, high)).astype(float)
    covariance = values.T @ values / len(values)
    precision = np.linalg.inv(covariance + 1e-3 * np.eye(size))
    spreads = covariance + np.diag(slack), jumps.T @ jumps / len(jumps) + 0.1 * np.eye(size)
    whitening = np.linalg.inv(np.linalg.cholesky(spreads)).swapaxes(1, 2)
    together = [_sizes(x, w).mean() for x, w in zip((values, jumps), whitening, strict=True)]
    sizes = np.append(np.where(usual_jump > 0.01, 1, np.abs(jumps).mean(axis=0)), together)
    profile: Floats = np.zeros((0, 2, size))
    if calendar[0] and seconds is not None:
        profile = _profile(rows[some], _slots(seconds[some], calendar), calendar[1])
    relation = precision / precision.diagonal()
    return Expectation(weights, usual_jump, relation, whitening, sizes, profile, calendar[0])


@kernel
def _errors(rows: Any, weights: Any, errors: Any) -> None:
    for at in range(len(errors)):
        for channel in range(errors.shape[1]):
            guess = weights[channel, LAGS]
            for lag in range(LAGS):
                guess += weights[channel, lag] * rows[at + lag, channel]
            errors[at, channel] = rows[at + LAGS, channel] - guess


def _sizes(rows: Floats, whitening: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(rows @ whitening).sum(axis=1) / len(whitening)))


def _predictor(x: Floats, is_steady: bool) -> Floats:
    """From [n, LAGS + 1], the weights for the last column. Ridge pulls it toward the row before.

    Only a steady channel is drawn back to its mean, or a new level would look like many jumps.
    """
    last = x[:, -2:-1]
    fitted = linear.fit(
        np.hstack([x[:, :-2] - last, last * is_steady]), x[:, -1:] - last, 1e-9, 1e-6
    )
    weights = np.append(fitted.matrix[:, 0], fitted.offset)
    weights[LAGS - 1] += 1 - weights[: LAGS - 1].sum()
    return weights


def _slots(seconds: Floats, calendar: Calendar) -> NDArray[np.intp]:
    period, count = calendar
    return np.asarray(np.rint(seconds % period * (count / period)).astype(np.intp) % count)


def _profile(rows: Floats, slots: NDArray[np.intp], count: int) -> Floats:
    """Quiet hours vary less than busy ones, so the spread is a line over the usual value."""
    usual, spreads = _medians(rows, slots, count), np.ones((count, rows.shape[1]))
    for index, (values, habit) in enumerate(zip(rows.T, usual[slots].T, strict=True)):
        errors, habit = np.abs(values - habit)[known := ~np.isnan(values)], habit[known]
        if len(errors) and (errors := np.minimum(errors, np.quantile(errors, 0.98))).any():
            line = linear.fit(habit[:, None], errors[:, None] / errors.mean(), 1e-6)
            spreads[:, index] = np.maximum(line(usual[:, index, None])[:, 0], _LEAST_SPREAD)
    return np.stack([usual, spreads], axis=1)


def _medians(rows: Floats, slots: NDArray[np.intp], count: int) -> Floats:
    """[count, channels], with NaN for a slot that has no value."""
    found = np.full((count, rows.shape[1]), np.nan)
    for index, column in enumerate(rows.T):
        own, values = slots[known := ~np.isnan(column)], column[known]
        ordered, sizes = values[np.lexsort((values, own))], np.bincount(own, minlength=count)
        starts, sizes = (sizes.cumsum() - sizes)[has := sizes > 0], sizes[has]
        found[has, index] = (ordered[starts + sizes // 2] + ordered[starts + (sizes - 1) // 2]) / 2
    return found


def choose_calendar(rows: Floats32, seconds: Floats | None, used: NDArray[np.intp]) -> Calendar:
    """The day or the week, if its habit foretells rows that it was not learned from."""
    best, least = (0, 0), 0.9
    if seconds is None or not (step := np.median(np.diff(seconds[: 2**16]))) > 0:
        return best
    some = used[: _SAMPLE_CELLS // rows.shape[1]]
    rows, seconds = rows[some], seconds[some]
    plain = np.nanmean(np.abs(rows), axis=0)
    for period in (_DAY, _WEEK):
        calendar = period, min(round(period / step), _MOST_SLOTS * period // _DAY)
        if calendar[1] < 3 or np.ptp(seconds) < max(_CYCLES * period, _WEEK):
            continue
        slots, errors = _slots(seconds, calendar), np.abs(rows)
        for fold in (seconds // period % _CYCLES == number for number in range(_CYCLES)):
            guesses = np.nan_to_num(_medians(rows[~fold], slots[~fold], calendar[1]))
            errors[fold] = np.abs(rows[fold] - guesses[slots[fold]])
        if (error := (np.nanmean(errors, axis=0) / plain)[plain > 1e-6].min(initial=1)) < least:
            best, least = calendar, 0.95 * error
    return best
