"""A code run on disk: a model, how it was trained, and what it is scored on."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jepalab import runs
from jepalab.arguments import checked
from jepalab.code import recipe
from jepalab.code.data import Pairs
from jepalab.code.model import Model
from jepalab.code.vocabulary import pack_tokens, unpack_tokens
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.nn.backend import get_backend
from jepalab.nn.tree import flatten, map_with_path

if TYPE_CHECKING:
    from jepalab.code.project.ranker import Ranker

AnyModel: TypeAlias = "Model | Ranker"
KIND = "code"


@dataclass
class Training:
    """The budget (seconds or steps) and how much of it is spent."""

    budget_seconds: float | None
    budget_steps: int | None
    seconds: float = 0.0
    steps: int = 0
    finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Files:
    """For a run on real code: what was read, and the pairs or (for a ranker) files held out."""

    paths: list[str]
    entries: list[dict[str, str]]
    validation: Pairs | list[list[str]]


@dataclass
class Run:
    folder: Path
    model: AnyModel
    training: Training
    files: Files | None

    def save(self, writer: runs.Writer) -> None:
        model = self.model
        tensors = {name: np.asarray(x) for name, x in flatten({"state": model.state}).items()}
        if not all(np.isfinite(x).all() for x in tensors.values()):
            raise FloatingPointError("the weights are not finite")
        entries, arrays = model.packed()
        record: dict[str, Any] = {
            "task": model.task,
            "recipe": Path(model.recipe.name).name,
            "settings": asdict(model.recipe.settings),
            "seed": model.seed,
            "scores": None,
            "training": asdict(self.training),
            "files": None,
        }
        if self.files:
            record["files"] = _moved(
                self.files.paths,
                self.files.entries,
                partial(os.path.relpath, start=self.folder.resolve()),
            )
            held = self.files.validation
            columns = vars(held) if isinstance(held, Pairs) else pack_tokens(held)
            tensors |= flatten({"validation": columns})
        recipe.remember(self.folder, model.recipe.source)
        stored = runs.Stored(KIND, record | entries, tensors | arrays, model.recipe.source)
        writer.save(stored)


def _moved(
    paths: list[str], entries: list[dict[str, str]], move: Callable[[str], str]
) -> dict[str, Any]:
    """A run names its files from its own folder, so that the two can move together."""
    return {
        "paths": list(map(move, paths)),
        "entries": [entry | {"path": move(entry["path"])} for entry in entries],
    }


@checked
def load(run: AnyPath | Run, backend: str | None = None, trust: bool = False) -> Run:
    """Open a run. `trust` lets a folder from elsewhere run the recipe it carries."""
    if isinstance(run, Run):
        return run
    folder = Path(run)
    stored = runs.load(folder, KIND)
    if not (trust or recipe.is_trusted(folder, stored.source)):
        raise InputError(
            f"{folder} carries its own Python code and was not made here; read its recipe-*.py,"
            " then give --trust to run it"
        )
    record, tensors = stored.record, stored.tensors
    with runs.reading(folder):
        chosen = recipe.Recipe(record["recipe"], stored.source, "", record["settings"])
        kind: type[AnyModel] = Model
        if chosen.ranks:
            from jepalab.code.project import ranker  # only this kind pays for importing Numba

            kind = ranker.Ranker
        model = kind.unpacked(chosen, get_backend(backend), record, tensors)

        def restore(name: str, first: Any) -> Any:
            if tensors[name].shape != first.shape:
                raise InputError(f"{folder / runs.RECORD}: the settings do not fit {name}")
            return tensors[name]

        model.state = model.backend.put(map_with_path(restore, model.state, at=("state",)))
        files = None
        if record["files"]:
            columns = {
                n.split("/")[1]: x for n, x in tensors.items() if n.startswith("validation/")
            }
            held = unpack_tokens(columns) if chosen.ranks else Pairs(**columns)
            home = folder.resolve()
            named = _moved(**record["files"], move=lambda path: os.path.normpath(home / path))
            files = Files(**named, validation=held)
        return Run(folder, model, Training(**record["training"]), files)
