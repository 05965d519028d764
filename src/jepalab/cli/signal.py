"""`jepalab signal ...`"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jepalab import signal
from jepalab.cli.options import Columns, Dates, Force, Json, Keep, Ray, Seed
from jepalab.cli.output import print_json, print_keys, print_table, progress_bar, quiet
from jepalab.words import (
    FINDING_COLUMNS,
    error_rows,
    forecast_errors,
    noise_rows,
    printable,
    unjudged,
)

app = typer.Typer(
    help="Find anomalies in your own signals, and forecast them.",
    epilog="Example: jepalab signal example pump.csv; jepalab signal anomalies pump.csv",
    no_args_is_help=True,
)

File = Annotated[
    Path, Argument(metavar="FILE", help="CSV or other text, Parquet, NPY, WAV or FLAC.")
]
Files = Annotated[
    list[Path], Argument(metavar="FILE", help="CSV or other text, Parquet, NPY, WAV or FLAC.")
]
Model = Annotated[Path | None, Option(metavar="RUN", help="A model of normal from `signal fit`.")]
Plot = Annotated[Path | None, Option(metavar="F", help="Draw the result: .png, .svg or .pdf.")]


@app.command(epilog="Example: jepalab signal anomalies pump.csv --train 6000 --plot pump.png")
def anomalies(
    files: Files,
    columns: Columns = None,
    train: Annotated[
        str | None,
        Option(metavar="N|DATE", help="The first N rows, or those before a date, are normal."),
    ] = None,
    model: Model = None,
    top: Annotated[
        int | None,
        Option(metavar="N", help="Always give N stretches. Default: the significant ones."),
    ] = None,
    labels: Annotated[
        str | None,
        Option(metavar="C", help="A column of labels to count hits and false alarms by."),
    ] = None,
    plot: Plot = None,
    scores: Annotated[
        Path | None, Option(metavar="F", help="Write each row's score: .csv, .npy or .parquet.")
    ] = None,
    dates: Dates = None,
    seed: Seed = 0,
    out: Keep = None,
    force: Force = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Find the stretches least like normal."""
    files, columns = _sorted_out(files, columns)
    options: dict[str, Any] = {"columns": columns, "train": train, "model": model, "top": top}
    options |= {"labels": labels, "plot": plot, "scores": scores, "dates": dates, "seed": seed}
    options |= {"out": out, "force": force}
    if ray or len(files) > 1:
        return _each("anomalies", files, ray, options, _print_anomalies, as_json)
    with progress_bar("reading") as show:
        result = signal.anomalies(files[0], watch=show, **options)
    del result["scores"]
    print_json(result) if as_json else _print_anomalies(result)


def _print_anomalies(result: dict[str, Any]) -> None:
    if result["anomalies"]:
        print_table(
            "Least like normal, worst first (rows count from 0)",
            result["anomalies"],
            FINDING_COLUMNS,
        )
    if gaps := unjudged(result)[:10]:
        print_table("Missing data, not judged", gaps, FINDING_COLUMNS)
    print(printable(result.pop("verdict")) + "\n")
    _print_keys(result | (result["labels"] or {}))


@app.command(epilog="Example: jepalab signal forecast pump.csv --horizon 120 --backtest")
def forecast(
    files: Files,
    horizon: Annotated[int, Option(metavar="H", help="Steps ahead.")],
    columns: Columns = None,
    model: Model = None,
    backtest: Annotated[
        bool, Option("--backtest", help="Score every method on the file's last fifth.")
    ] = False,
    coverage: Annotated[float, Option(help="The share of values an interval should hold.")] = 0.9,
    plot: Plot = None,
    dates: Dates = None,
    seed: Seed = 0,
    out: Keep = None,
    force: Force = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Say what comes next, with an interval."""
    files, columns = _sorted_out(files, columns)
    options: dict[str, Any] = {"horizon": horizon, "columns": columns, "model": model, "plot": plot}
    options |= {"backtest": backtest, "coverage": coverage, "dates": dates, "seed": seed}
    options |= {"out": out, "force": force}
    if ray or len(files) > 1:
        return _each("forecast", files, ray, options, _print_forecast, as_json)
    result = signal.forecast(files[0], **options)
    print_json(result) if as_json else _print_forecast(result)


def _print_forecast(result: dict[str, Any]) -> None:
    for name, values in result["forecast"].items():
        steps = zip(
            result["times"], values, result["lower"][name], result["upper"][name], strict=True
        )
        # Enough digits to show the interval, whatever the offset.
        rows = [
            {"step": step, "time": time if isinstance(time, str | None) else f"{time:.12g}"}
            | dict(zip(("value", "lower", "upper"), _digits(rest), strict=True))
            for step, (time, *rest) in enumerate(steps, 1)
        ]
        print_table(f"Forecast of {printable(name)}", rows, {key: key for key in rows[0]})
    for title, key in (
        ("Validation, which chose the method", "validation"),
        ("Backtest", "backtest"),
    ):
        if table := result[key]:
            errors = [{"name": name, "mse": mse} for name, mse in forecast_errors(table).items()]
            print_table(f"{title} (standardised)", errors, {"name": "method", "mse": "MSE"})
            result |= {f"{key}_mse": table["mse"], f"{key}_coverage": table["coverage"]}
    _print_keys(result)


@app.command(epilog="Example: jepalab signal fit pump.csv --train 6000 --out runs/pump")
def fit(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Signals known to be normal.")],
    out: Annotated[Path, Option(metavar="RUN", help="The model's folder.")],
    columns: Columns = None,
    train: Annotated[
        str | None, Option(metavar="N|DATE", help="Only the first N rows, or those before a date.")
    ] = None,
    force: Force = False,
    dates: Dates = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Keep a model of normal, for --model, and put the meters to its data."""
    files, columns = _sorted_out(files, columns)
    with progress_bar("reading") as show:
        options: dict[str, Any] = {"train": train, "force": force, "dates": dates, "seed": seed}
        result = signal.fit(*files, out=out, columns=columns, watch=show, **options)
    if as_json:
        return print_json(result)
    if result["encoder"]:
        rows = noise_rows(result["encoder"]) + result["encoder"]["baselines"]
        keys = {"name": "code", "rel": "rel", "verdict": "verdict"}
        print_table("Noise against content", rows, keys | {"reconstruction_mse": "decoder's MSE"})
    if result["predictor"]:
        rows = error_rows(result["predictor"])
        keys = {"name": "model", "test_mse": "MSE", "test_over_identity": "over copying"}
        print_table("Predicting the next code", rows, keys)
    _print_keys(result)


@app.command(epilog="Example: jepalab signal encode pump.csv --out codes.npy")
def encode(
    file: File,
    out: Annotated[Path, Option(metavar="CODES.npy", help="Where the codes go.")],
    columns: Columns = None,
    dim: Annotated[int, Option(help="A window has 2**dim rows.")] = 8,
    k: Annotated[
        int | None, Option("--k", help="A code has 2**k values. Default: dim - 1.")
    ] = None,
    hop: Annotated[int | None, Option(help="Rows between windows. Default: a window.")] = None,
    force: Force = False,
    dates: Dates = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write one code a window, with the channels' codes side by side."""
    from jepalab.cube.encoder import Encoder

    encoder = Encoder(dim, dim - 1 if k is None else k, seed=seed)
    result = signal.encode(
        file, encoder, hop=hop, columns=columns, dates=dates, out=out, force=force
    )
    del result["codes"]
    print_json(result) if as_json else _print_keys(result)


@app.command(epilog="Example: jepalab signal example pump.csv")
def example(
    out: Annotated[Path, Argument(metavar="FILE.csv", help="A new file.")],
    force: Force = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Write a made-up pump's readings, with two faults, to try the commands on."""
    result = signal.example(out, force=force, seed=seed)
    if as_json:
        return print_json(result)
    print_table("Planted faults", result["faults"], FINDING_COLUMNS)
    print_keys(result)


def _sorted_out(files: list[Path], columns: list[str] | None) -> tuple[list[Path], list[str]]:
    """In `a.csv --column flow heat`, the parser takes `heat` for a second file."""
    names = [path for path in files[1:] if columns and not (path.exists() or path.suffix)]
    return [path for path in files if path not in names], [*(columns or ()), *map(str, names)]


def _each(
    job: str,
    files: list[Path],
    ray: str | None,
    options: dict[str, Any],
    show: Callable[[dict[str, Any]], None],
    as_json: bool,
) -> None:
    """A refused file does not cost the others their results, but the exit status is 2."""
    with quiet():
        results = signal.each(job, files, ray=ray, **options)
    if as_json:
        print_json({"results": results})
    for result in results:
        if "error" in result:
            print(printable(f"error: {result['error']}"), file=sys.stderr)
        elif not as_json:
            print(printable(f"== {result['file']}: {result['input']}"))
            show(result)
            print()
    if any("error" in result for result in results):
        raise typer.Exit(2)


def _digits(values: list[float]) -> list[str]:
    spread = (max(values) - min(values)) / (max(map(abs, values)) or 1)
    digits = next(n for n in range(4, 17) if spread * 10.0 ** (n - 3) >= 1 or n == 16 or not spread)
    return [f"{value:.{digits}g}" for value in values]


def _print_keys(result: dict[str, Any]) -> None:
    """The line about the input has gone to standard error already."""
    print_keys({key: value for key, value in result.items() if key not in ("file", "input")})
