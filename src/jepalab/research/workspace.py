"""A workspace: a git repository with a fixed task, one editable recipe and a ledger."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from jepalab.errors import InputError
from jepalab.folders import AnyPath, locked, path_from, write_atomically
from jepalab.research.git import Repository
from jepalab.research.ledger import HEADER, Finish, Trial
from jepalab.training.finding import shipped_task, task_in
from jepalab.training.scripts import Script
from jepalab.training.task import Task
from jepalab.words import brief

FORMAT = 1
RECIPE, PREPARE, PROGRAM = "train_jepa.py", "prepare_jepa.py", "program_jepa.md"
PLAN, RESULTS = "plan.md", "results_jepa.tsv"
SETTINGS, TRIALS, FINISHES = (
    ".jepalab/workspace.json",
    ".jepalab/trials.jsonl",
    ".jepalab/finishes.jsonl",
)
TASK = "task_jepa.py"  # only for a task that is not shipped

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    task: str  # its name
    seconds: float
    memory_mb: int
    backend: str | None = None  # None: the default of the machine that runs it
    data: str | None = None  # from the workspace
    splits: dict[str, str] = field(default_factory=dict)  # by the digest of each file under `data`
    reading: dict[str, Any] = field(default_factory=dict)  # the options for series or images
    format: int = FORMAT


class Workspace:
    """Its state is what is committed, so no edit in the folder can change a past verdict."""

    def __init__(self, folder: AnyPath) -> None:
        self.folder = Path(folder)
        if not ((self.folder / ".git").is_dir() and (self.folder / SETTINGS).parent.is_dir()):
            raise InputError(
                f"{self.folder} is not a workspace; make one with `jepalab research init`"
            )
        self.git = Repository(self.folder)
        self.private = self.folder / ".git" / "jepalab"  # locks, logs and the journal
        self._working = self.private / "working"  # if it is left, so may git's locks be
        try:
            stored = json.loads(self.git.show(self.git.root, SETTINGS))
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{self.folder} has format version {stored['format']}, which is newer than"
                    f" this jepalab reads ({FORMAT}); upgrade jepalab"
                )
            self.settings = Settings(**stored)
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder / SETTINGS} is damaged: {error}") from error

    @cached_property
    def fixed(self) -> tuple[str, ...]:
        """The files that no trial may change."""
        has_task = self.git.text("ls-tree", "--name-only", self.git.root, "--", TASK)
        return (PREPARE, SETTINGS, TASK) if has_task else (PREPARE, SETTINGS)

    @cached_property
    def task_class(self) -> type[Task]:
        if TASK in self.fixed:
            return task_in(Script(TASK, self.git.show(self.git.root, TASK).decode()))
        return shipped_task(self.settings.task)

    def task(self) -> Task:
        paths = [path_from(self.folder, data)] if (data := self.settings.data) else []
        splits, reading = self.settings.splits, self.settings.reading
        return self.task_class.from_copy(paths, self.folder / "data", splits, **reading)

    def read(self, name: str) -> bytes:
        """The file as it is now; empty if it is gone."""
        path = self.folder / name
        return path.read_bytes() if path.is_file() else b""

    def plan(self) -> str:
        return self.read(PLAN).decode("utf-8-sig", "replace")

    def trials(self) -> list[Trial]:
        try:
            return list(map(Trial.parse, self.git.show("HEAD", TRIALS).splitlines()))
        except (json.JSONDecodeError, TypeError) as error:
            raise InputError(f"{self.folder / TRIALS} is damaged: {error}") from error

    def finishes(self) -> list[Finish]:
        return [Finish(**json.loads(x)) for x in self.git.show("HEAD", FINISHES).splitlines()]

    def best(self) -> str:
        """The commit of the best recipe so far."""
        return next(
            (one.commit for one in self.trials()[::-1] if one.status == "keep"), self.git.root
        )

    def changed_fixed_files(self) -> list[str]:
        def lines(data: bytes) -> list[bytes]:
            return data.splitlines()  # a checkout may have changed the line ends

        return [
            name
            for name in self.fixed
            if lines(self.read(name)) != lines(self.git.show(self.git.root, name))
        ]

    def lock(self, name: str) -> AbstractContextManager[int]:
        self.private.mkdir(exist_ok=True)
        refusal = f"{self.folder}: another {name} is running; wait for it"
        return locked(self.private / f"{name}.flock", refusal)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Take the workspace, first finishing whatever a killed process left half done."""
        working, journal = self._working, self.private / "verdict.json"
        with self.lock("trial") as descriptor:
            self.git.held = (descriptor,)
            if working.exists():
                self.git.clear_locks()
            elif (theirs := self.folder / ".git" / "index.lock").exists():
                raise InputError(
                    f"{theirs} exists: wait for git to end or, if none runs, remove it"
                )
            working.touch()
            try:
                if journal.exists():
                    self.record(Trial.parse(journal.read_bytes()))
                yield
            finally:
                self.git.held = ()
                working.unlink(missing_ok=True)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """To an agent, whose git may be killed and leave its locks."""
        self._working.touch()
        try:
            yield
        finally:
            self._working.touch()  # a `try` of the agent's own has removed it

    def record(self, trial: Trial) -> None:
        """Log a verdict and, unless it is `keep`, restore the best recipe, in one commit."""
        journal = self.private / "verdict.json"
        trial.time = trial.time or time.strftime("%Y-%m-%d %H:%M:%S")
        trial.reason = brief(trial.reason)  # it goes on git's command line
        write_atomically(journal, json.dumps(asdict(trial)).encode())
        if trial.number > len(self.trials()):
            line = json.dumps(asdict(trial)).encode() + b"\n"
            write_atomically(self.folder / TRIALS, self.git.show("HEAD", TRIALS) + line)
            rows = self.read(RESULTS) or HEADER.encode()
            row = trial.row().encode()
            if rows.endswith(row) and not self.git.show("HEAD", RESULTS).endswith(row):
                row = b""  # written just before a kill
            write_atomically(self.folder / RESULTS, rows + b"\n" * (rows[-1:] != b"\n") + row)
            names = [TRIALS, RESULTS]
            if trial.status != "keep":
                best = self.git.show(trial.against, RECIPE)
                if self.read(RECIPE) in (best, self.git.show(trial.commit, RECIPE)):
                    write_atomically(self.folder / RECIPE, best)
                    names.append(RECIPE)
                else:
                    log.warning("%s was edited during the trial, so it is left as it is", RECIPE)
            self.git.commit(f"Trial {trial.number}: {trial.status}\n\n{trial.reason}", *names)
        journal.unlink()
