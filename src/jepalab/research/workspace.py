"""A workspace: a git repository with a fixed task, editable files and a ledger."""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from jepalab.errors import InputError
from jepalab.folders import locked, write_atomically
from jepalab.git import Repository
from jepalab.research.ledger import HEADER, Finish, Trial, plan_lines
from jepalab.research.runners import Experiment
from jepalab.training.task import Metric
from jepalab.words import brief

FORMAT = 2
PLAN, RESULTS, PROGRAM = "plan.md", "results_jepa.tsv", "program_jepa.md"
SETTINGS, TRIALS, FINISHES = (
    ".jepalab/workspace.json",
    ".jepalab/trials.jsonl",
    ".jepalab/finishes.jsonl",
)
OWN = (PLAN, RESULTS, PROGRAM, ".jepalab")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    task: str  # its name
    seconds: float  # the budget of a run; with `steps` or `script`, its limit
    memory_mb: int | None
    backend: str | None = None  # None: the default of the machine that runs it
    data: str | None = None  # from the workspace
    splits: dict[str, str] = field(default_factory=dict)  # by the digest of each file under `data`
    reading: dict[str, Any] = field(default_factory=dict)  # the options for series or images
    steps: int | None = None
    strict: bool = False
    script: dict[str, Any] | None = None  # the fields of `scripts.commands.Script`
    format: int = FORMAT


def first_files(settings: Settings, templates: dict[str, str], **words: object) -> dict[str, str]:
    """Those of a new workspace. `templates` names one for each further file."""
    found = {RESULTS: HEADER, TRIALS: "", FINISHES: ""}
    found[SETTINGS] = json.dumps(asdict(settings), indent=1) + "\n"
    for name, template in templates.items():
        text = files("jepalab.research").joinpath(f"templates/{template}.txt").read_text("utf-8")
        found[name] = text.format(**words)
    return found


def private_folder(git: Repository, branch: str) -> Path:
    """For locks, logs and the journal."""
    return git.inside / (branch or "jepalab")


class Workspace(ABC):
    """Its state is what is committed, so no edit in the folder can change a past verdict."""

    editable: Sequence[str]  # files and folders
    agent_log: str
    noun: str  # for one state of the editable files

    def __init__(self, git: Repository, root: str, settings: Settings, branch: str = "") -> None:
        """`root` is the commit that made it."""
        self.git, self.folder, self.root, self.settings = git, git.folder, root, settings
        self.private = private_folder(git, branch)
        self._working = self.private / "working"  # if it is left, so may git's locks be

    @property
    @abstractmethod
    def metric(self) -> Metric: ...

    @property
    @abstractmethod
    def title(self) -> str:
        """The task and its budget."""

    @property
    def advice(self) -> str:
        """Before the first trial."""
        return ""

    @property
    def unsettled(self) -> str:
        """A warning, if the folder may not hold the latest edit."""
        return ""

    @property
    @abstractmethod
    def briefing(self) -> str:
        """What an agent in the loop is told of its job."""

    @abstractmethod
    def changed_fixed_files(self) -> list[str]: ...

    @abstractmethod
    def how_to_undo(self, name: str) -> str:
        """A command that restores a fixed file."""

    @abstractmethod
    def restore_fixed(self, names: Sequence[str]) -> str:
        """Without losing what they hold now. Gives the commit to log for the refused edit."""

    @abstractmethod
    def version(self, commit: str) -> Any:
        """The editable files of a commit, as an experiment takes them."""

    @abstractmethod
    def experiment(self, split: str) -> AbstractContextManager[Experiment]:
        """On the split "validation" or "test"."""

    def baselines(self, experiment: Any, runner: Any, job: Any) -> dict[str, float]:
        """On the test data. `job` is a run of the best version."""
        return {}

    def check(self, deadline: float) -> str:
        """How the present edit fails the user's check, if it does."""
        return ""

    def without_noise(self) -> str:
        """A warning for a gain among runs that do not vary."""
        return ""

    def recover(self) -> None:  # noqa: B027
        """Undo what a killed experiment left."""

    def fixed_file_objection(self) -> str | None:
        if changed := self.changed_fixed_files():
            undo = self.how_to_undo(changed[0])
            return f"{changed[0]} is fixed and has been edited; undo that with `{undo}`"
        return None

    def objection(self) -> str | None:
        """Why the present edit cannot be run. This catches accidents; it is no sandbox."""
        if reason := self.fixed_file_objection():
            return reason
        if not (plan := plan_lines(self.plan())):
            return f"{PLAN} has no plan; write the idea, and why it should work"
        for trial in self.trials():
            if trial.status != "refused" and plan_lines(trial.plan) == plan:
                return (
                    f"{PLAN} is unchanged from trial {trial.number}; each edit needs its own plan"
                )
        if not self.edited(self.best()):
            return (
                f"{', '.join(self.editable)} has no edit to try; the best {self.noun} is measured"
                " along with the next edit"
            )
        return None

    def edited(self, commit: str, other: str | None = None, untracked: bool = True) -> list[str]:
        """The editable files that differ between a commit and another, or the folder."""
        found = self.git.changed(commit, other, self.editable)
        found += self.git.untracked(self.editable) if untracked and not other else []
        return sorted({x for x in found if x.split("/")[0] not in OWN and "__pycache__/" not in x})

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
        """The commit of the best version so far."""
        return next((one.commit for one in self.trials()[::-1] if one.status == "keep"), self.root)

    def lock(self, name: str) -> AbstractContextManager[int]:
        self.private.mkdir(parents=True, exist_ok=True)
        refusal = f"{self.folder}: another {name} is running; wait for it"
        return locked(self.private / f"{name}.flock", refusal)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Take the workspace, first finishing whatever a killed process left half done."""
        working, journal = self._working, self.private / "verdict.json"
        with self.lock("trial") as descriptor:
            self.git.check_branch()
            self.git.held = (descriptor,)
            if working.exists():
                self.git.clear_locks()
            elif (theirs := self.git.inside / "index.lock").exists():
                raise InputError(
                    f"{theirs} exists: wait for git to end or, if none runs, remove it"
                )
            working.touch()
            try:
                self.recover()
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
        """Log a verdict and, unless it is `keep`, restore the best version, in one commit."""
        journal = self.private / "verdict.json"
        trial.time = trial.time or time.strftime("%Y-%m-%d %H:%M:%S")
        trial.reason = brief(trial.reason)  # it goes on git's command line
        write_atomically(journal, json.dumps(asdict(trial)).encode())
        if trial.number > len(self.trials()):
            self.git.check_branch()
            line = json.dumps(asdict(trial)).encode() + b"\n"
            write_atomically(self.folder / TRIALS, self.git.show("HEAD", TRIALS) + line)
            rows = self.read(RESULTS) or HEADER.encode()
            row = trial.row().encode()
            if rows.endswith(row) and not self.git.show("HEAD", RESULTS).endswith(row):
                row = b""  # written just before a kill
            write_atomically(self.folder / RESULTS, rows + b"\n" * (rows[-1:] != b"\n") + row)
            undone = [] if trial.status == "keep" else self.switch(trial.commit, trial.against)
            message = f"Trial {trial.number}: {trial.status}\n\n{trial.reason}"
            self.git.commit(message, TRIALS, RESULTS, *undone)
        journal.unlink()

    def switch(self, old: str, new: str) -> list[str]:
        """Bring the editable files from one commit to another, and say which they are.

        A file that is as in neither has been edited meanwhile, and stays.
        """
        names, stale = self.edited(old, new), set(self.edited(new))
        for name in (newer := stale.intersection(names, self.edited(old))):
            log.warning("%s was edited during the trial, so it is left as it is", name)
        self.git.restore(new, sorted(stale.intersection(names) - newer))
        return [name for name in names if name not in newer]
