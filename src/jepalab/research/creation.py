"""`research init`, and what a workspace's two scripts do."""

import json
import os
import shutil
import sys
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from jepalab import catalogue
from jepalab.arguments import checked
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, relative_path, scratch_name, write_atomically
from jepalab.nn.backend import check_backend, get_backend
from jepalab.research import workspace as names
from jepalab.research.git import Repository
from jepalab.research.ledger import HEADER
from jepalab.research.workspace import Settings, Workspace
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


@checked
def init(
    folder: AnyPath,
    *,
    task: AnyPath | None = None,
    data: AnyPath | None = None,
    seconds: float = 120,
    memory_mb: int = 4096,
    recipe: AnyPath = "fast",
    backend: str | None = None,
    **reading: Any,
) -> Record:
    """Make a workspace for a task, by name or from a file, with any data under `data`.

    `reading` is the options that `jepalab.train` takes for series and images.
    """
    folder, paths = Path(folder), [] if data is None else [Path(data)]
    check_range("`seconds=`", seconds, 0.05, 86_400)
    check_range("`memory_mb=`", memory_mb, 256, 2**24)
    check_backend(backend)
    reading = {key: value for key, value in reading.items() if value is not None}
    kind = catalogue.recognise(paths, task, reading)
    kind = kind or find_task(task or ("mask" if paths else "value"), bool(paths))
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists; name a new or empty folder")
    chosen = Recipe(find_recipe(recipe, kind.recipes), kind.preset(), {})
    chosen.require(kind.functions)
    kind.for_recipe(chosen)
    if kind.script:
        try_out(own := kind(paths), Model(chosen, get_backend(backend), own.problem(), 0))
    origin = relative_path(paths[0], folder) if paths else None
    settings = Settings(kind.name, seconds, memory_mb, backend, origin, reading=reading)

    # Built aside and moved in, so that a failure leaves nothing.
    staging = scratch_name(folder / "new" if folder.is_dir() else folder.absolute())
    try:
        (staging / "data").mkdir(parents=True)
        (staging / "data" / "python.txt").write_bytes(os.fsencode(sys.executable))
        settings = replace(settings, splits=kind.keep_copy(paths, staging / "data", **reading))
        contents = _contents(kind, chosen.script.source, settings)
        (staging / names.SETTINGS).parent.mkdir()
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
        "seconds": seconds,
        "score": kind.metric.name,
    }


def _contents(task: type[Task], recipe: str, settings: Settings) -> dict[str, str]:
    """The files of the first commit."""
    head, quotes, body = recipe.partition('"""\n')
    if not recipe.startswith('"""') or "from __future__" in body:
        head = quotes = ""
        body = "\n" + recipe.replace("from __future__ import annotations\n", "")
    contents = {
        names.RECIPE: _LAUNCH.format(docstring=head + quotes, body=body),
        names.RESULTS: HEADER,
        names.SETTINGS: json.dumps(asdict(settings), indent=1) + "\n",
        names.TRIALS: "",
        names.FINISHES: "",
        ".gitignore": "/data/\n/runs/\n*.log\n*.html\n__pycache__/\n.venv/\n.*.partial\n",
    }
    words = {"task": task.title, "score": task.metric, "seconds": f"{settings.seconds:g}"}
    words |= {"memory": settings.memory_mb, "modules": ", ".join(task.open_modules)}
    for name in (names.PREPARE, names.PROGRAM, names.PLAN):
        template = files("jepalab.research").joinpath(f"templates/{name}.txt").read_text("utf-8")
        contents[name] = template.format(**words)
    return contents | ({names.TASK: task.script.source} if task.script else {})


def prepare(folder: AnyPath) -> Path:
    """Write `data/val_pairs.txt`, for people to read. Trials draw the same data themselves."""
    workspace = Workspace(folder)
    text = workspace.task().examples()
    (path := workspace.folder / "data" / "val_pairs.txt").parent.mkdir(exist_ok=True)
    write_atomically(path, text.encode())
    return path


def train_once(folder: AnyPath, seconds: float | None, seed: int) -> Record:
    """The workspace's recipe as it is now, into `runs/latest`."""
    workspace = Workspace(folder)
    return train(
        task=workspace.task(),
        recipe=workspace.folder / names.RECIPE,
        seconds=workspace.settings.seconds if seconds is None else seconds,
        seed=seed,
        backend=workspace.settings.backend,
        out=workspace.folder / "runs" / "latest",
        force=True,
    )
