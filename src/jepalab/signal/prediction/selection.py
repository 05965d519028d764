"""Fitting every way to forecast, and weighing them on a validation stretch."""

from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from jepalab.arrays import Floats
from jepalab.cube.encoder import Encoder
from jepalab.signal.kernels import Places
from jepalab.signal.prediction import intervals, readouts, seasons
from jepalab.signal.prediction.combination import MEDIAN, SMOOTHING, Combination, classical
from jepalab.signal.prediction.history import History
from jepalab.signal.prediction.readouts import Inputs, Method, Moments, Readout

BASELINES = ("last value", "seasonal repeat", "ridge")
_ROWS_FOR_RIDGE, _VALUES_FOR_CODES = 64, 1000
_LONG = 100  # samples of validation from which its errors alone give the intervals
_DOUBT = 100  # samples of validation at which a rival to smoothing has its error doubled
_PICKED = 5  # and a readout's is doubled if validation has the root of this many horizons
_LEAST_POWER, _NEGLIGIBLE = 3, 0.15
_FAMILIES = {
    "ridge": ("window", "window + level"),
    "codes": ("codes",),
    "codes and window": ("codes + window", "codes + window + level"),
}


@dataclass(frozen=True)
class Choice:
    """What validation decided. The readouts are refitted with the validation data too."""

    methods: dict[str, Method]  # all but the classical ones, which are fitted to each series
    weights: dict[str, float]
    margins: list[Floats]  # half an interval's width, by channel and step
    lookback: int
    validation: dict[str, Any] | None


def table(
    names: list[str], squares: Floats, weights: dict[str, float], coverage: float | None
) -> dict[str, Any]:
    """`squares` is [channels, methods]: those of `names`, and then their combination."""
    *each, combined = squares.mean(axis=0).tolist()
    errors = dict(zip(names, each, strict=True))
    return {
        "mse": combined,
        "method": next(iter(weights)),
        "coverage": coverage,
        "readouts": {name: e for name, e in errors.items() if name not in BASELINES},
        "baselines": {name: errors[name] for name in BASELINES if name in errors},
    }


def with_combined(squares: Floats, misses: list[Floats]) -> Floats:
    """With a last column for the combination, from its errors on each channel."""
    return np.column_stack([squares, [np.nanmean(np.square(miss)) for miss in misses]])


def choose(
    data: History, training: int, size: int, coverage: float, seed: int, refit: bool
) -> Choice:
    """Fit on samples before `training`, and judge on the known ones from there on.

    `size` is that of the series to be forecast, which may be another and shorter one.
    """
    horizon, known = data.horizon, data.known
    if training == known:
        return Choice({}, {SMOOTHING: 1.0}, _own_margins(data, coverage), 1, None)
    longest = min(training // 4, size // 2, seasons.LONGEST)
    cycles = seasons.peaks([values[:training] for values in data.channels], longest)
    wanted = {16, max(horizon, 48), 4 * max(horizon, 48), 2 * cycles[0]}
    lookbacks = sorted({min(length, longest) for length in wanted})
    reach = max(lookbacks + cycles)
    held = data.origins(training, known, reach)

    encoder = None
    if known * len(data.channels) >= _VALUES_FOR_CODES:
        encoder = Encoder(6, 5, passes=8, leak=0.4, input_scale=1.5, history=2, seed=seed)
    windows = [Inputs(length, encoder) for length in lookbacks if known >= _ROWS_FOR_RIDGE]
    ensembles = _ensembles(data, windows, training, held) if windows else {}
    repeats = [readouts.repeat(period, horizon) for period in cycles]
    own: dict[str, Method] = {
        "last value": readouts.repeat(1, horizon),
        "seasonal repeat": repeats[
            data.mean_squares(repeats, held, reach)[0].mean(axis=0).argmin()
        ],
    }
    own |= {name: _mean_of(ensemble) for name, ensemble in ensembles.items()}
    methods = classical(data, training) | own
    squares, typical = data.mean_squares([*methods.values()], held, reach)
    errors = dict(zip(methods, typical.mean(axis=0).tolist(), strict=True))
    # The readouts are much alike, so only the best of them takes part.
    best = sorted(ensembles, key=lambda name: squares[:, [*methods].index(name)].mean())[:1]
    rivals = {name: errors[name] for name in methods if name in best or name not in own}
    if best and size < 2 * max(data.periods):  # too few for the classical methods to see the cycle
        rivals = {best[0]: errors[best[0]]}
    weights = _weights(rivals, known - training, horizon)

    misses = data.errors(Combination(data, methods, weights), held, reach)
    squares = with_combined(squares, misses)
    measured = None
    if known - training >= max(_LONG, 2 * horizon):
        margins = intervals.from_validation(misses, coverage)
        early, late = zip(*(np.array_split(miss, 2) for miss in misses), strict=True)
        if all(map(len, late)):
            measured = intervals.share_within(late, intervals.from_validation(early, coverage))
    else:
        gains = np.minimum((squares[:, -1] + 1e-24) / (squares[:, 0] + 1e-24), 1)
        share = 1 - weights.get(SMOOTHING, 0)
        margins = _own_margins(data, coverage)
        margins = [x * gain ** (share / 2) for x, gain in zip(margins, gains, strict=True)]
    if refit:
        own |= _refitted(data, ensembles)
    return Choice(own, weights, margins, reach, table([*methods], squares, weights, measured))


def _weights(errors: dict[str, float], samples: int, horizon: int) -> dict[str, float]:
    """Largest first. The more whole horizons validation has, the more a lower error counts."""
    trials, doubt = samples / horizon, _DOUBT / samples
    # A readout was picked from many on these same trials, which flatters it.
    picked = max(doubt, _PICKED / trials**2)
    doubts = [1 + {SMOOTHING: 0, MEDIAN: doubt}.get(name, picked) for name in errors]
    doubted = np.array([*errors.values()]) * doubts + 1e-24
    weights = (doubted.min() / doubted) ** max((trials / 2) ** 2, _LEAST_POWER)
    weights[weights < _NEGLIGIBLE] = 0
    pairs = zip(errors, (weights / weights.sum()).tolist(), strict=True)
    return {name: x for name, x in sorted(pairs, key=lambda pair: -pair[1]) if x}


def _own_margins(data: History, coverage: float) -> list[Floats]:
    return [
        intervals.from_fit(
            data.smoothing(index, data.known), values[: data.known], data.horizon, coverage
        )
        for index, values in enumerate(data.channels)
    ]


def _refitted(data: History, ensembles: dict[str, list[Readout]]) -> dict[str, Method]:
    """Each is fitted when it is first used: a forecast needs one at most, and a backtest all."""
    used = {one.inputs.lookback: one.inputs for ensemble in ensembles.values() for one in ensemble}
    moments = cache(lambda lookback: data.moments_before(used[lookback], data.known))

    @cache
    def refitted(name: str) -> Method:
        return _mean_of([moments(one.inputs.lookback).again(one) for one in ensembles[name]])

    return {name: partial(lambda name, *given: refitted(name)(*given), name) for name in ensembles}


def _ensembles(
    data: History, windows: list[Inputs], training: int, held: list[Places]
) -> dict[str, list[Readout]]:
    """For each family of readouts, the one or two that do best at the origins `held`."""
    channels, by_error = data.channels, itemgetter(0)
    families = _FAMILIES if windows[0].encoder else {"ridge": _FAMILIES["ridge"]}
    rivals: dict[str, list[tuple[float, Readout]]] = {name: [] for name in families}
    for inputs in windows:
        moments = data.moments_before(inputs, training)
        held_out = Moments.of(inputs, channels, held, data.horizon, even=False)
        validations = {True: held_out.pooled()} | (
            {False: held_out} if len(held_out.xx) > 1 else {}
        )
        for name, kinds in families.items():
            tried = (
                (validation.error(one), one)
                for shared, validation in validations.items()
                for kind in kinds
                for one in moments.solve(inputs, kind, shared, readouts.PENALTIES)
            )
            rivals[name].append(min(tried, key=by_error))
    ranked = {name: [one for _, one in sorted(x, key=by_error)] for name, x in rivals.items()}
    best = {name: found[:1] for name, found in ranked.items()}
    if "codes and window" in ranked:
        # Lookbacks err in different ways, so the mean of the best two is often better than either.
        best["codes and window, two lookbacks"] = ranked["codes and window"][:2]
    return best


def _mean_of(ensemble: list[Readout]) -> Method:
    return lambda *given: np.mean([one(*given) for one in ensemble], axis=0)
