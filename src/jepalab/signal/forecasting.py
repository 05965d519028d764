"""`signal forecast`: choose a method on a validation stretch, then forecast with an interval."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jepalab import runs
from jepalab.cube import checks
from jepalab.cube.checks import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import check_output
from jepalab.signal import readouts, stored
from jepalab.signal.findings import PICTURES
from jepalab.signal.kernels import Places, spread_out
from jepalab.signal.readouts import Inputs, Method, Moments, Readout, ahead
from jepalab.signal.series import Channel, Columns, count_between, load
from jepalab.signal.sources import Source

MAX_HORIZON = 10_000
BASELINES = ("last value", "seasonal repeat", "ridge")
_LONGEST_LOOKBACK = 8192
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


def forecast(
    data: Source,
    horizon: int,
    *,
    columns: Columns = (),
    model: str | os.PathLike[str] | None = None,
    backtest: bool = False,
    coverage: float = 0.9,
    plot: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
    refit: bool = True,
) -> dict[str, Any]:
    """`forecast`, `lower` and `upper` each map a channel's name to its next `horizon` values.

    With a `model`, the method is chosen and fitted on the model's data, not on `data`. Without
    `refit`, the chosen method keeps the fit it had before it saw the validation stretch.
    """
    checks.whole("--horizon", horizon, 1, MAX_HORIZON)
    check_range("--coverage", coverage, 0.5, 0.999)
    picture = None if plot is None else check_output(plot, PICTURES, data)
    encoder = Encoder(6, 5, passes=8, leak=0.4, input_scale=1.5, history=2, seed=check_seed(seed))
    if out is not None:
        runs.check_destination(Path(out), force)
    kept = None if model is None else stored.load(model)
    series = kept.open(data, columns, None, dates) if kept else load(data, columns, dates=dates)
    names, size = [one.name for one in series.channels], len(series)
    lessons = (
        [next(one for one in kept.channels if one.name == n) for n in names]
        if kept
        else series.channels
    )
    learned = len(lessons[0].values)
    for name, rows in ((model or series.name, learned), *[(series.name, size)] * backtest):
        if rows < 5 * (horizon + 4):
            raise InputError(
                f"{name} is too short for --horizon {horizon}: it has {rows:,} rows and needs"
                f" {5 * (horizon + 4):,}, so that a fifth of them can test a forecast"
            )

    def choose(training: int, known: int) -> tuple[History, Choice]:
        history = History(lessons, training, horizon)
        longest = min(training // 4, size // 2 if kept else size, _LONGEST_LOOKBACK)
        return history, _choose(history, training, known, longest, coverage, encoder, refit)

    history, choice = choose(learned * 4 // 5, learned)
    result: dict[str, Any] = series.describe() | {
        "horizon": horizon,
        "method": choice.best,
        "coverage_asked": coverage,
    }
    result |= {"times": [series.timeline.time(size + step) for step in range(horizon)]}
    result |= {"forecast": {}, "lower": {}, "upper": {}}
    for index, values in enumerate(history.scaled(series.channels)):
        mean, deviation = history.moments[index]
        middle = _onward(choice, index, values, series.channels[index], horizon)
        for key, side in (("forecast", 0), ("lower", -1), ("upper", 1)):
            scaled = middle.astype(float) + side * choice.margins[index]
            result[key][names[index]] = (mean + deviation * scaled).tolist()
    result |= {"validation": choice.table(choice.errors, choice.coverage), "backtest": None}

    if backtest:
        start = size * 4 // 5
        if kept:
            history.channels, history.filled = (
                history.scaled(series.channels),
                [one.filled for one in series.channels],
            )
        else:
            history, choice = choose(size * 3 // 5, start)
        origins, errors, inside = history.origins(start, size, choice.lookback), {}, 0.0
        for name, method in choice.methods.items():
            found = history.errors(method, origins)
            errors[name] = _mean_square(found)
            inside = _coverage(found, choice.margins) if name == choice.best else inside
        result["backtest"] = choice.table(errors, inside) | {
            "start": series.timeline.row(start),
            "origins": max(map(len, origins)),
        }
    if picture or out:
        from jepalab.signal import pictures

        pictures.save(pictures.forecast(series, result), picture, out, "forecast", result, force)
    return result


def _onward(
    choice: Choice, index: int, values: Floats32, channel: Channel, horizon: int
) -> Floats32:
    """The forecast from the end. Samples that are missing there are forecast first."""
    method, known = choice.methods[choice.best], len(values) - int(np.argmin(channel.filled[::-1]))
    wanted = len(values) - known + horizon
    if known < choice.lookback or wanted > 100 * horizon:
        raise InputError(
            f"the last {len(values) - known:,} values of {channel.name} are missing; leave it out"
        )
    path = values[known - choice.lookback : known]
    while len(path) < choice.lookback + wanted:
        path = np.append(path, method(index, path, np.array([len(path)])))
    return path[choice.lookback + wanted - horizon :][:horizon]


def _choose(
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
        "seasonal repeat": min(repeats, key=lambda one: _mean_square(history.errors(one, held))),
    }
    methods |= {name: _mean_of(team) for name, team in teams.items()}
    errors = {name: _mean_square(history.errors(method, held)) for name, method in methods.items()}
    best = min(errors, key=errors.__getitem__)

    misses = history.errors(methods[best], held)
    early, late = zip(*(np.array_split(miss, 2) for miss in misses), strict=True)
    measured = _coverage(late, _margins(early, coverage)) if all(map(len, late)) else None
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


def _mean_square(errors: Sequence[Floats32]) -> float:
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


def _coverage(errors: Sequence[Floats32], margins: list[Floats32]) -> float:
    pairs = zip(errors, margins, strict=True)
    return float(
        np.mean([(np.abs(e) <= margin).sum() / (~np.isnan(e)).sum() for e, margin in pairs])
    )
