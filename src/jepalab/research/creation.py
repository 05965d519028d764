"""`research init`, and the data that a workspace keeps beside its repository."""

import json
import os
import shutil
import sys
from dataclasses import asdict
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.code import corpus, files, synthetic
from jepalab.code.data import VALIDATION_SEED
from jepalab.code.recipe import Recipe
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, scratch_name, write_atomically
from jepalab.nn.backend import check_backend
from jepalab.research import workspace as names
from jepalab.research.git import Repository
from jepalab.research.ledger import HEADER
from jepalab.research.tasks import TASKS
from jepalab.research.workspace import Settings, Workspace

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
    task: str | None = None,
    data: AnyPath | None = None,
    seconds: float = 120,
    memory_mb: int = 4096,
    recipe: AnyPath = "fast",
    backend: str | None = None,
) -> dict[str, Any]:
    """Make a workspace for the value task, the mask task, or the Clojure under `data`."""
    folder = Path(folder)
    check_range("--seconds", seconds, 0.05, 86_400)
    check_range("--memory", memory_mb, 256, 2**24)
    check_backend(backend)
    if task not in (None, *synthetic.TASKS):
        raise InputError(f"no task is called {task!r}; choose mask or value, or give --data PATH")
    if data is not None and task == "value":
        raise InputError("real code has only the mask task: it is never evaluated")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists; name a new or empty folder")
    task = "real" if data is not None else task or "value"
    chosen = Recipe.find(recipe, task, {})
    if chosen.ranks != (task == "real"):
        raise InputError(f"{chosen.name} is no recipe for this task; on real code one needs `rank`")
    documents = []
    if data is not None:
        found = {one.blank.digest: one for one in files.read_to_keep([Path(data)])}
        documents = [one.blank for one in files.hold_out([*found.values()], sealed=True)]
    settings = Settings(
        task,
        seconds,
        memory_mb,
        backend,
        None if data is None else os.path.relpath(Path(data).resolve(), folder.resolve()),
        {one.digest: one.split for one in documents},
    )

    words = {
        "task": TASKS[task].title,
        "score": TASKS[task].explanation,
        "seconds": f"{seconds:g}",
        "memory": memory_mb,
    }
    head, quotes, body = chosen.source.partition('"""\n')
    if not chosen.source.startswith('"""') or "from __future__" in body:
        head = quotes = ""
        body = "\n" + chosen.source.replace("from __future__ import annotations\n", "")
    contents = {
        names.RECIPE: _LAUNCH.format(docstring=head + quotes, body=body),
        names.RESULTS: HEADER,
        names.SETTINGS: json.dumps(asdict(settings), indent=1) + "\n",
        names.TRIALS: "",
        names.FINISHES: "",
        ".gitignore": "/data/\n/runs/\n*.log\n*.html\n__pycache__/\n.venv/\n.*.partial\n",
    }
    for name in (names.PREPARE, names.PROGRAM, names.PLAN):
        contents[name] = (
            package_files("jepalab.research")
            .joinpath(f"templates/{name}.txt")
            .read_text("utf-8")
            .format(**words)
        )

    # Built aside and moved in, so that a failure leaves nothing.
    staging = scratch_name(folder / "new" if folder.is_dir() else folder.absolute())
    try:
        (staging / names.SETTINGS).parent.mkdir(parents=True)
        for name, text in contents.items():
            (staging / name).write_text(text, "utf-8")
        git = Repository(staging)
        git.run("init", "--quiet", "--initial-branch=main")
        git.commit(f"Start research on {TASKS[task].title}", *contents)
        _keep_copies(staging, documents)
        (staging / "data" / "python.txt").write_bytes(os.fsencode(sys.executable))
        if folder.is_dir():  # it may be the user's working directory, so it must stay
            for path in sorted(staging.iterdir(), reverse=True):
                path.rename(folder / path.name)
        else:
            staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return {"workspace": str(folder), "task": task, "seconds": seconds, "score": TASKS[task].key}


def _keep_copies(folder: Path, documents: list[files.Document]) -> None:
    """The task must not change when the user's project does."""
    (folder / "data" / "code").mkdir(parents=True, exist_ok=True)
    for one in documents:
        write_atomically(
            folder / "data" / "code" / f"{one.digest[:16]}.clj", one.source.text.encode()
        )


def documents(workspace: Workspace) -> list[files.Document]:
    """From the workspace's copies or, if those are gone, from where they were taken."""
    settings, copies = workspace.settings, workspace.folder / "data" / "code"
    if settings.data is None:
        return []
    origin = Path(os.path.normpath(workspace.folder.resolve() / settings.data))
    for paths in (sorted(copies.glob("*.clj")), [origin]):
        if paths and paths[0].exists():
            kept, _ = files.find_again(paths, sorted(settings.splits.items()))
            if kept and paths == [origin]:
                _keep_copies(workspace.folder, kept)
            if kept:
                return kept
    raise InputError(f"{copies} is incomplete, and {origin} no longer has the same files")


def prepare(folder: AnyPath) -> Path:
    """Write `data/val_pairs.txt`, for people to read. Trials draw the same data themselves."""
    workspace = Workspace(folder)
    if found := documents(workspace):
        held = [one.source.tokens for one in found if one.split == "validation"]
        places = [(tokens, at) for tokens in held for at in range(len(tokens))]
        side, lines = corpus.WIDTH // 2, []
        for index in np.random.default_rng(VALIDATION_SEED).permutation(len(places))[:2000]:
            tokens, at = places[index]
            context = " ".join(
                [*tokens[max(at - side, 0) : at], "MASK", *tokens[at + 1 : at + side + 1]]
            )
            lines.append("\t".join(" ".join(part.split()) for part in (context, tokens[at])) + "\n")
        text = "".join(lines)
    else:
        text = synthetic.to_text(synthetic.exam(workspace.settings.task).pairs)
    (path := workspace.folder / "data" / "val_pairs.txt").parent.mkdir(exist_ok=True)
    write_atomically(path, text.encode())
    return path


def training_options(folder: AnyPath, seconds: float | None) -> dict[str, Any]:
    """What `code.train` needs for one run of the workspace's recipe."""
    workspace = Workspace(folder)
    settings = workspace.settings
    return {
        "documents": documents(workspace),
        "task": settings.task.replace("real", "mask"),
        "recipe": workspace.folder / names.RECIPE,
        "seconds": settings.seconds if seconds is None else seconds,
        "backend": settings.backend,
        "out": workspace.folder / "runs" / "latest",
        "force": True,
    }
