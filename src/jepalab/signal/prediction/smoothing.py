"""The classical methods: four forms of exponential smoothing, and the seasonal median.

No setting is optimised. Each on a small grid counts by its likelihood, which is quicker and, on a
short series, steadier than the best one alone.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from jepalab.arrays import Floats
from jepalab.cpu.compiling import kernel
from jepalab.signal.kernels import Places
from jepalab.signal.prediction import seasons

_RECENT, _RECENT_CYCLES = 1000, 12  # the fit takes the longer of these
_FIRST_CYCLES = 6  # give the season that smoothing starts from
_MEDIAN_CYCLES = 6
_SEASON_LIMIT = 8  # times the mean error: the most that the season learns from
# In a longer cycle, such as a day's hours, one step says little of the next ones. So settings are
# judged further ahead, and the level may also follow slowly.
_FINE, _SLOW = 12, (0.001, 0.01)
_MOSTLY_ZERO = 0.3  # the share of zeros from which demand is intermittent
_NEGLIGIBLE = 0.01  # of the likeliest setting's weight


@dataclass(frozen=True)
class Form:
    """Holt and Winters' additive model of the values to a `power`, where 0 is the logarithm."""

    power: float
    drift: float  # the share of the long-run slope that goes on
    levels: tuple[float, ...] = (0.05, 0.15, 0.3, 0.5, 0.75, 1)  # rates of learning
    trends: tuple[float, ...] = (0,)
    dampings: tuple[float, ...] = (0,)
    seasons: tuple[float, ...] = (0.02, 0.1, 0.3, 0.5)


THETA = Form(0.5, 0.5)
WITH_DRIFT = Form(1, 1)
DAMPED_TREND = Form(0, 0, trends=(0.03, 0.1, 0.3), dampings=(0.8, 0.9, 0.98))
# The demand per step, slowly smoothed: unlike Croston's method, it falls when sales stop.
INTERMITTENT = Form(1, 0, levels=(0.005, 0.02, 0.05, 0.1, 0.2, 0.4), seasons=(0, 0.05, 0.2))


@dataclass(frozen=True)
class _Fitted:
    power: float
    season: Floats
    slope: float
    drift: float
    grid: Floats  # [settings, 4]: the rates of level, trend and season, and the damping
    weights: Floats
    error: float  # the mean square, in the values' own scale


class Smoothing:
    """Fitted to `values`, of which `zero` is 0 in the user's unit. It forecasts from any origin."""

    def __init__(self, values: Floats, zero: float, period: int, horizon: int) -> None:
        self.first = max(len(values) - max(_RECENT, _RECENT_CYCLES * period), 0)
        self._zero, x = zero, values[self.first :] - zero
        self._lead = max(min(horizon, period) // 2, 1) if period > _FINE else 1
        self._settling = min(len(x), max(24, 2 * period))
        is_intermittent = x.min() == 0 and (x == 0).mean() >= _MOSTLY_ZERO
        forms = [INTERMITTENT] if is_intermittent else [THETA, WITH_DRIFT, DAMPED_TREND]
        self._parts = [self._fit(form, x, period) for form in forms]
        errors = np.array([one.error for one in self._parts]) + 1e-100
        self._shares = 1 / errors / (1 / errors).sum()

    def __call__(self, values: Floats, origins: Places, horizon: int) -> Floats:
        """[origins, horizon]. The origins rise, and lie after `first`."""
        x, found = values[self.first : origins[-1]] - self._zero, np.zeros((len(origins), horizon))
        if len(x) < self._settling:
            x = values[self.first :][: self._settling] - self._zero
        for one, share in zip(self._parts, self._shares, strict=True):
            ahead = np.zeros_like(found)
            settings = (
                one.season,
                one.slope,
                one.drift,
                self._settling,
                self._lead,
                one.grid,
                one.weights,
            )
            _smooth(_to_power(x, one.power), *settings, origins - self.first, ahead)
            found += share * _from_power(ahead, one.power)
        return found + self._zero

    def _fit(self, form: Form, x: Floats, period: int) -> _Fitted:
        lowest = x.min()
        power = form.power if lowest > 0 else max(form.power, 0.5) if lowest == 0 else 1
        y = _to_power(x, power)
        season = seasons.shape(y[: _FIRST_CYCLES * period], period)
        slope, grid = _slope(y, period), _grid(form, period)
        settings = (
            season,
            slope,
            form.drift * slope,
            self._settling,
            self._lead,
            grid,
            np.zeros(len(grid)),
        )
        squares = _smooth(y, *settings, np.zeros(0, np.int64), np.zeros((0, 0))) + 1e-200
        weights = (squares.min() / squares) ** ((len(x) - 1) / (2 * self._lead))
        used = weights > _NEGLIGIBLE
        weights = weights[used] / weights[used].sum()
        # The slope of the way back at the mean value.
        stretch = x.mean() ** (1 - power) / (power or 1)
        error = float(weights @ squares[used] * stretch**2 / len(x))
        return _Fitted(power, season, slope, form.drift * slope, grid[used], weights, error)


def seasonal_median(values: Floats, origins: Places, period: int, horizon: int) -> Floats:
    """For each step, its place in the last few cycles: their mean, less the highest and lowest."""
    steps = np.arange(min(period, horizon))
    cycles = np.maximum(origins // period, 1)[:, None]
    starts = origins[:, None] - period * (1 + np.arange(_MEDIAN_CYCLES) % cycles)
    taken = values[np.maximum(starts[:, None] + steps[:, None], 0)]
    return np.sort(taken)[..., 1:-1].mean(axis=-1)[:, np.arange(horizon) % period]


def _slope(y: Floats, period: int) -> float:
    """The median change over an eighth of the series, which a step in the level hardly moves."""
    lag = min(max(len(y) // 8 // period, 1) * period, len(y) - 1)
    changes = np.sort(y[lag:] - y[:-lag])  # `np.median` is slow to start on a short series
    return float(changes[len(changes) // 2] + changes[(len(changes) - 1) // 2]) / 2 / lag


@cache
def _grid(form: Form, period: int) -> Floats:
    levels = form.levels + _SLOW * (period > _FINE)
    rates = levels, form.trends, form.seasons if period > 1 else (0,), form.dampings
    return np.array(list(product(*rates)), float)


def _to_power(x: Floats, power: float) -> Floats:
    if power == 1:
        return x
    return np.sqrt(np.maximum(x, 0)) if power else np.log(np.maximum(x, 1e-12))


def _from_power(y: Floats, power: float) -> Floats:
    if power == 1:
        return y
    return np.square(np.maximum(y, 0)) if power else np.exp(np.minimum(y, 100))


@kernel
def _smooth(
    y: Any,
    first_season: Any,
    slope: float,
    drift: float,
    settling: int,
    lead: int,
    grid: Any,
    weights: Any,
    origins: Any,
    ahead: Any,
) -> Any:
    """Each setting's summed squared error. Its forecasts are added to `ahead`, by its weight."""
    period, squares = len(first_season), np.zeros(len(grid))
    season = np.zeros(period)
    for index in range(len(grid)):
        rate, trend_rate, season_rate = grid[index, 0], grid[index, 1], grid[index, 2]
        damping = grid[index, 3]
        for place in range(period):
            season[place] = first_season[place]
        # The first level and trend come from smoothing the start backwards.
        level = y[settling - 1] - season[(settling - 1) % period]
        trend = -slope if damping else 0.0
        for at in range(settling - 2, -1, -1):
            error = y[at] - season[at % period] - (level + trend - drift)
            level += trend - drift + rate * error
            trend += rate * trend_rate * error
        reach, skip = 0.0, (lead - 1) % period
        for _ in range(lead):
            reach = damping * (1 + reach)
        trend, place, row, total, sizes = -trend, 1 % period, 0, 0.0, 0.0
        for at in range(1, len(y) + 1):
            while row < len(origins) and origins[row] == at:
                value, rise, later = level, trend, place
                for step in range(ahead.shape[1]):
                    rise *= damping
                    value += rise + drift
                    ahead[row, step] += weights[index] * (value + season[later])
                    later = later + 1 if later + 1 < period else 0
                row += 1
            if at + lead <= len(y):
                later = place + skip if place + skip < period else place + skip - period
                error = y[at + lead - 1] - (level + reach * trend + lead * drift + season[later])
                total += error * error
            if at < len(y):
                trend *= damping
                error = y[at] - season[place] - (level + trend + drift)
                level += trend + drift + rate * error
                trend += rate * trend_rate * error
                # A step in the level must not come back in every cycle.
                most = _SEASON_LIMIT * sizes / (at - 1) if at > period else abs(error)
                season[place] += season_rate * (1 - rate) * min(max(error, -most), most)
                sizes += abs(error)
                place = place + 1 if place + 1 < period else 0
        squares[index] = total
    return squares
