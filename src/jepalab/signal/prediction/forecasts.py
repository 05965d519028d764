"""`signal forecast`: what comes next, with an interval, and the backtest."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.errors import InputError, check_range, check_seed, check_whole
from jepalab.folders import AnyPath
from jepalab.outputs import PICTURES, output
from jepalab.signal import frames, several
from jepalab.signal.detection import stored
from jepalab.signal.prediction import intervals, seasons
from jepalab.signal.prediction.combination import Combination, classical
from jepalab.signal.prediction.history import History, scale_of
from jepalab.signal.prediction.selection import Choice, choose, table as error_table, with_combined
from jepalab.tables import stacks
from jepalab.tables.series import Channel, Series, of_table
from jepalab.tables.sources import Source
from jepalab.tables.table import Columns, Table

MAX_HORIZON, MIN_ROWS = 10_000, 8

log = logging.getLogger(__name__)

type Result = dict[str, Any]
type Trial = tuple[int, Floats]  # an origin in the backtest, and its forecast [channels, horizon]


@checked
def forecast(
    data: Source,
    horizon: int,
    *,
    columns: Columns = (),
    by: Columns = None,
    time: str | int | None = None,
    model: AnyPath | stored.NormalModel | None = None,
    backtest: bool = False,
    coverage: float = 0.9,
    plot: AnyPath | None = None,
    table: AnyPath | None = None,
    out: AnyPath | None = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Say what comes next, with an interval.

    `forecast`, `lower` and `upper` each map a channel's name to its next `horizon` values.

    Data of several series gives `results`, with such a dict for each. With a `model`, the methods
    are weighed and the readouts fitted on the model's data, not on `data`.
    """
    check_whole("`horizon=`", horizon, 1, MAX_HORIZON)
    check_range("`coverage=`", coverage, 0.5, 0.999)
    check_seed(seed)
    if str(out).lower().endswith(frames.TABLES):
        raise InputError(f"`out=` names a folder for `report`; for a file, give `table={out}`")
    with runs.claim_any(out, force, model) as run:  # first: other outputs may go in its folder
        picture = None if plot is None else output(plot, PICTURES, force, data)
        sheet = None if table is None else output(table, frames.TABLES, force, data)
        kept = None if model is None else stored.load(model)
        shown: list[tuple[Series, Result, list[Trial]]] = []

        def job(part: Table) -> Result:
            series = (kept.of_table if kept else of_table)(part, columns, None, fewest=MIN_ROWS)
            result, trials = forecast_series(series, kept, horizon, backtest, coverage, seed)
            shown.extend([(series, result, trials)] * bool(picture or run))
            return result

        result = several.results(stacks.read(data, dates, by, time), job)
        if sheet:
            frames.write(frames.to_frame(result), sheet)
        if shown:
            from jepalab.signal import pictures

            pictures.save(pictures.forecasts(shown), picture, run, "forecast", result)
    return result


def forecast_series(
    series: Series,
    kept: stored.NormalModel | None,
    horizon: int,
    backtest: bool,
    coverage: float,
    seed: int,
    refit: bool = True,
) -> tuple[Result, list[Trial]]:
    """The result, and some of the backtest's forecasts to draw.

    Without `refit`, a readout keeps the fit that it had before it saw the validation stretch.
    """
    names, size, fewest = [one.name for one in series.channels], len(series), 5 * (horizon + 4)
    if backtest and size < fewest and "series" in series.source:
        backtest = False  # a new product among old ones still gets its forecast
        log.warning("%s has no backtest, which needs %d rows", series.name, fewest)
    elif backtest and size < fewest:
        raise InputError(
            f"{series.name} is too short for a backtest at `horizon={horizon}`: it has {size:,}"
            f" rows and needs {fewest:,}, so that a fifth of them can test a forecast"
        )

    def learn(channels: Sequence[Channel], training: int, known: int) -> tuple[History, Choice]:
        periods = [_period(one[:known], series) for one in channels]
        if known - training >= horizon + 4 and _is_measured(channels, training, known):
            history = History(channels, periods, training, known, horizon)
            with suppress(InputError):  # gaps may leave no whole window to learn from
                return history, choose(history, training, size, coverage, seed, refit)
        history = History(channels, periods, known, known, horizon)
        return history, choose(history, known, size, coverage, seed, refit)

    def own(known: int) -> History:
        """The series as the model's readouts must see it."""
        return History(series.channels, learned.periods, known, known, horizon, learned)

    if kept:
        normal = [next(one for one in kept.channels if one.name == name) for name in names]
        learned, choice = learn(normal, len(normal[0].values) * 4 // 5, len(normal[0].values))
        history = own(size)
    else:
        history, choice = learn(series.channels, size * 4 // 5, size)
    steps, times = series.timeline.ahead(horizon)
    result: Result = series.describe() | {
        "horizon": horizon,
        "method": next(iter(choice.weights)),
        "weights": choice.weights,
        "periods": dict(zip(names, history.periods, strict=True)),
        "outliers": dict(zip(names, history.outliers, strict=True)),
        "coverage_asked": coverage,
        "times": times,
    }
    result |= {"forecast": {}, "lower": {}, "upper": {}}
    for index, (name, (mean, deviation)) in enumerate(zip(names, history.scales, strict=True)):
        middle, missing = _onward(history, choice, index, name, int(steps[-1]) + 1)
        margins = choice.margins[index][np.minimum(steps + missing, horizon - 1)]
        floor = 0 if history.is_never_negative[index] else -np.inf
        for key, side in (("forecast", 0), ("lower", -1), ("upper", 1)):
            values = mean + deviation * (middle[steps] + side * margins)
            result[key][name] = np.maximum(values, floor).tolist()
    result |= {"validation": choice.validation, "backtest": None}
    if not backtest:
        return result, []
    if kept:
        history = own(size * 4 // 5)
    else:
        history, choice = learn(series.channels, size * 3 // 5, size * 4 // 5)
    result["backtest"], trials = _backtest(series, history, choice)
    return result, trials


def _is_measured(channels: Sequence[Channel], training: int, known: int) -> bool:
    """Whether both stretches are mostly measured, as they must be to fit and judge methods."""
    parts = slice(training), slice(training, known)
    return all(one.filled[part].mean() < 0.5 for one in channels for part in parts)


def _period(channel: Channel, series: Series) -> int:
    line, values = series.timeline, channel.values.astype(float)
    # The only cycle of monthly and quarterly data is the year.
    longest = 0 if line.is_monthly else seasons.LONGEST
    return seasons.period(values, line.cycles(), longest)


def _onward(
    history: History, choice: Choice, index: int, name: str, count: int
) -> tuple[Floats, int]:
    """`count` steps from the end, and how many samples were missing there and forecast first."""
    values, horizon = history.channels[index], history.horizon
    known = len(values) - int(np.argmin(history.filled[index][::-1]))
    if known < max(choice.lookback, MIN_ROWS / 2) or len(values) - known > 100 * horizon:
        raise InputError(
            f"the last {len(values) - known:,} values of {name} are missing; leave it out"
        )
    method = Combination(history, classical(history, known) | choice.methods, choice.weights)
    path = np.append(values, np.zeros(count + horizon))
    for origin in range(known, len(values) + count, horizon):
        path[origin : origin + horizon] = method(index, path, np.array([origin]))[0]
    return path[len(values) :][:count], len(values) - known


def _backtest(series: Series, history: History, choice: Choice) -> tuple[Result, list[Trial]]:
    start, size, horizon = history.known, len(series), history.horizon
    methods = classical(history, start) | choice.methods
    combined = Combination(history, methods, choice.weights)
    origins = history.origins(start, size, choice.lookback)
    squares = history.mean_squares([*methods.values()], origins, choice.lookback)[0]
    misses = history.errors(combined, origins, choice.lookback)
    squares = with_combined(squares, misses)
    # As published scores are: by the variance of the first three fifths, outliers and all.
    means, deviations = np.array(history.scales).T[:, :, None]
    usual = np.array([[scale_of(one[: size * 3 // 5])[1]] for one in series.channels])
    squares *= (deviations / usual) ** 2
    inside = intervals.share_within(misses, choice.margins)
    found = error_table([*methods], squares, choice.weights, inside)
    found["weights"] = choice.weights
    found |= {"start": series.timeline.row(start), "origins": max(map(len, origins))}
    first = max(start, choice.lookback, size - max(4 * horizon, 100))
    drawn = np.arange(size - horizon, first - 1, -horizon)[::-1]
    paths = np.array([combined(i, x, drawn) for i, x in enumerate(history.channels)])
    return found, [(at, means + deviations * paths[:, i]) for i, at in enumerate(drawn.tolist())]
