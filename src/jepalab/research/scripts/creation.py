"""`research init` in the user's repository."""

import logging
import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.git import Repository
from jepalab.research.scripts.commands import Script
from jepalab.research.scripts.workspace import Uncommitted, fixed_among, metric_of
from jepalab.research.workspace import (
    OWN,
    PLAN,
    PROGRAM,
    SETTINGS,
    Settings,
    first_files,
    private_folder,
)

log = logging.getLogger(__name__)


def new_branch() -> str:
    return f"jepalab/{time.strftime('%Y-%m-%d')}-{secrets.token_hex(2)}"


def editable_paths(folder: Path, edit: Sequence[AnyPath]) -> list[str]:
    """From the folder. They may be given from there or from the working directory."""
    found = []
    for given in edit:
        path = folder / given if (folder / given).exists() else Path(given)
        name = Path(os.path.relpath(path.resolve(), folder.resolve()))
        if not path.exists() or name.parts[:1] in [(x,) for x in ("..", ".git", *OWN)]:
            raise InputError(f"`edit=`: {given} is none of the files or folders in {folder}")
        found.append(name.as_posix())
    return found


def create(folder: Path, script: Script, settings: Settings) -> None:
    """The editable files are committed as they are now. Nothing else of the user's is."""
    git = Repository(folder)
    if not folder.is_dir() or git.run("rev-parse", "--verify", "HEAD", check=False).returncode:
        raise InputError(f"{folder} must be in a git repository that has a commit")
    if (folder / SETTINGS).exists():
        raise InputError(f"{folder} is a workspace; to start another, switch to your own branch")
    if taken := [name for name in OWN if (folder / name).exists(follow_symlinks=False)]:
        raise InputError(f"{folder / taken[0]} exists, and a workspace needs that name; move it")
    if git.names("ls-files", "--unmerged", "--", ":/", literal=False):
        raise InputError(f"{folder} has a merge with conflicts; end that first")
    for name in script.edit:
        if not git.names("ls-files", "--cached", "--others", "--exclude-standard", "--", name):
            raise InputError(f"`edit=`: {name} is empty or ignored by git, and edits are committed")
    top = git.top()
    dirty = fixed_among(top.changed("HEAD", None, ["."]), git.prefix, script.edit)
    Uncommitted(private_folder(git, script.branch)).take(top.folder, dirty)
    words = asdict(script) | {"score": metric_of(script), "seconds": f"{settings.seconds:g}"}
    words["edit"] = ", ".join(f"`{name}`" for name in script.edit)
    words["check"] = f" It must pass `{script.check}`." * bool(script.check)
    contents = first_files(
        settings, {PROGRAM: "program_script.md", PLAN: "plan_script.md"}, **words
    )
    contents[".jepalab/.gitignore"] = "*.log\n.*.partial\n"
    mine = git.changed("HEAD", None, script.edit) + git.untracked(script.edit)
    git.run("switch", "--quiet", "--create", script.branch)
    (folder / ".jepalab").mkdir()
    for name, text in contents.items():
        (folder / name).write_text(text, "utf-8")
    mine = [name for name in mine if "__pycache__/" not in name]
    git.commit(f"Start research on {script.metric}", *contents, *mine)
    if mine:
        log.warning(
            "your changes to %s are now commits on %s alone", ", ".join(mine), script.branch
        )
