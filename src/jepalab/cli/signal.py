"""`jepalab signal ...`"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import jepalab
from jepalab import signal, words
from jepalab.cli.command import Steps, command, group
from jepalab.cli.output import in_flags, print_exhibit, print_keys, progress_bar
from jepalab.words import Exhibit, printable

app = group(
    "Find anomalies in your own signals, and forecast them.",
    "signal example pump.csv; jepalab signal anomalies pump.csv",
)

_FORMATS = "CSV or other text, also gzipped; Excel, Parquet, NPY, WAV or FLAC."
_ANALYSIS = "columns by time model plot dates seed out force ray"
Files = Annotated[list[Path], Argument(metavar="FILE", help=_FORMATS)]
Train = Annotated[
    str | None,
    Option(metavar="N|DATE", help="The first N rows, or those before a date, are normal."),
]
Sensitivity = Annotated[float, Option(help="Above 1 finds more, and below 1 less.")]


@command(app, "signal anomalies pump.csv --train 6000 --plot pump.png", _ANALYSIS)
def anomalies(
    files: Files,
    train: Train = None,
    top: Annotated[
        int | None, Option(metavar="N", help="Give N stretches. Default: the significant ones.")
    ] = None,
    sensitivity: Sensitivity = 1,
    labels: Annotated[
        str | None,
        Option(metavar="C", help="A column of labels to score the findings by."),
    ] = None,
    scores: Annotated[
        Path | None, Option(metavar="F", help="Write each row's score: .csv, .npy or .parquet.")
    ] = None,
    **shared: Any,
) -> Steps:
    """Find the stretches least like normal."""
    shared |= {"train": train, "top": top, "labels": labels, "scores": scores}
    shared["sensitivity"] = sensitivity
    files, ray = _sorted_out(files, shared), shared.pop("ray")
    if ray or len(files) > 1:
        results = signal.each("anomalies", files, ray=ray, **shared)
        yield from _shown({"results": results}, _print_anomalies)
        return
    with progress_bar("reading") as show:
        result = signal.anomalies(files[0], watch=show, **shared)
    del result["scores"]
    yield from _shown(result, _print_anomalies)


def _print_anomalies(result: dict[str, Any]) -> None:
    found, *others = words.anomaly_exhibits(result)
    print_exhibit(found)
    for exhibit in others:
        print_exhibit(replace(exhibit, rows=exhibit.rows[:10]))
    print(printable(result.pop("verdict")) + "\n")
    print_keys(result | (result["labels"] or {}))


@app.command(epilog="Example: jepalab signal watch pump.csv --model runs/pump --follow")
def watch(
    file: Annotated[Path, Argument(metavar="FILE|-", help="CSV or other text, or standard input.")],
    model: Annotated[Path, Option(metavar="RUN", help="A model of normal from `signal fit`.")],
    follow: Annotated[bool, Option("--follow", help="Wait for more rows, as tail -F.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 after an alarm.")] = False,
    sensitivity: Sensitivity = 1,
    dates: Annotated[str | None, Option(metavar="dmy|mdy|ymd", help="For 01/02/24.")] = None,
    as_json: Annotated[bool, Option("--json", help="Changes nothing: all is JSON.")] = False,
) -> None:
    """Print an alarm, as a line of JSON, as soon as the rows that arrive are unlike normal."""
    status = 0
    for alarm in signal.watch(
        file, model=model, follow=follow, sensitivity=sensitivity, dates=dates
    ):
        print(json.dumps(alarm), flush=True)
        if (status := int(strict)) and follow:
            break
    raise Exit(status)


@command(app, "signal forecast pump.csv --horizon 120 --backtest", _ANALYSIS)
def forecast(
    files: Files,
    horizon: Annotated[int, Option(metavar="H", help="Steps ahead.")],
    backtest: Annotated[
        bool, Option("--backtest", help="Score every method on the file's last fifth.")
    ] = False,
    coverage: Annotated[float, Option(help="The share of values an interval should hold.")] = 0.9,
    table: Annotated[
        Path | None, Option(metavar="F", help="Write the forecast: .csv or .parquet.")
    ] = None,
    **shared: Any,
) -> Steps:
    """Say what comes next, with an interval."""
    shared |= {"horizon": horizon, "backtest": backtest, "coverage": coverage, "table": table}
    files, ray = _sorted_out(files, shared), shared.pop("ray")
    if ray or len(files) > 1:
        result = {"results": signal.each("forecast", files, ray=ray, **shared)}
    else:
        result = signal.forecast(files[0], **shared)
    yield from _shown(result, partial(_print_forecast, with_values=table is None))


def _print_forecast(result: dict[str, Any], with_values: bool) -> None:
    times = result["times"]
    if all(isinstance(time, str) and time.endswith(" 00:00:00") for time in times):
        times = [time[:10] for time in times]
    for name in result["forecast"] if with_values else ():
        columns = _in_full([result[key][name] for key in ("forecast", "lower", "upper")])
        rows = [
            {"step": step, "time": time if isinstance(time, str | None) else f"{time:.15g}"}
            | dict(zip(("value", "lower", "upper"), rest, strict=True))
            for step, (time, *rest) in enumerate(zip(times, *columns, strict=True), 1)
        ]
        print_exhibit(Exhibit(f"Forecast of {name}", rows, {key: key for key in rows[0]}))
    print(printable(words.forecast_method(result)) + "\n")
    titles = {"validation": "Validation, which weighed the methods", "backtest": "Backtest"}
    for key, title in titles.items():
        if table := result[key]:
            print_exhibit(words.forecast_exhibit(table, f"{title} (standardised)"))
            result |= {f"{key}_mse": table["mse"], f"{key}_coverage": table["coverage"]}
    print_keys(result)


@command(
    app, "signal fit pump.csv --train 6000 --out runs/pump", "columns by time force dates seed"
)
def fit(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Signals known to be normal.")],
    out: Annotated[Path, Option(metavar="RUN", help="The model's folder.")],
    train: Train = None,
    **shared: Any,
) -> Steps:
    """Keep a model of normal, for --model, and put the meters to its data."""
    files = _sorted_out(files, shared)
    with progress_bar("reading") as show:
        result = signal.fit(*files, out=out, train=train, watch=show, **shared)
    yield result
    if result["encoder"]:
        print_exhibit(words.noise_exhibit(result["encoder"]))
        print_exhibit(words.error_exhibit(result["predictor"], "Predicting the next code"))
    print_keys(result)
    print(printable(f"The model of normal is stored. Use it with --model {result['run']}"))


@command(
    app, "signal encode pump.csv --out codes.npy", "columns time model dim k hop force dates seed"
)
def encode(
    file: Annotated[Path, Argument(metavar="FILE", help=_FORMATS)],
    out: Annotated[Path, Option(metavar="CODES.npy", help="Where the codes go.")],
    **shared: Any,
) -> Steps:
    """Write one code a window, with the channels' codes side by side."""
    dim, k, seed = map(shared.pop, ("dim", "k", "seed"))
    encoder = jepalab.Encoder(dim, dim - 1 if k is None else k, seed=seed)
    result = signal.encode(file, encoder, out=out, **shared)
    del result["codes"]
    yield result
    print_keys(result)


@command(app, "signal example pump.csv", "force seed")
def example(
    out: Annotated[Path, Argument(metavar="FILE.csv", help="A new file.")], **shared: Any
) -> Steps:
    """Write a made-up pump's readings, with two faults, to try the commands on."""
    yield (result := signal.example(out, **shared))
    print_exhibit(Exhibit("Planted faults", result["faults"], words.FINDING_COLUMNS))
    print_keys(result)


def _sorted_out(files: list[Path], options: dict[str, Any]) -> list[Path]:
    """In `a.csv --column flow heat`, the parser takes `heat` for a second file."""
    names = [
        path for path in files[1:] if options["columns"] and not (path.exists() or path.suffix)
    ]
    options["columns"] = [*(options["columns"] or ()), *map(str, names)]
    return [path for path in files if path not in names]


def _shown(found: dict[str, Any], show: Callable[[dict[str, Any]], None]) -> Steps:
    """A refused file or series does not cost the others their results, but the exit status is 2."""
    results = found.get("results", [found])
    for result in (refused := [one for one in results if "error" in one]):
        result["error"] = in_flags(result["error"])
        print(printable(f"error: {result['error']}"), file=sys.stderr)
    yield found, 2 * bool(refused)
    for result in (one for one in results if "error" not in one):
        if result is not found:
            print(printable(f"== {words.source(result)}: {result['input']}"))
        show(result)
        print(end="\n" * (result is not found))


def _in_full(columns: list[list[float]]) -> list[list[str]]:
    """With no exponent, and enough decimals to show the narrowest interval, whatever the offset."""
    middle, lower, upper = columns
    size = max(map(abs, middle + upper)) or 1
    width = min(high - low for low, high in zip(lower, upper, strict=True))
    finest = min(width / 10 if width > 1e-9 * size else size, size / 1000)
    places = max(-math.floor(math.log10(finest)), 0)
    return [[f"{value:z.{places}f}" for value in column] for column in columns]
