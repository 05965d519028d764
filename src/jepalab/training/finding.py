"""Finding a task by its name or in a user's file, and holding the user's to the contract."""

import math
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from numbers import Real
from pathlib import Path
from typing import Any

from jepalab import catalogue
from jepalab.errors import InputError
from jepalab.folders import AnyPath, read_text
from jepalab.training.recipe import Model
from jepalab.training.scripts import Script
from jepalab.training.task import Metric, Score, Task


def _are_scores(found: Any) -> bool:
    values = found.values() if isinstance(found, Mapping) else [None]
    return all(isinstance(x, Real) and math.isfinite(x) for x in values)


# For each method that a user writes: what it must return, and the test of that.
_CONTRACT: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "__init__": ("", lambda _: True),
    "problem": ("", lambda _: True),
    "batches": ("batches, as `random_batches` does", lambda found: hasattr(found, "block")),
    "score": ("a Score", lambda found: isinstance(found, Score)),
    "baselines": ("a dict with one finite number for each name", _are_scores),
}


def shipped_task(name: str) -> type[Task]:
    found: type[Task] = pkgutil.resolve_name(catalogue.TASKS[name])
    return found


def find_task(name: AnyPath, has_data: bool) -> type[Task]:
    """By the name or the file that a user gave."""
    if (name := os.fspath(name)).endswith(".py"):
        return task_in(Script(name, read_text(Path(name))))
    return shipped_task(catalogue.choose(name, has_data))


@cache
def task_in(script: Script) -> type[Task]:
    module = script.run()
    classes = (x for x in vars(module).values() if isinstance(x, type) and issubclass(x, Task))
    found = [one for one in classes if one.__module__ == module.__name__]
    if len(found) != 1:
        raise InputError(f"{script.name} must define one subclass of Task, not {len(found)}")
    task: Any = found[0]
    missing = sorted(task.__abstractmethods__)
    missing += ["metric = Metric(...)"] * (not isinstance(getattr(task, "metric", 0), Metric))
    missing += ["functions = (NAME, ...)"] * isinstance(task.functions, str)
    if missing:
        raise InputError(f"{script.name}: a task must define `{missing[0]}`; see docs/tasks.md")
    if (name := task.metric.name) in ("loss", "seconds", "steps", "effective_rank", "seed"):
        raise InputError(f"{script.name}: a run has its own `{name}`; call the metric `val_{name}`")
    for name, (wanted, test) in _CONTRACT.items():
        setattr(task, name, _held_to(script, getattr(task, name), wanted, test))
    task.script, task.name = script, vars(task).get("name", task.__name__)
    task.title = vars(task).get("title", f"the task {task.name}")
    # Another process reads the data for itself, so it is sent none that was held out here.
    task.__reduce__ = lambda self: (_made_from, (script, self.paths))
    return found[0]


def try_out(task: Task, model: Model) -> None:
    """Have a user's task fail now, and not after the training or in the name of an edit."""
    if task.script:
        with task.script.blamed():
            task.batches(model.recipe, model.seed, model.backend.is_cuda).block(0)
        task.baselines("validation")
        if not math.isfinite(value := task.score(model, "validation", None).value):
            raise InputError(f"{task.script.name}: its score for the untrained model is {value}")


def _held_to(script: Script, method: Any, wanted: str, test: Callable[[Any], bool]) -> Any:
    @wraps(method)
    def call(*given: Any, **named: Any) -> Any:
        with script.blamed():
            found = method(*given, **named)
        if not test(found):
            raise InputError(f"{script.name}: `{method.__name__}` must return {wanted}")
        return found

    return call


def _made_from(script: Script, paths: Sequence[Path]) -> Task:
    return task_in(script)(paths)
