"""A trained run on disk: a task, a model, and how it was trained."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from jepalab import runs
from jepalab.arguments import checked
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.nn.backend import Array, get_backend
from jepalab.nn.tree import flatten, map_with_path
from jepalab.training.finding import shipped_task, task_in
from jepalab.training.loop import Clock
from jepalab.training.recipe import Model, Recipe
from jepalab.training.scripts import Script, is_remembered, remember
from jepalab.training.task import Task


@dataclass
class Run:
    folder: Path
    task: Task
    model: Model
    clock: Clock
    curves: list[dict[str, float]] = field(default_factory=list)  # of learning: points, by name

    def __getattr__(self, name: str) -> Any:
        """What its model can do, such as `embed`."""
        return getattr(vars(self).get("model"), name)

    def save(self, writer: runs.Writer) -> None:
        recipe, task = self.model.recipe, self.task
        entries, arrays = task.pack(self.folder)
        record = {
            "task": task.name,
            "recipe": Path(recipe.name).name,
            "settings": asdict(recipe.settings),
            "seed": self.model.seed,
            "scores": None,
            "training": asdict(self.clock) | {"history": self.curves},
        }
        sources = {"recipe": recipe.script.source}
        sources |= {"task": task.script.source} if task.script else {}
        remember(self.folder, "\0".join(sources.values()))
        tensors = flatten({"state": self.model.state, "fitted": self.model.fitted}) | arrays
        writer.save(runs.Stored(task.kind, record | entries, tensors, sources))


def is_trained(folder: Path) -> bool:
    """Whether a folder is a run that `train` made."""
    return runs.is_run(folder) and "training" in runs.read_record(folder)


@checked
def load(run: AnyPath | Run, backend: str | None = None, trust: bool = False) -> Run:
    """Open a run. `trust` lets a folder from elsewhere run the code that it carries."""
    return run if isinstance(run, Run) else open_run(Path(run), backend, trust)


def open_run(folder: Path, backend: str | None, trust: bool, data: Sequence[Path] = ()) -> Run:
    """`data` is for a task that cannot be unpacked without any."""
    stored = runs.load(folder)
    record, tensors, sources = stored.record, stored.tensors, stored.sources
    if "recipe" not in sources:
        raise InputError(f"{folder} is a run of kind {stored.kind}, not one made by `train`")
    with runs.reading(folder):
        kind = None if "task" in sources else shipped_task(record["task"])
        is_known = kind and _is_shipped(sources["recipe"], kind)
        if not (trust or is_known or is_remembered(folder, "\0".join(sources.values()))):
            raise InputError(
                f"{folder} carries its own Python code and was not made here; read its *.py files,"
                " then give `trust=True` to run it"
            )
        kind = kind or task_in(Script(f"{record['task']}.py", sources["task"]))
        task = kind.unpack(record | {"data": data}, tensors, folder)
        recipe = Recipe(Script(record["recipe"], sources["recipe"]), "", record["settings"])
        model = task.model(recipe, get_backend(backend), record["seed"])

        def restore(name: str, first: Array) -> Array:
            if tensors[name].shape != np.shape(first):
                raise InputError(f"{folder / runs.RECORD}: the settings do not fit {name}")
            return tensors[name]

        model.state = model.backend.put(map_with_path(restore, model.state, at=("state",)))
        model.fitted = runs.under("fitted", tensors)
        history = (clock := dict(record["training"])).pop("history")
        return Run(folder, task, model, Clock(**clock), history)


def _is_shipped(source: str, task: type[Task]) -> bool:
    packages = {module.rpartition(".")[0] for module in task.recipes.values()}
    shipped = (x.read_text("utf-8") for p in packages for x in files(p).iterdir() if x.is_file())
    return source in shipped or runs.sha256(source.encode()) in task.retired_recipes
