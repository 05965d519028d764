"""`signal forecast`: what comes next, with an interval, and the backtest."""

from typing import Any

import numpy as np

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError, check_range, check_seed, check_whole
from jepalab.folders import AnyPath
from jepalab.outputs import output
from jepalab.signal.detection import stored
from jepalab.signal.detection.findings import PICTURES
from jepalab.signal.prediction.selection import Choice, Standardised, choose, share_within
from jepalab.tables.roles import Columns
from jepalab.tables.series import Channel, Series, load
from jepalab.tables.sources import Source

MAX_HORIZON = 10_000
_LONGEST_LOOKBACK = 8192


@checked
def forecast(
    data: Source,
    horizon: int,
    *,
    columns: Columns = (),
    model: AnyPath | None = None,
    backtest: bool = False,
    coverage: float = 0.9,
    plot: AnyPath | None = None,
    out: AnyPath | None = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """`forecast`, `lower` and `upper` each map a channel's name to its next `horizon` values.

    With a `model`, the method is chosen and fitted on the model's data, not on `data`.
    """
    check_whole("`horizon=`", horizon, 1, MAX_HORIZON)
    check_range("`coverage=`", coverage, 0.5, 0.999)
    check_seed(seed)
    with runs.claim_any(out, force, model) as run:  # first: the picture may go in its folder
        picture = None if plot is None else output(plot, PICTURES, force, data)
        kept = None if model is None else stored.load(model)
        series = (kept.open if kept else load)(data, columns, None, dates)
        result = forecast_series(series, kept, horizon, backtest, coverage, seed)
        if picture or run:
            from jepalab.signal import pictures

            pictures.save(pictures.forecast(series, result), picture, run, "forecast", result)
    return result


def forecast_series(
    series: Series,
    kept: stored.NormalModel | None,
    horizon: int,
    backtest: bool,
    coverage: float,
    seed: int,
    refit: bool = True,
) -> dict[str, Any]:
    """Without `refit`, a method keeps the fit that it had before it saw the validation stretch."""
    encoder = Encoder(6, 5, passes=8, leak=0.4, input_scale=1.5, history=2, seed=seed)
    names, size = [one.name for one in series.channels], len(series)
    training_data = (
        [next(one for one in kept.channels if one.name == n) for n in names]
        if kept
        else series.channels
    )
    learned = len(training_data[0].values)
    source = kept.folder if kept else series.name
    for name, rows in ((source, learned), *[(series.name, size)] * backtest):
        if rows < 5 * (horizon + 4):
            raise InputError(
                f"{name} is too short for `horizon={horizon}`: it has {rows:,} rows and needs"
                f" {5 * (horizon + 4):,}, so that a fifth of them can test a forecast"
            )

    def learn(training: int, known: int) -> tuple[Standardised, Choice]:
        history = Standardised(training_data, training, horizon)
        longest = min(training // 4, size // 2 if kept else size, _LONGEST_LOOKBACK)
        return history, choose(history, training, known, longest, coverage, encoder, refit)

    history, choice = learn(learned * 4 // 5, learned)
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
            history.channels = history.scaled(series.channels)
            history.filled = [one.filled for one in series.channels]
        else:
            history, choice = learn(size * 3 // 5, start)
        origins = history.origins(start, size, choice.lookback)
        squares = history.mean_squares([*choice.methods.values()], origins, choice.lookback)
        misses = history.errors(choice.methods[choice.best], origins, choice.lookback)
        errors = dict(zip(choice.methods, squares, strict=True))
        inside = share_within(misses, choice.margins)
        result["backtest"] = choice.table(errors, inside) | {
            "start": series.timeline.row(start),
            "origins": max(map(len, origins)),
        }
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
