"""`research init`: make a workspace for a recipe, or of the user's own repository."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jepalab.arguments import checked
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath
from jepalab.research.scripts import creation as scripts
from jepalab.research.scripts.commands import Script
from jepalab.research.workspace import Settings
from jepalab.training.task import Record

_RECIPE_SECONDS, _RECIPE_MB, _SCRIPT_SECONDS = 120, 4096, 3600


@checked
def init(
    folder: AnyPath,
    *,
    run: str | None = None,
    metric: str | None = None,
    minimize: bool = False,
    maximize: bool = False,
    edit: Sequence[AnyPath] = (),
    check: str | None = None,
    test: str | None = None,
    task: AnyPath | None = None,
    data: AnyPath | None = None,
    recipe: AnyPath | None = None,
    steps: int | None = None,
    backend: str | None = None,
    seconds: float | None = None,
    memory_mb: int | None = None,
    strict: bool = False,
    **reading: Any,
) -> Record:
    """Make a workspace for the command `run` in a git repository, or for a task in a new folder.

    The command prints `metric`, and the files under `edit` may change. A task is given by name or
    as a file, with any data under `data` and the `reading` options of `jepalab.train`.
    """
    folder, reading = Path(folder), {k: x for k, x in reading.items() if x is not None}
    for name, value, least, most in (
        ("seconds", seconds, 0.05, 10**6),
        ("memory_mb", memory_mb, 256, 2**24),
        ("steps", steps, 1, 2**31 - 1),
    ):
        check_range(f"`{name}=`", least if value is None else value, least, most)
    of_scripts: Record = {"metric": metric, "edit": edit, "check": check, "test": test}
    of_scripts |= {"minimize": minimize, "maximize": maximize}
    of_recipes = {"task": task, "data": data, "recipe": recipe, "steps": steps, "backend": backend}
    others: Record = of_scripts if run is None else of_recipes | reading
    if odd := [name for name, value in others.items() if value]:
        raise InputError(f"`{odd[0]}=` {'needs' if run is None else 'does not go with'} `run=`")
    if run is None:
        from jepalab.research.recipes import creation as recipes  # it loads the trainer

        limits = seconds or _RECIPE_SECONDS, memory_mb or _RECIPE_MB, backend
        settings = Settings("", *limits, reading=reading, steps=steps, strict=strict)
        return recipes.create(folder, settings, task, data, recipe or "fast")
    needed = {"a command as `run=`": run.strip(), "`metric=`": (metric or "").strip(" :=")}
    if missing := [name for name, value in (needed | {"`edit=`": edit}).items() if not value]:
        raise InputError(f"a script needs {missing[0]}")
    if minimize == maximize:
        raise InputError("a script needs one of `minimize=True` and `maximize=True`")
    paths, metric = scripts.editable_paths(folder, edit), needed["`metric=`"]
    script = Script(run, metric, maximize, paths, scripts.new_branch(), check, test)
    limit = seconds or _SCRIPT_SECONDS
    scripts.create(
        folder, script, Settings(run, limit, memory_mb, strict=strict, script=asdict(script))
    )
    where = {"workspace": str(folder), "branch": script.branch}
    return where | {"task": run, "seconds": limit, "score": metric}
