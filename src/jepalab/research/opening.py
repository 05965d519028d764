"""Opening a folder as the kind of workspace that it is."""

import json
from pathlib import Path

from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.git import Repository
from jepalab.research.workspace import FORMAT, SETTINGS, Settings, Workspace


def open_workspace(folder: AnyPath, test: str | None = None) -> Workspace:
    """`test` takes the place of a script's test command."""
    git, root = Repository(folder := Path(folder)), ""
    if (folder / SETTINGS).parent.is_dir():
        found = git.run("log", "-1", "--diff-filter=A", "--format=%H", "--", SETTINGS, check=False)
        root = found.stdout.decode().strip()
    if not root:
        raise InputError(
            f"{folder} is not a workspace; make one with `jepalab research init`, or switch to the"
            " branch that it made"
        )
    try:
        stored = json.loads(git.show(root, SETTINGS))
        if stored["format"] > FORMAT:
            raise InputError(
                f"{folder} has format version {stored['format']}, which is newer than this jepalab"
                f" reads ({FORMAT}); upgrade jepalab"
            )
        settings = Settings(**stored)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SETTINGS} is damaged: {error}") from error
    if settings.script:
        settings.script["test"] = test or settings.script["test"]
        from jepalab.research.scripts.workspace import ScriptWorkspace

        return ScriptWorkspace(git, root, settings)
    if test:
        raise InputError("`test=` is for a script; a recipe's task has its own test data")
    from jepalab.research.recipes.workspace import RecipeWorkspace

    return RecipeWorkspace(git, root, settings)
