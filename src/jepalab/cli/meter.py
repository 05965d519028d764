"""`jepalab meter ...`"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from jepalab import IMPORTED_AT, meter
from jepalab.cli.options import Backend, Columns, Dates, Force, Json, Keep, RunFolder, Seed, Trust
from jepalab.cli.output import print_json, print_keys, print_table, progress_bar, quiet
from jepalab.words import ERROR_COLUMNS, NOISE_COLUMNS, error_rows, explained, noise_rows

if TYPE_CHECKING:
    from jepalab.cube.encoder import Encoder

app = typer.Typer(
    help="Say what a latent is worth, beside plain baselines.",
    epilog="Example: jepalab meter encoder",
    no_args_is_help=True,
)

K = Annotated[int | None, Option("--k", help="The code has 2**k values. Default: dim - 1.")]
Dim = Annotated[int, Option(help="A field has 2**dim values.")]
Passes = Annotated[int | None, Option(help="Passes in an episode. Default: the preset's.")]
Leak = Annotated[float | None, Option(help="Leak rate. Default: the preset's.")]
InputScale = Annotated[float | None, Option(help="Input weights' scale. Default: the preset's.")]
Preset = Annotated[str, Option(metavar="classic|filter", help="The encoder's settings.")]
Recipe = Annotated[str, Option(metavar="fast|classic", help="classic is the published method.")]
Data = Annotated[Path | None, Option(metavar="FILE", help="A signal to use in place of songs.")]
Epochs = Annotated[int | None, Option(help="For classic. Default: the published number.")]


@app.command(epilog="Example: jepalab meter encoder --k 7 --k 5 --leak 1")
def encoder(
    ks: Annotated[
        list[int] | None, Option("--k", help="Code sizes, as 2**k. Default: the three largest.")
    ] = None,
    dim: Dim = 8,
    passes: Passes = None,
    leak: Leak = None,
    input_scale: InputScale = None,
    preset: Preset = "classic",
    noise: Annotated[float, Option(metavar="SIGMA", help="The added noise's deviation.")] = 0.2,
    data: Data = None,
    columns: Columns = None,
    dates: Dates = None,
    seed: Seed = 0,
    out: Keep = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Does the reservoir keep a song and drop the noise on it?"""
    chosen = _encoder(preset, dim, None, seed, passes=passes, leak=leak, input_scale=input_scale)
    files: dict[str, Any] = {"data": data, "columns": columns, "dates": dates}
    result = meter.encoder(chosen, ks or (), noise=noise, seed=seed, out=out, force=force, **files)
    _print_noise(result, as_json)


@app.command(epilog="Example: jepalab meter predictor --hop 64")
def predictor(
    k: K = None,
    hop: Annotated[int | None, Option(help="Samples between windows. Default: a window.")] = None,
    epochs: Annotated[int, Option(help="Full-batch steps.")] = 100,
    dim: Dim = 8,
    passes: Passes = None,
    leak: Leak = None,
    input_scale: InputScale = None,
    preset: Preset = "classic",
    data: Data = None,
    columns: Columns = None,
    dates: Dates = None,
    seed: Seed = 0,
    out: Keep = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Can an LCN predict one song's next code? Exits with 1 unless `ok`."""
    chosen = _encoder(preset, dim, k, seed, passes=passes, leak=leak, input_scale=input_scale)
    files = {"data": data, "columns": columns, "dates": dates, "out": out, "force": force}
    _train(meter.predictor, chosen, as_json, hop=hop, epochs=epochs, seed=seed, **files)


@app.command(epilog="Example: jepalab meter world --k 6 --recipe classic")
def world(
    k: K = None,
    recipe: Recipe = "fast",
    epochs: Epochs = None,
    steps: Annotated[int | None, Option(help="For fast: another number of steps.")] = None,
    dim: Dim = 8,
    passes: Passes = None,
    leak: Leak = None,
    input_scale: InputScale = None,
    preset: Preset = "classic",
    data: Data = None,
    columns: Columns = None,
    dates: Dates = None,
    seed: Seed = 0,
    out: Keep = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Can the next code of an unheard song be predicted? Exits with 1 unless `ok`."""
    chosen = _encoder(preset, dim, k, seed, passes=passes, leak=leak, input_scale=input_scale)
    options = {"recipe": recipe, "epochs": epochs, "steps": steps, "started": IMPORTED_AT}
    files = {"data": data, "columns": columns, "dates": dates, "out": out, "force": force}
    _train(meter.world, chosen, as_json, seed=seed, **options, **files)


@app.command(epilog="Example: jepalab meter compression --k 5 --passes 40")
def compression(
    k: K = None,
    recipe: Recipe = "fast",
    epochs: Epochs = None,
    last_tanh: Annotated[
        bool | None, Option(help="For classic: end the decoder with tanh. Default: as published.")
    ] = None,
    dim: Dim = 8,
    passes: Passes = None,
    leak: Leak = None,
    input_scale: InputScale = None,
    preset: Preset = "classic",
    data: Data = None,
    columns: Columns = None,
    dates: Dates = None,
    seed: Seed = 0,
    out: Keep = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """How much of a field comes back from its code? Exits with 1 unless `ok`."""
    chosen = _encoder(preset, dim, k, seed, passes=passes, leak=leak, input_scale=input_scale)
    options = {"recipe": recipe, "epochs": epochs, "last_tanh": last_tanh, "started": IMPORTED_AT}
    files = {"data": data, "columns": columns, "dates": dates, "out": out, "force": force}
    _train(meter.compression, chosen, as_json, seed=seed, **options, **files)


@app.command(epilog="Example: jepalab meter code runs/first")
def code(
    run: RunFolder,
    seed: Seed = 0,
    backend: Backend = None,
    trust: Trust = False,
    out: Keep = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Does renaming variables move a code run's embedding less than other code does?"""
    with quiet():
        result = meter.code(run, seed=seed, backend=backend, trust=trust, out=out, force=force)
    _print_noise(result, as_json)


def _encoder(preset: str, dim: int, k: int | None, seed: int, **changes: Any) -> "Encoder":
    from jepalab.cube.encoder import Encoder

    given = {name: value for name, value in changes.items() if value is not None}
    return Encoder.preset(preset, dim=dim, k=dim - 1 if k is None else k, seed=seed, **given)


def _print_noise(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(result)
    rows = noise_rows(result)
    title = "Noise against content (rel: lower is better, and the data itself has 1)"
    print_table(title, rows + result["baselines"], NOISE_COLUMNS)
    for row in rows:
        label = f"At k {row['k']}" if "k" in row else "Verdict"
        print(f"{label}: {explained(row['verdict'])}.")
    print()
    print_keys(result)


def _train(run: Callable[..., Any], encoder: "Encoder", as_json: bool, **options: Any) -> None:
    with progress_bar("preparing") as show:
        result = run(encoder, watch=lambda done, error: show(done, f"error {error:.4g}"), **options)
    if as_json:
        print_json(result)
    else:
        rows = error_rows(result)
        print_table("Error on test data (lower is better)", rows, ERROR_COLUMNS)
        print(f"Verdict: {explained(result['verdict'])}.")
        best = min(rows, key=lambda row: row["test_mse"])
        if best is not rows[0]:
            print(f"A baseline beats the net: {best['name']}.")
        print(
            "`ok` is not the score: it says that training helped and that zero is a worse guess.\n"
        )
        print_keys(result)
    if not result["ok"]:
        raise typer.Exit(1)
