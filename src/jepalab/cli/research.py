"""`jepalab research ...`"""

import signal
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from jepalab import research
from jepalab.cli.command import Steps, command, group
from jepalab.cli.data import READING
from jepalab.cli.output import print_exhibit, print_keys
from jepalab.cli.training import print_scores
from jepalab.errors import InputError
from jepalab.words import cell, printable, trial_exhibit

app = group(
    "Let a coding agent improve your script or a recipe, with a gate against noise.",
    "research init lab --seconds 10",
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The workspace.")]
Seed = Annotated[int | None, Option(help="Fixes the runs' seeds. Default: fresh ones.")]
Strict = Annotated[bool, Option("--strict", help="Ask for more proof, at the cost of more runs.")]


@command(
    app,
    'research init . --run "python train.py" --metric val_loss --minimize --edit train.py',
    f"{READING} backend",
    context_settings={"allow_extra_args": True},
)
def init(
    context: Context,
    folder: Annotated[
        Path, Argument(metavar="DIR", help="With --run, your git repository; else a new folder.")
    ],
    run: Annotated[
        str | None, Option(metavar="COMMAND", help="Your script. It gets $JEPALAB_SEED or {seed}.")
    ] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="It prints `NAME: 1.23`.")] = None,
    minimize: Annotated[bool, Option("--minimize", help="Lower is better.")] = False,
    maximize: Annotated[bool, Option("--maximize", help="Higher is better.")] = False,
    edit: Annotated[
        list[Path] | None, Option(metavar="PATH...", help="The files or folders that may change.")
    ] = None,
    check: Annotated[str | None, Option(metavar="COMMAND", help="An edit must pass it.")] = None,
    test: Annotated[
        str | None, Option(metavar="COMMAND", help="For `finish`: it scores on the test data.")
    ] = None,
    task: Annotated[str | None, Option(metavar="mask|value|F.py", help="Default: value.")] = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="Your series, images, episodes or Clojure.")
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE.py", help="To start from. Default: fast.")
    ] = None,
    seconds: Annotated[
        float | None,
        Option("--seconds", "--timeout", help="A recipe's time (120), or a script's limit (3600)."),
    ] = None,
    steps: Annotated[int | None, Option(help="A recipe's budget in steps, not time.")] = None,
    memory_mb: Annotated[
        int | None, Option("--memory", metavar="MB", help="A run's limit. For recipes, 4096.")
    ] = None,
    strict: Strict = False,
    **shared: Any,
) -> Steps:
    """Make a workspace for an agent: of your own script, or of a recipe and a task."""
    if context.args and not edit:
        raise InputError(f"give one DIR, and not also {context.args[0]}")
    shared |= {"run": run, "metric": metric, "minimize": minimize, "maximize": maximize}
    shared |= {"edit": [*(edit or ()), *context.args], "check": check, "test": test}
    shared |= {"task": task, "data": data, "recipe": recipe, "seconds": seconds, "steps": steps}
    made = research.init(folder, memory_mb=memory_mb, strict=strict, **shared)
    verdict = f"Tell an agent in {folder} to read program_jepa.md and start."
    yield from _shown(made | {"verdict": verdict})


@command(app, "research try lab", "ray cores", name="try")
def try_edit(
    folder: Folder = Path(), strict: Strict = False, seed: Seed = None, **shared: Any
) -> Steps:
    """Judge the present edit against the best so far: keep, discard, crash or refused."""
    yield from _run(research.try_edit, folder=folder, strict=strict, seed=seed, **shared)


@command(app, 'research loop lab --agent "codex exec --sandbox workspace-write -"', "ray cores")
def loop(
    agent: Annotated[
        str, Option(metavar="COMMAND", help="Gets its instructions on standard input.")
    ],
    folder: Folder = Path(),
    hours: Annotated[float, Option(help="When to stop.")] = 8,
    trials: Annotated[int | None, Option(help="Stop sooner, after this many verdicts.")] = None,
    agent_minutes: Annotated[float, Option(help="After this, an agent counts as hung.")] = 20,
    strict: Strict = False,
    seed: Seed = None,
    **shared: Any,
) -> Steps:
    """Have an agent plan and edit, judge the edit, and go again."""
    shared |= {"hours": hours, "trials": trials, "agent_minutes": agent_minutes}
    yield from _run(research.loop, folder=folder, agent=agent, strict=strict, seed=seed, **shared)


@command(app, "research status lab")
def status(folder: Folder = Path()) -> Steps:
    """Show the ledger, the best score, and how much room is left."""
    yield from _shown(research.status(folder))


@command(app, "research finish lab", "ray cores")
def finish(
    folder: Folder = Path(),
    runs: Annotated[int | None, Option(help="Of each version. Default: 5.")] = None,
    test: Annotated[str | None, Option(metavar="COMMAND", help="In place of init's.")] = None,
    seed: Seed = None,
    **shared: Any,
) -> Steps:
    """Score the first and the best version on test data that no trial saw."""
    yield from _run(research.finish, folder=folder, runs=runs, test=test, seed=seed, **shared)


@command(app, "research prepare lab", hidden=True)
def prepare(folder: Folder = Path()) -> Steps:
    """Write data/val_pairs.txt."""
    from jepalab.research.recipes import creation

    yield {"out": str(path := creation.prepare(folder))}
    print(printable(f"wrote {path}"))


@command(app, "research train lab --seconds 2", "seed", hidden=True)
def train(
    folder: Folder = Path(),
    seconds: Annotated[float | None, Option(help="Default: the workspace's budget.")] = None,
    **shared: Any,
) -> Steps:
    """Train the recipe as it is now, once, into runs/latest. Nothing is logged."""
    from jepalab.research.recipes import creation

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
