"""Fitting every way to forecast, and choosing among them on a validation stretch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jepalab.cube.checks import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError
from jepalab.signal import readouts, stored
from jepalab.signal.kernels import Places, spread_out
from jepalab.signal.readouts import Inputs, Method, Moments, Readout, ahead
from jepalab.signal.series import Channel, count_between

BASELINES = ("last value", "seasonal repeat", "ridge")
_EXAMPLES, _VALUES = 100_000, 20_000_000  # origins over all channels, and origins times steps
_FEW_CHANNELS = 16  # more always share one readout


class History:
    """Channels standardised on their first `known` samples."""

    def __init__(self, channels: Sequence[Channel], known: int, horizon: int) -> None:
        self.horizon, self.filled = horizon, [one.filled for one in channels]
        self.moments = [one[:known].moments() for one in channels]
        # A channel that has been constant so far has no scale of its own.
        self.moments = [
            (mean, deviation if np.ptp(one.values[:known]) else max(abs(mean), 1.0))
            for one, (mean, deviation) in zip(channels, self.moments, strict=True)
        ]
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
            span = min(lookback, max(self.horizon, stored.JOINT))
            lost = count_between(filled, places - span, places + self.horizon)
            whole = sound & (lost <= (span + self.horizon) / 8)
            found.append(places[whole if whole.sum() > sound.sum() / 4 else sound])
        if not all(map(len, found)):
            raise InputError(
                f"samples {start:,} to {stop:,} have too few measured values to forecast from"
            )
        return found

    def errors(self, method: Method, origins: list[Places]) -> list[Floats32]:
        """[origins, horizon] for each channel; NaN where the truth was not measured."""
        found = []
        for index, (values, places) in enumerate(zip(self.channels, origins, strict=True)):
            error = ahead(values, places, self.horizon) - method(index, values, places)
            error[ahead(self.filled[index], places, self.horizon)] = np.nan
            found.append(error)
        return found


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
    history: History,
    training: int,
    known: int,
    longest: int,
    coverage: float,
    encoder: Encoder,
    refit: bool,
) -> Choice:
    """Fit on samples before `training`, and judge on those from there to `known`."""
    horizon, channels = history.horizon, history.channels
    cycles = readouts.periods([values[:training] for values in channels], longest)
    wanted = {16, max(horizon, 48), 4 * max(horizon, 48), 2 * cycles[0]}
    lookbacks = sorted({min(length, longest) for length in wanted})
    reach = max(lookbacks + cycles)
    held = history.origins(training, known, reach)

    # The best setting of each family at each lookback.
    rivals: dict[str, list[tuple[float, Readout]]] = {
        "ridge": [],
        "codes": [],
        "codes and window": [],
    }
    for inputs in (Inputs(length, encoder) for length in lookbacks):
        lessons = Moments.of(
            inputs, channels, history.origins(0, training, inputs.lookback), horizon, True
        )
        exam = Moments.of(inputs, channels, held, horizon, False)
        options: dict[str, list[tuple[float, Readout]]] = {name: [] for name in rivals}
        for shared in (True, False)[: 2 if 1 < len(channels) <= _FEW_CHANNELS else 1]:
            judge = exam.pooled() if shared else exam
            for kind in readouts.KINDS:
                family = (
                    "ridge"
                    if "codes" not in kind
                    else "codes and window"
                    if "window" in kind
                    else "codes"
                )
                found = lessons.solve(inputs, kind, shared, readouts.PENALTIES)
                options[family].append(
                    min(((judge.error(one), one) for one in found), key=lambda x: x[0])
                )
        for name, tried in options.items():
            rivals[name].append(min(tried, key=lambda x: x[0]))

    teams = {name: [min(tried, key=lambda x: x[0])[1]] for name, tried in rivals.items()}
    # Lookbacks err in different ways, so the mean of the best two is often better than either.
    teams["codes and window, two lookbacks"] = [
        one for _, one in sorted(rivals["codes and window"], key=lambda x: x[0])[:2]
    ]
    repeats = [readouts.repeat(period, horizon) for period in cycles]
    methods: dict[str, Method] = {
        "last value": readouts.repeat(1, horizon),
        "seasonal repeat": min(repeats, key=lambda one: mean_square(history.errors(one, held))),
    }
    methods |= {name: _mean_of(team) for name, team in teams.items()}
    errors = {name: mean_square(history.errors(method, held)) for name, method in methods.items()}
    best = min(errors, key=errors.__getitem__)

    misses = history.errors(methods[best], held)
    early, late = zip(*(np.array_split(miss, 2) for miss in misses), strict=True)
    measured = share_within(late, _margins(early, coverage)) if all(map(len, late)) else None
    if refit:
        moments = {
            inputs.lookback: Moments.of(
                inputs, channels, history.origins(0, known, inputs.lookback), horizon, True
            )
            for inputs in {
                one.inputs.lookback: one.inputs for team in teams.values() for one in team
            }.values()
        }
        for name, team in teams.items():
            fits = (
                moments[one.inputs.lookback].solve(one.inputs, one.kind, one.shared, (one.penalty,))
                for one in team
            )
            methods[name] = _mean_of([next(fit) for fit in fits])
    return Choice(methods, best, errors, _margins(misses, coverage), measured, reach)


def _mean_of(team: list[Readout]) -> Method:
    return lambda *given: np.mean([one(*given) for one in team], axis=0)


def mean_square(errors: Sequence[Floats32]) -> float:
    return float(np.mean([np.nanmean(np.square(error, dtype=float)) for error in errors]))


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
