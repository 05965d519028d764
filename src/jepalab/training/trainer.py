"""`train`: start or resume a run, train it, and score it."""

import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jepalab import runs
from jepalab.arguments import checked
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.nn.backend import get_backend
from jepalab.training import results, stored
from jepalab.training.finding import find_task, try_out
from jepalab.training.fitting import Watch, fit
from jepalab.training.loop import Clock
from jepalab.training.recipe import Recipe, find_recipe
from jepalab.training.stored import Run
from jepalab.training.task import Record, Task

MAX_SEEDS = 64
RUNS = Path("runs")
_PATHS = ("run", "recipe")  # among the scores; a run does not store where it was made

log = logging.getLogger(__name__)


@checked
def train(
    paths: Paths = (),
    *,
    task: AnyPath | Task | None = None,
    recipe: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int = 1,
    backend: str | None = None,
    out: AnyPath | None = None,
    resume: bool = False,
    force: bool = False,
    trust: bool = False,
    watch: Watch | None = None,
) -> Record:
    """Train on a task, by name or from a file, with any data under `paths`; return the scores.

    A new run defaults to the mask task, the `fast` recipe, seed 0 and a new folder under `runs/`.
    A resumed run keeps its own choices, except that it may be given another budget. After Ctrl-C
    the run is saved and scored, and the result has `finished` false. With `seeds`, that many train
    at once, into folders under `out`.
    """
    started, sources, settings = time.perf_counter(), as_paths(paths), settings or {}
    check_budget(seconds, steps)
    check_range("`seeds=`", seeds, 1, MAX_SEEDS)
    if resume:
        if force or seeds > 1:
            raise InputError(
                "`resume=True` goes on with one run, so it takes no `force=` or `seeds=`"
            )
        runs.read_record(folder := run_to_resume(out))
        with runs.claim(folder, force=True) as writer:
            run = stored.open_run(folder, backend, trust, sources)
            _check_unchanged(run, task, recipe, {"seed": seed, **settings})
            if isinstance(task, Task):
                run.task = task.check_data(run.task.trained_on)
            else:
                run.task = run.task.resumed(sources, folder)
            if seconds or steps:
                run.clock = Clock(seconds, steps, run.clock.seconds, run.clock.steps)
            return _complete([run], [writer], watch, started)

    kind = type(task) if isinstance(task, Task) else find_task(task or "mask", bool(sources))
    if not hasattr(kind, "name"):
        raise InputError("give a task of your own as the path of its file, which the run keeps")
    seed, be = check_seed(seed or 0), get_backend(backend)
    chosen = Recipe(
        find_recipe(recipe or "fast", kind.recipes), kind.preset(), settings, be.is_cuda
    )
    kind = kind.for_recipe(chosen)
    chosen.require(kind.functions)
    if not (seconds or steps):
        seconds = kind.default_seconds.get(chosen.name, kind.usual_seconds)
    folder = Path(out) if out else _new_folder(chosen.name, kind.preset())
    with runs.claim_seeds(folder, range(seed, seed + seeds), force) as writers:
        data = (task if isinstance(task, Task) else kind(sources)).shareable()
        models = [data.model(chosen, be, seed + number) for number in range(seeds)]
        clock = Clock(seconds, steps, data.fitting_seconds)
        made = [Run(x.folder, data, model, clock) for x, model in zip(writers, models, strict=True)]
        try_out(data, made[0].model)
        return _complete(made, writers, watch, started)


def _complete(
    made: Sequence[Run], writers: Sequence[runs.Writer], watch: Watch | None, started: float
) -> Record:
    if not made[0].clock.finished:
        fit(made, writers, watch)
    scored = []
    for run, writer in zip(made, writers, strict=True):
        if not run.clock.finished:
            log.warning("stopped early and saved; go on with `resume=True` `out=%s`", run.folder)
        scored.append(results.result(run, started))
        writer.amend(scores={key: x for key, x in scored[-1].items() if key not in _PATHS})
    return scored[0] if len(scored) == 1 else results.over_seeds(scored)


def check_budget(seconds: float | None, steps: int | None) -> None:
    if seconds is not None and steps is not None:
        raise InputError("give `seconds=` or `steps=`, not both")
    if seconds is not None:
        check_range("`seconds=`", seconds, 0.001, 10**7)
    if steps is not None:
        check_range("`steps=`", steps, 1, 2**31 - 1)


def _new_folder(recipe: str, task: str) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    return RUNS / f"{stamp}-{Path(recipe).stem}-{task}-{secrets.token_hex(2)}"


def run_to_resume(named: AnyPath | None) -> Path:
    """By default, the newest that is unfinished."""
    if named:
        return Path(named)
    records = sorted(RUNS.glob(f"[!.]*/{runs.RECORD}"), key=lambda path: -path.stat().st_mtime)
    for folder in filter(stored.is_trained, (path.parent for path in records)):
        if not runs.read_record(folder)["training"].get("finished"):
            log.info("resuming %s", folder)
            return folder
    raise InputError(f"no unfinished run under {RUNS}/; name the one to resume with `out=`")


def _check_unchanged(
    run: Run, task: AnyPath | Task | None, recipe: AnyPath | None, given: Mapping[str, Any]
) -> None:
    kept = {"seed": run.model.seed, **vars(run.model.recipe.settings)}
    for key, value in given.items():
        same = (value, tuple(value)) if isinstance(value, list) else (value,)
        if value is not None and kept.get(key) not in same:
            raise InputError(f"{run.folder} has {key} {kept.get(key)}; resuming cannot change it")
    if task:
        asked = type(task) if isinstance(task, Task) else find_task(task, bool(run.task.paths))
        sources = (x.script and x.script.source for x in (asked, run.task))
        if asked.preset() != run.task.preset() or len(set(sources)) > 1:
            raise InputError(f"{run.folder} has another task; resuming cannot change it")
    if recipe and find_recipe(recipe, run.task.recipes).source != run.model.recipe.script.source:
        raise InputError(
            f"{run.folder} was made from other code than {recipe} holds now;"
            " leave out `recipe=` to go on with the stored code"
        )
