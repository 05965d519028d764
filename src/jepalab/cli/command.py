"""What all commands have in common: an example, `--json`, and the options that several take."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jepalab.cli.output import timed

Steps = Iterator[Any]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]

# By name: the type, the default, the help, and any placeholder and flag of its own.
_SHARED: dict[str, tuple[Any, ...]] = {
    "backend": (str | None, None, "Default: mlx on an Apple GPU, else jax.", "jax|mlx"),
    "trust": (bool, False, "Run the Python code of a run from elsewhere.", None, "--trust"),
    "columns": (
        list[str] | None,
        None,
        "A channel; repeat for more. Default: all.",
        "C",
        "--column",
    ),
    "by": (
        list[str] | None,
        None,
        'The column that names the series, if a file has several; "" if it is one. Default: found.',
        "COLUMN",
    ),
    "time": (
        str | None,
        None,
        "The column that holds the time. Default: found.",
        "COLUMN",
        "--time",
    ),
    "dates": (str | None, None, "How to read 01/02/24 if the file cannot tell.", "dmy|mdy|ymd"),
    "model": (Path | None, None, "A model of normal from `signal fit`.", "RUN"),
    "plot": (Path | None, None, "Draw the result: .png, .svg or .pdf.", "F"),
    "data": (Path | None, None, "A signal to use in place of songs.", "FILE"),
    "dim": (int, 8, "A field, or a window, has 2**dim values."),
    "k": (int | None, None, "A code has 2**k values. Default: dim - 1.", None, "--k"),
    "hop": (int | None, None, "Samples between windows. Default: a window."),
    "passes": (int | None, None, "Passes in an episode. Default: the preset's."),
    "leak": (float | None, None, "Leak rate. Default: the preset's."),
    "input_scale": (float | None, None, "Input weights' scale. Default: the preset's."),
    "preset": (str, "classic", "The encoder's settings.", "classic|filter"),
    "recipe": (str, "fast", "classic is the published method.", "fast|classic"),
    "epochs": (int | None, None, "For classic. Default: the published number."),
    "ray": (str | None, None, "A running cluster: auto, HOST:PORT or ray://HOST:PORT.", "ADDRESS"),
    "cores": (int, 2, "With --ray: the cores that each run reserves."),
    "changes": (list[str] | None, None, "Change a recipe's setting.", "NAME=VALUE", "--set"),
    "steps": (int | None, None, "A number of steps, which repeats exactly."),
    "seeds": (int, 1, "Train this many seeds at once, as a GPU can."),
    "resume": (bool, False, "Go on with --out, or the newest unfinished run.", None, "--resume"),
    "kind": (str | None, None, "What the data is, if that is in doubt.", "images|series"),
    "size": (int | None, None, "Shrink images to about this side. Default: 32.", "PIXELS"),
    "window": (int | None, None, "Cut signal files into items of this length.", "ROWS"),
    "labels": (str | None, None, "The column of signal files that has the class.", "COLUMN"),
    "groups": (
        str | None,
        None,
        "A column whose values are never split, such as a person.",
        "COLUMN",
    ),
    "seed": (int, 0, "Seed of everything random."),
    "out": (Path | None, None, "Store the result, for `report`.", "RUN"),
    "force": (bool, False, "Replace a run, or a file that is in the way.", None, "--force"),
    "as_json": (bool, False, "Print one JSON object and nothing else.", None, "--json"),
}


def group(help: str, example: str, **settings: Any) -> typer.Typer:
    epilog = f"Example: jepalab {example}"
    return typer.Typer(help=help, epilog=epilog, no_args_is_help=True, **settings)


def command(
    app: typer.Typer, example: str, shared: str = "", **settings: Any
) -> Callable[[Callable[..., Steps]], None]:
    """Make a command of a generator. It gets the `shared` options as further keyword arguments.

    It does the job, and yields the result or the result and an exit status. The rest of it prints
    that result for people, and so is skipped by `--json`.
    """

    def register(job: Callable[..., Steps]) -> None:
        def run(as_json: bool, **options: Any) -> None:
            with redirect_stdout(sys.stderr):  # what a recipe or Ray prints is not the result
                found = next(steps := job(**options))
            result, status = found if isinstance(found, tuple) else (found, 0)
            timed(result)
            if as_json:  # a part of the result may be a generator, for people to see as it comes
                print(json.dumps(result, allow_nan=False, default=list))
            else:
                next(steps, None)
            raise typer.Exit(int(status))

        own = [x for x in signature(job).parameters.values() if x.kind is not x.VAR_KEYWORD]
        parameters = own + [_option(name, *_SHARED[name]) for name in (*shared.split(), "as_json")]
        vars(run)["__signature__"] = signature(job).replace(parameters=parameters)
        run.__name__, run.__doc__ = job.__name__, job.__doc__
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        app.command(epilog=f"Example: jepalab {example}", **settings)(run)

    return register


def _option(
    name: str, kind: Any, default: Any, help: str, metavar: str | None = None, *flag: str
) -> Parameter:
    annotation = Annotated[kind, Option(*flag, help=help, metavar=metavar)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
