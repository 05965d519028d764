"""Making a workspace for a recipe, and what its two scripts do."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from jepalab.errors import InputError
from jepalab.folders import AnyPath, relative_path, scratch_name, write_atomically
from jepalab.git import Repository
from jepalab.nn.backend import check_backend, get_backend
from jepalab.research.opening import open_workspace
from jepalab.research.recipes.harness import RECIPE
from jepalab.research.recipes.workspace import PREPARE, TASK, RecipeWorkspace, budget
from jepalab.research.workspace import PLAN, PROGRAM, SETTINGS, Settings, first_files
from jepalab.training.finding import find_task, try_out
from jepalab.training.recipe import Model, Recipe, find_recipe
from jepalab.training.task import Record, Task
from jepalab.training.trainer import train

_LAUNCH = """# /// script
# dependencies = []
# ///
{docstring}
if __name__ == "__main__":  # `python3 train_jepa.py`: train once and print the scores
    import prepare_jepa

    prepare_jepa.launch("train")
{body}"""


def create(
    folder: Path, settings: Settings, task: AnyPath | None, data: AnyPath | None, recipe: AnyPath
) -> Record:
    """`settings` has what the user chose. The rest comes from the task."""
    from jepalab.data.jobs import task_class  # a workspace's scripts start without it

    paths, reading, backend = (
        [] if data is None else [Path(data)],
        settings.reading,
        settings.backend,
    )
    check_backend(backend)
    kind = task_class(paths, task, reading)
    kind = kind or find_task(task or ("mask" if paths else "value"), bool(paths))
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists; name a new or empty folder")
    chosen = Recipe(find_recipe(recipe, kind.recipes), kind.preset(), {})
    chosen.require(kind.functions)
    kind.for_recipe(chosen)
    if kind.script:
        try_out(own := kind(paths), Model(chosen, get_backend(backend), own.problem(), 0))
    origin = relative_path(paths[0], folder) if paths else None
    settings = replace(settings, task=kind.name, data=origin)

    # Built aside and moved in, so that a failure leaves nothing.
    staging = scratch_name(folder / "new" if folder.is_dir() else folder.absolute())
    try:
        (staging / "data").mkdir(parents=True)
        (staging / "data" / "python.txt").write_bytes(os.fsencode(sys.executable))
        settings = replace(settings, splits=kind.keep_copy(paths, staging / "data", **reading))
        contents = _contents(kind, chosen.script.source, settings)
        (staging / SETTINGS).parent.mkdir()
        for name, text in contents.items():
            (staging / name).write_text(text, "utf-8")
        git = Repository(staging)
        git.run("init", "--quiet", "--initial-branch=main")
        git.commit(f"Start research on {kind.title}", *contents)
        if folder.is_dir():  # it may be the user's working directory, so it must stay
            for path in sorted(staging.iterdir(), reverse=True):
                path.rename(folder / path.name)
        else:
            staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return {
        "workspace": str(folder),
        "task": kind.name,
        "seconds": settings.seconds,
        "score": kind.metric.name,
    }


def _contents(task: type[Task], recipe: str, settings: Settings) -> dict[str, str]:
    """The files of the first commit."""
    head, quotes, body = recipe.partition('"""\n')
    if not recipe.startswith('"""') or "from __future__" in body:
        head = quotes = ""
        body = "\n" + recipe.replace("from __future__ import annotations\n", "")
    words = {"task": task.title, "score": task.metric, "budget": budget(settings)}
    words |= {"memory": settings.memory_mb, "modules": ", ".join(task.open_modules)}
    templates = {name: name for name in (PREPARE, PROGRAM, PLAN)}
    contents = first_files(settings, templates, metric=task.metric.name, **words) | {
        RECIPE: _LAUNCH.format(docstring=head + quotes, body=body),
        ".gitignore": "/data/\n/runs/\n*.log\n*.html\n__pycache__/\n.venv/\n.*.partial\n",
    }
    return contents | ({TASK: task.script.source} if task.script else {})


def _opened(folder: AnyPath) -> RecipeWorkspace:
    if not isinstance(workspace := open_workspace(folder), RecipeWorkspace):
        raise InputError(f"{folder} has a script of its own, and no recipe")
    return workspace


def prepare(folder: AnyPath) -> Path:
    """Write `data/val_pairs.txt`, for people to read. Trials draw the same data themselves."""
    workspace = _opened(folder)
    text = workspace.task().examples()
    (path := workspace.folder / "data" / "val_pairs.txt").parent.mkdir(exist_ok=True)
    write_atomically(path, text.encode())
    return path


def train_once(folder: AnyPath, seconds: float | None, seed: int) -> Record:
    """The workspace's recipe as it is now, into `runs/latest`."""
    workspace = _opened(folder)
    if reason := workspace.closed_import():
        raise InputError(reason)
    steps = workspace.settings.steps if seconds is None else None
    return train(
        steps=steps,
        task=workspace.task(),
        recipe=workspace.folder / RECIPE,
        seconds=workspace.settings.seconds if seconds is None and not steps else seconds,
        seed=seed,
        backend=workspace.settings.backend,
        out=workspace.folder / "runs" / "latest",
        force=True,
    )
