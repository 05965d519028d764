"""`jepalab research ...`"""

import signal
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jepalab import research
from jepalab.cli.command import Steps, command, group
from jepalab.cli.data import READING
from jepalab.cli.output import print_exhibit, print_keys
from jepalab.cli.training import print_scores
from jepalab.words import cell, printable, trial_exhibit

app = group(
    "Let a coding agent improve a recipe, with a gate that noise cannot pass.",
    "research init lab --seconds 10",
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The workspace.")]
Seed = Annotated[int | None, Option(help="Fixes the runs' seeds. Default: fresh ones.")]


@command(app, "research init lab --data path/to/project --seconds 30", f"{READING} backend")
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    task: Annotated[str | None, Option(metavar="mask|value|F.py", help="Default: value.")] = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="Your series, images or Clojure.")
    ] = None,
    seconds: Annotated[float, Option(help="Training time of each run.")] = 120,
    memory_mb: Annotated[int, Option("--memory", metavar="MB", help="A run's limit.")] = 4096,
    recipe: Annotated[str, Option(metavar="NAME|FILE.py", help="To start from.")] = "fast",
    **shared: Any,
) -> Steps:
    """Make a workspace: a git repository with a task, a recipe and a protocol for an agent."""
    shared |= {"task": task, "data": data, "seconds": seconds, "memory_mb": memory_mb}
    verdict = f"Tell an agent in {folder} to read program_jepa.md and start."
    yield from _shown(research.init(folder, recipe=recipe, **shared) | {"verdict": verdict})


@command(app, "research try lab", "ray cores", name="try")
def try_edit(folder: Folder = Path(), seed: Seed = None, **shared: Any) -> Steps:
    """Judge the present edit against the best so far: keep, discard, crash or refused."""
    yield from _run(research.try_edit, folder=folder, seed=seed, **shared)


@command(app, 'research loop lab --agent "codex exec --sandbox workspace-write -"', "ray cores")
def loop(
    agent: Annotated[
        str, Option(metavar="COMMAND", help="Gets its instructions on standard input.")
    ],
    folder: Folder = Path(),
    hours: Annotated[float, Option(help="When to stop.")] = 8,
    trials: Annotated[int | None, Option(help="Stop sooner, after this many verdicts.")] = None,
    agent_minutes: Annotated[float, Option(help="After this, an agent counts as hung.")] = 20,
    seed: Seed = None,
    **shared: Any,
) -> Steps:
    """Have an agent plan and edit, judge the edit, and go again."""
    shared |= {"hours": hours, "trials": trials, "agent_minutes": agent_minutes}
    yield from _run(research.loop, folder=folder, agent=agent, seed=seed, **shared)


@command(app, "research status lab")
def status(folder: Folder = Path()) -> Steps:
    """Show the ledger, the best score, and how much room is left."""
    yield from _shown(research.status(folder))


@command(app, "research finish lab", "ray cores")
def finish(
    folder: Folder = Path(),
    runs: Annotated[int, Option(help="Of each recipe.")] = 5,
    seed: Seed = None,
    **shared: Any,
) -> Steps:
    """Score the first and the best recipe on test data that no trial saw."""
    yield from _run(research.finish, folder=folder, runs=runs, seed=seed, **shared)


@command(app, "research prepare lab", hidden=True)
def prepare(folder: Folder = Path()) -> Steps:
    """Write data/val_pairs.txt."""
    from jepalab.research import creation

    yield {"out": str(path := creation.prepare(folder))}
    print(printable(f"wrote {path}"))


@command(app, "research train lab --seconds 2", "seed", hidden=True)
def train(
    folder: Folder = Path(),
    seconds: Annotated[float | None, Option(help="Default: the workspace's budget.")] = None,
    **shared: Any,
) -> Steps:
    """Train the recipe as it is now, once, into runs/latest. Nothing is logged."""
    from jepalab.research import creation

    yield (scores := creation.train_once(folder, seconds, **shared))
    print_scores(scores)


def _run(job: Callable[..., Any], ray: str | None, cores: int, **options: Any) -> Steps:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up
    try:
        with closing(research.Spread(ray, cores)) if ray else nullcontext() as runner:
            return _shown(job(runner=runner, **options))
    finally:
        signal.signal(signal.SIGTERM, previous)


def _shown(result: dict[str, Any]) -> Steps:
    yield result
    print_exhibit(trial_exhibit(result.get("trials", ())))
    for part in (result, result.get("finish") or {}):
        if verdict := part.pop("verdict", None):
            print(printable(verdict) + "\n")
    print_keys(result | ({"interval": cell(result["interval"])} if result.get("interval") else {}))
