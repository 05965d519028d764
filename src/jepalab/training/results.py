"""`evaluate`, and the dicts that it and `train` return."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from jepalab.arguments import checked
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.machine import peak_memory_mb
from jepalab.training.stored import Run, open_run
from jepalab.training.task import Evaluation, Record

_COSTS = ("training_seconds", "total_seconds", "pairs_per_second", "peak_memory_mb")


@checked
def evaluate(
    run: AnyPath | Run, paths: Paths = (), *, backend: str | None = None, trust: bool = False
) -> Record:
    """Score a run again, on its own held-out data or on the unseen data under `paths`."""
    started, others = time.perf_counter(), as_paths(paths)
    run = run if isinstance(run, Run) else open_run(Path(run), backend, trust, others)
    if others:
        run = replace(run, task=run.task.scoring_on(others, run.folder))
    return result(run, started, tables=True)


def result(run: Run, started: float, tables: bool = False) -> Record:
    """A run's scores, with what it cost since the `time.perf_counter()` that is `started`."""
    model, clock = run.model, run.clock
    details = run.task.details(Evaluation(run.task, model), tables)
    return details | {
        "training_seconds": clock.seconds,
        "total_seconds": time.perf_counter() - started,
        "num_steps": clock.steps,
        "num_params": model.num_params,
        "pairs_per_second": clock.steps * model.recipe.settings.batch / (clock.seconds or 1),
        "peak_memory_mb": peak_memory_mb(),
        "finished": clock.finished,
        "task": details.get("task", run.task.name),
        "recipe": model.recipe.name,
        "seed": model.seed,
        "backend": model.backend.name,
        "device": model.backend.device,
        "run": str(run.folder),
    }


def over_seeds(results: Sequence[Record]) -> Record:
    """Each score's mean and standard deviation."""
    summary: Record = {}
    for key, value in results[0].items():
        values = [one[key] for one in results]
        if isinstance(value, float) and key not in _COSTS:
            summary |= {key: fmean(values), f"{key}_sd": stdev(values)}
        elif key not in ("intervals", "seed", "verdict"):
            summary[key] = values[-1]
    return summary | {
        "collapsed": any(one["collapsed"] for one in results),
        "pairs_per_second": sum(one["pairs_per_second"] for one in results),
        "run": str(Path(results[0]["run"]).parent),
        "seeds": list(results),
    }
