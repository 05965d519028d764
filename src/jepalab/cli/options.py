"""Arguments and options that several groups of commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Backend = Annotated[
    str | None, Option(metavar="jax|mlx", help="Default: mlx on an Apple GPU, else jax.")
]
Trust = Annotated[bool, Option("--trust", help="Run the recipe code of a run from elsewhere.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="C", help="A channel; repeat for more. Default: every signal."),
]
Dates = Annotated[
    str | None, Option(metavar="dmy|mdy|ymd", help="How to read 01/02/24 if the file cannot tell.")
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A running Ray cluster: auto, HOST:PORT or ray://HOST:PORT."),
]
Keep = Annotated[
    Path | None, Option("--out", metavar="RUN", help="Store the result, for `report`.")
]
Force = Annotated[bool, Option("--force", help="Replace a run, or a file that is in the way.")]
Seed = Annotated[int, Option(help="Seed of everything random.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
