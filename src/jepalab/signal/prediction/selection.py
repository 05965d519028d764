"""Fitting every way to forecast, and choosing among them on a validation stretch."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from jepalab.arrays import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError
from jepalab.signal.kernels import Places, spread_out
from jepalab.signal.prediction import readouts
from jepalab.signal.prediction.readouts import Inputs, Method, Moments, Readout, ahead
from jepalab.tables.series import JOINT, Channel, count_between

BASELINES = ("last value", "seasonal repeat", "ridge")
_EXAMPLES, _VALUES = 100_000, 20_000_000  # origins over all channels, and origins times steps
_FAMILIES = {
    "ridge": ("window", "window + level"),
    "codes": ("codes",),
    "codes and window": ("codes + window", "codes + window + level"),
}


class Standardised:
    """Channels standardised on their first `known` samples."""

    def __init__(self, channels: Sequence[Channel], known: int, horizon: int) -> None:
        self.horizon, self.filled = horizon, [one.filled for one in channels]
        self.moments = []
        for early in (one[:known] for one in channels):
            mean, deviation = early.moments()
            # A channel that has been constant so far has no scale of its own.
            self.moments.append((mean, deviation if np.ptp(early.values) else max(abs(mean), 1.0)))
        self.channels = self.scaled(channels)

    def scaled(self, channels: Sequence[Channel]) -> list[Floats32]:
        pairs = zip(channels, self.moments, strict=True)
        return [
            np.clip((one.values - m) / d, -1e9, 1e9).astype(np.float32) for one, (m, d) in pairs
        ]

    def origins(self, start: int, stop: int, lookback: int) -> list[Places]:
        """For each channel, origins whose forecasts lie in `start:stop`: all, or an even spread."""
        first, last = max(start, lookback), stop - self.horizon
        most = max(
            min(_EXAMPLES, _VALUES // max(self.horizon, lookback // 4)) // len(self.channels), 200
        )
        places = spread_out(np.arange(first, last + 1), most)
        found = []
        for filled in self.filled:
            # A filled value is made from the next measured one, so at either end it would leak.
            sound = ~filled[places - 1] & ~filled[places + self.horizon - 1]
            span = min(lookback, max(self.horizon, JOINT))
            lost = count_between(filled, places - span, places + self.horizon)
            whole = sound & (lost <= (span + self.horizon) / 8)
            found.append(places[whole if whole.sum() > sound.sum() / 4 else sound])
        if not all(map(len, found)):
            raise InputError(
                f"samples {start:,} to {stop:,} have too few measured values to forecast from"
            )
        return found

    def moments_before(self, inputs: Inputs, stop: int) -> Moments:
        """Of the samples before `stop`."""
        origins = self.origins(0, stop, inputs.lookback)
        return Moments.of(inputs, self.channels, origins, self.horizon, even=True)

    def errors(self, method: Method, origins: list[Places], lookback: int) -> list[Floats32]:
        """[origins, horizon] for each channel; NaN where the truth was not measured."""
        found = []
        for index, places in enumerate(origins):
            parts = self._parts(places, lookback)
            error = np.concatenate([self._error(method, index, part) for part in parts])
            error[ahead(self.filled[index], places, self.horizon)] = np.nan
            found.append(error)
        return found

    def mean_squares(
        self, methods: Sequence[Method], origins: list[Places], lookback: int
    ) -> list[float]:
        """Of each method's errors, with every channel counting the same."""
        sums, counts = np.zeros((len(origins), len(methods))), np.zeros((len(origins), 1))
        for index, places in enumerate(origins):
            for part in self._parts(places, lookback):
                measured = ~ahead(self.filled[index], part, self.horizon)
                counts[index] += np.count_nonzero(measured)
                for number, method in enumerate(methods):
                    squares = np.square(self._error(method, index, part), dtype=float)
                    sums[index, number] += squares.sum(where=measured)
        return list((sums / counts).mean(axis=0).tolist())

    def _parts(self, places: Places, lookback: int) -> list[Places]:
        return readouts.in_parts(places, lookback + self.horizon)

    def _error(self, method: Method, index: int, places: Places) -> Floats32:
        values = self.channels[index]
        return np.asarray(ahead(values, places, self.horizon) - method(index, values, places))


@dataclass(frozen=True)
class Choice:
    """Every method as validation left it, refitted with the validation data too."""

    methods: dict[str, Method]
    best: str
    errors: dict[str, float]
    margins: list[Floats32]  # half an interval's width, by channel and step
    coverage: float | None
    lookback: int

    def table(self, errors: dict[str, float], coverage: float | None) -> dict[str, Any]:
        return {
            "mse": errors[self.best],
            "method": self.best,
            "coverage": coverage,
            "readouts": {name: e for name, e in errors.items() if name not in BASELINES},
            "baselines": {name: errors[name] for name in BASELINES},
        }


def choose(
    data: Standardised,
    training: int,
    known: int,
    longest: int,
    coverage: float,
    encoder: Encoder,
    refit: bool,
) -> Choice:
    """Fit on samples before `training`, and judge on those from there to `known`."""
    horizon, channels = data.horizon, data.channels
    cycles = readouts.periods([values[:training] for values in channels], longest)
    wanted = {16, max(horizon, 48), 4 * max(horizon, 48), 2 * cycles[0]}
    lookbacks = sorted({min(length, longest) for length in wanted})
    reach = max(lookbacks + cycles)
    held = data.origins(training, known, reach)

    ensembles = _ensembles(data, [Inputs(length, encoder) for length in lookbacks], training, held)
    repeats = [readouts.repeat(period, horizon) for period in cycles]
    methods: dict[str, Method] = {
        "last value": readouts.repeat(1, horizon),
        "seasonal repeat": repeats[np.argmin(data.mean_squares(repeats, held, reach))],
    }
    methods |= {name: _mean_of(ensemble) for name, ensemble in ensembles.items()}
    errors = dict(zip(methods, data.mean_squares([*methods.values()], held, reach), strict=True))
    best = min(errors, key=errors.__getitem__)

    misses = data.errors(methods[best], held, reach)
    early, late = zip(*(np.array_split(miss, 2) for miss in misses), strict=True)
    measured = share_within(late, _margins(early, coverage)) if all(map(len, late)) else None
    if refit:
        used = {
            one.inputs.lookback: one.inputs for ensemble in ensembles.values() for one in ensemble
        }
        moments = {length: data.moments_before(inputs, known) for length, inputs in used.items()}
        for name, ensemble in ensembles.items():
            methods[name] = _mean_of([moments[one.inputs.lookback].again(one) for one in ensemble])
    return Choice(methods, best, errors, _margins(misses, coverage), measured, reach)


def _ensembles(
    data: Standardised, windows: list[Inputs], training: int, held: list[Places]
) -> dict[str, list[Readout]]:
    """For each family of readouts, the one or two that do best at the origins `held`."""
    channels, by_error = data.channels, itemgetter(0)
    rivals: dict[str, list[tuple[float, Readout]]] = {name: [] for name in _FAMILIES}
    for inputs in windows:
        moments = data.moments_before(inputs, training)
        held_out = Moments.of(inputs, channels, held, data.horizon, even=False)
        validations = {True: held_out.pooled()} | (
            {False: held_out} if len(held_out.xx) > 1 else {}
        )
        for name, kinds in _FAMILIES.items():
            tried = (
                (validation.error(one), one)
                for shared, validation in validations.items()
                for kind in kinds
                for one in moments.solve(inputs, kind, shared, readouts.PENALTIES)
            )
            rivals[name].append(min(tried, key=by_error))
    ranked = {name: [one for _, one in sorted(x, key=by_error)] for name, x in rivals.items()}
    # Lookbacks err in different ways, so the mean of the best two is often better than either.
    pair = {"codes and window, two lookbacks": ranked["codes and window"][:2]}
    return {name: found[:1] for name, found in ranked.items()} | pair


def _mean_of(ensemble: list[Readout]) -> Method:
    return lambda *given: np.mean([one(*given) for one in ensemble], axis=0)


def _margins(errors: Sequence[Floats32], coverage: float) -> list[Floats32]:
    """The size of error that this share stayed within, pooled over neighbouring steps."""
    margins = []
    for error in errors:
        horizon = error.shape[1]
        # Overlapping forecasts err together, so there are fewer trials than origins.
        level = min(coverage * (1 + 1 / max(len(error) / horizon**0.5, 1)), 1)
        groups = np.split(
            np.arange(horizon), np.unique(np.geomspace(1, horizon, 12).astype(int))[:-1]
        )
        sizes = [np.abs(error[:, group]).ravel() for group in groups]
        known = [(group.mean(), x[~np.isnan(x)]) for group, x in zip(groups, sizes, strict=True)]
        steps, widths = zip(
            *((step, np.quantile(x, level)) for step, x in known if len(x)), strict=True
        )
        margins.append(np.interp(np.arange(horizon), steps, widths).astype(np.float32))
    return margins


def share_within(errors: Sequence[Floats32], margins: list[Floats32]) -> float:
    pairs = zip(errors, margins, strict=True)
    return float(
        np.mean([(np.abs(e) <= margin).sum() / (~np.isnan(e)).sum() for e, margin in pairs])
    )
