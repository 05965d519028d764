"""`jepalab research ...`"""

import signal
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jepalab import IMPORTED_AT, code, research
from jepalab.cli.code import print_scores
from jepalab.cli.options import Backend, Json, Ray
from jepalab.cli.output import print_json, print_keys, print_table, quiet
from jepalab.words import TRIAL_COLUMNS, cell, printable, trial_rows

app = typer.Typer(
    help="Let a coding agent improve a recipe, with a gate that noise cannot pass.",
    epilog="Example: jepalab research init lab --seconds 10",
    no_args_is_help=True,
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The workspace.")]
Seed = Annotated[int | None, Option(help="Fixes the runs' seeds. Default: fresh ones.")]
Cores = Annotated[int, Option(help="With --ray: the cores that each run reserves.")]


@app.command(epilog="Example: jepalab research init lab --data path/to/project --seconds 30")
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    task: Annotated[str | None, Option(metavar="mask|value", help="Default: value.")] = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="Your own Clojure as the task.")
    ] = None,
    seconds: Annotated[float, Option(help="Training time of each run.")] = 120,
    memory: Annotated[int, Option(metavar="MB", help="The most memory a run may use.")] = 4096,
    recipe: Annotated[str, Option(metavar="fast|classic|FILE.py", help="To start from.")] = "fast",
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Make a workspace: a git repository with a task, a recipe and a protocol for an agent."""
    options: dict[str, Any] = {"memory_mb": memory, "recipe": recipe, "backend": backend}
    with quiet():
        result = research.init(folder, task=task, data=data, seconds=seconds, **options)
    _print(
        result | {"verdict": f"Tell an agent in {folder} to read program_jepa.md and start."},
        as_json,
    )


@app.command("try", epilog="Example: jepalab research try lab")
def try_edit(
    folder: Folder = Path(),
    seed: Seed = None,
    ray: Ray = None,
    cores: Cores = 2,
    as_json: Json = False,
) -> None:
    """Judge the present edit against the best so far: keep, discard, crash or refused."""
    with quiet(), _runner(ray, cores) as runner:
        result = research.try_edit(folder, seed=seed, runner=runner)
    _print(result, as_json)


@app.command(
    epilog='Example: jepalab research loop lab --agent "codex exec --sandbox workspace-write -"'
)
def loop(
    agent: Annotated[
        str, Option(metavar="COMMAND", help="Gets its instructions on standard input.")
    ],
    folder: Folder = Path(),
    hours: Annotated[float, Option(help="When to stop.")] = 8,
    trials: Annotated[int | None, Option(help="Stop sooner, after this many verdicts.")] = None,
    agent_minutes: Annotated[float, Option(help="After this, an agent counts as hung.")] = 20,
    seed: Seed = None,
    ray: Ray = None,
    cores: Cores = 2,
    as_json: Json = False,
) -> None:
    """Have an agent plan and edit, judge the edit, and go again."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the agent is stopped
    try:
        limits: dict[str, Any] = {"hours": hours, "trials": trials, "agent_minutes": agent_minutes}
        with quiet(), _runner(ray, cores) as runner:
            result = research.loop(folder, agent=agent, seed=seed, runner=runner, **limits)
        _print(result, as_json)
    finally:
        signal.signal(signal.SIGTERM, previous)


@app.command(epilog="Example: jepalab research status lab")
def status(folder: Folder = Path(), as_json: Json = False) -> None:
    """Show the ledger, the best score, and how much room is left."""
    _print(research.status(folder), as_json)


@app.command(epilog="Example: jepalab research finish lab")
def finish(
    folder: Folder = Path(),
    runs: Annotated[int, Option(help="Of each recipe.")] = 5,
    seed: Seed = None,
    ray: Ray = None,
    cores: Cores = 2,
    as_json: Json = False,
) -> None:
    """Score the first and the best recipe on test data that no trial saw."""
    with quiet(), _runner(ray, cores) as runner:
        result = research.finish(folder, runs=runs, seed=seed, runner=runner)
    _print(result, as_json)


@app.command(hidden=True, epilog="Example: jepalab research prepare lab")
def prepare(folder: Folder = Path()) -> None:
    """Write data/val_pairs.txt."""
    from jepalab.research import creation

    print(printable(f"wrote {creation.prepare(folder)}"))


@app.command(hidden=True, epilog="Example: jepalab research train lab --seconds 2")
def train(
    folder: Folder = Path(),
    seconds: Annotated[float | None, Option(help="Default: the workspace's budget.")] = None,
    seed: Annotated[int, Option(help="Seed of weights and data.")] = 0,
    as_json: Json = False,
) -> None:
    """Train the recipe as it is now, once, into runs/latest. Nothing is logged."""
    from jepalab.research import creation

    with quiet():
        scores = code.train(
            **creation.training_options(folder, seconds), seed=seed, started=IMPORTED_AT
        )
    print_scores(scores, as_json)


def _runner(ray: str | None, cores: int) -> AbstractContextManager[Any]:
    return closing(research.Spread(ray, cores)) if ray else nullcontext()


def _print(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(result)
    if trials := result.get("trials"):
        title = "Trials (a positive effect is a gain, in points)"
        print_table(title, trial_rows(trials), TRIAL_COLUMNS)
    for part in (result, result.get("finish") or {}):
        if verdict := part.pop("verdict", None):
            print(printable(verdict) + "\n")
    print_keys(result | ({"interval": cell(result["interval"])} if result.get("interval") else {}))
