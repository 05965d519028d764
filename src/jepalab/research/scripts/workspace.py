"""A workspace on a branch of the user's repository. All tracked files but a few are fixed."""

import contextlib
import filecmp
import glob
import io
import json
import logging
import shlex
import shutil
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from jepalab.errors import InputError
from jepalab.folders import write_atomically
from jepalab.git import Repository
from jepalab.research.ledger import Trial
from jepalab.research.scripts.commands import Script, Shell
from jepalab.research.scripts.experiments import InPlace
from jepalab.research.workspace import OWN, SETTINGS, Settings, Workspace
from jepalab.training.task import Metric

log = logging.getLogger(__name__)


def metric_of(script: Script) -> Metric:
    return Metric(script.metric, script.maximize)


class Uncommitted:
    """Private copies of the fixed files that differed from their last commit at `init`."""

    def __init__(self, private: Path) -> None:
        self.copies, self._list = private / "uncommitted", private / "uncommitted.json"

    def take(self, top: Path, names: Sequence[str]) -> None:
        shutil.rmtree(self.copies, ignore_errors=True)
        self.copies.mkdir(parents=True)
        for name in names:
            _copy(top / name, self.copies / name)
        write_atomically(self._list, json.dumps(list(names)).encode())

    @cached_property
    def names(self) -> list[str]:
        return json.loads(self._list.read_bytes()) if self._list.exists() else []

    def differs(self, top: Path, name: str) -> bool:
        now, then = top / name, self.copies / name
        filecmp.clear_cache()
        if now.is_file() and then.is_file():
            return not filecmp.cmp(now, then, shallow=False)
        return now.is_file() != then.is_file() and not now.is_symlink()


def _copy(source: Path, target: Path) -> None:
    if source.is_file() or source.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)


def fixed_among(names: Sequence[str], prefix: str, editable: Sequence[str]) -> list[str]:
    """`names` start from the repository's top, and `editable` from the folder `prefix`."""
    free = [Path(prefix, one) for one in (*editable, *OWN)]
    return [
        name
        for name in names
        if name == prefix + SETTINGS or not any(map(Path(name).is_relative_to, free))
    ]


class ScriptWorkspace(Workspace):
    agent_log, noun = ".jepalab/agent.log", "version"
    _checked = ""  # the commit that the check last ran on

    def __init__(self, git: Repository, root: str, settings: Settings) -> None:
        self.script = Script(**settings.script or {})
        super().__init__(git, root, settings, self.script.branch)
        self.editable, git.branch = self.script.edit, self.script.branch
        self._uncommitted, self._shown = Uncommitted(self.private), self.private / "shown"
        self._shell = Shell(self.folder, settings.seconds, settings.memory_mb, {})

    @cached_property
    def _top(self) -> Repository:
        (top := self.git.top()).branch = self.git.branch
        return top

    @property
    def metric(self) -> Metric:
        return metric_of(self.script)

    @property
    def title(self) -> str:
        return self.script.run

    @property
    def briefing(self) -> str:
        return f"You are improving the code in this folder. The score is {self.metric}."

    def changed_fixed_files(self) -> list[str]:
        """By their paths from the repository's top."""
        then, changed = self._uncommitted, self._top.changed(self.root, None, ["."])
        changed = [
            x for x in fixed_among(changed, self.git.prefix, self.editable) if x not in then.names
        ]
        return changed + [name for name in then.names if then.differs(self._top.folder, name)]

    def how_to_undo(self, name: str) -> str:
        path = self._top.folder / name
        if name not in self._uncommitted.names:
            return shlex.join(["git", "restore", f"--source={self.root[:10]}", "-SW", str(path)])
        copy = self._uncommitted.copies / name
        return shlex.join(["cp", str(copy), str(path)] if copy.exists() else ["rm", str(path)])

    def restore_fixed(self, names: Sequence[str]) -> str:
        """They may be the user's private work, so they are copied aside and not committed."""
        top, aside = self._top, self.private / f"refused-{time.time_ns()}"
        for name in names:
            _copy(top.folder / name, aside / name)
            if name in self._uncommitted.names:
                (top.folder / name).unlink(missing_ok=True)
                _copy(self._uncommitted.copies / name, top.folder / name)
        top.restore(self.root, clean := [x for x in names if x not in self._uncommitted.names])
        log.warning("changes to %s are undone, and kept in %s", ", ".join(names), aside)
        return top.commit("Restore the fixed files", *clean)

    def version(self, commit: str) -> str:
        return commit

    @contextmanager
    def experiment(self, split: str) -> Iterator[InPlace]:
        if self.git.changed("HEAD", None, self.editable) and (edited := self.edited("HEAD")):
            raise InputError(f"{edited[0]} has an edit that is not tried; try it or undo it")
        try:
            yield InPlace(self.script, split, self._shell, self._show, self._pack)
            self._check_fixed()
        finally:
            self.recover()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """An agent's own `git add` and `git commit` are undone: they sweep up the user's work."""
        git, trials = self._top, len(self.trials())
        head, index = git.text("rev-parse", "HEAD"), git.text("write-tree")
        try:
            with super().lent():
                yield
        finally:
            with contextlib.suppress(InputError), self.exclusive():
                is_changed = (head, index) != (
                    git.text("rev-parse", "HEAD"),
                    git.text("write-tree"),
                )
                if is_changed and len(self.trials()) == trials:
                    log.warning(
                        "commits and staging during the agent's turn are undone; files stay"
                    )
                    git.run("reset", "--soft", head)
                    git.run("read-tree", index)

    @property
    def unsettled(self) -> str:
        if not self._shown.exists():
            return ""
        return "A trial is running or was cut off; its edit is committed, and `try` puts it back."

    def check(self, deadline: float) -> str:
        if not self.script.check:
            return ""
        self._forget_bytecode()
        return self._run_check(self.script.check, self.git.text("rev-parse", "HEAD"), deadline)

    def _run_check(self, command: str, commit: str, deadline: float) -> str:
        """`commit` is the version that is in the folder."""
        self._checked = commit
        ending = self._shell.execute(command, 0, deadline)
        return ending.error and ending.failure(f"the check failed: {ending.error}")

    def without_noise(self) -> str:
        search = "grep", "--quiet", "JEPALAB_SEED", "--", ".", *(f":!{name}" for name in OWN)
        is_read = not self.git.run(*search, check=False, literal=False).returncode
        how = "" if is_read or "{seed}" in self.script.run else ", and it does not read its seed"
        return f"{how}. If the script fixes a seed of its own, the gain may belong to that seed"

    # The folder shows one version at a time. A file notes which, so that a kill loses none.

    def _show(self, commit: str, deadline: float) -> None:
        self.git.check_branch()
        self._check_fixed()
        shown = self._shown.read_text().split()[-1] if self._shown.exists() else "HEAD"
        if edited := self.edited(shown, untracked=False):
            raise InputError(f"{edited[0]} was edited during the runs; it is left to try again")
        write_atomically(self._shown, f"{shown} {commit}".encode())
        self.git.restore(commit, self.edited(shown, commit))
        self._forget_bytecode()
        if self.script.check and self._checked != commit:  # it may build what the run starts
            self._run_check(self.script.check, commit, deadline)

    def recover(self) -> None:
        if self._shown.exists():
            self.git.check_branch()
            for commit in self._shown.read_text().split()[::-1]:
                self.switch(commit, "HEAD")
            self._forget_bytecode()
            self._shown.unlink()

    def record(self, trial: Trial) -> None:
        super().record(trial)
        self._forget_bytecode()

    def _check_fixed(self) -> None:
        if changed := self.changed_fixed_files():
            raise InputError(
                f"{changed[0]} is fixed, and changed during the runs; undo that with"
                f" `{self.how_to_undo(changed[0])}`. If the script writes it, git must not track it"
            )

    def _forget_bytecode(self) -> None:
        """Python takes a file of the same size and second for the same file."""
        for name in self.git.names("ls-files", "--", *self.editable):
            if (path := self.folder / name).suffix == ".py":
                for cached in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
                    cached.unlink(missing_ok=True)

    def _pack(self) -> tuple[dict[str, list[bytes]], list[str]]:
        """Each version that may run, with the user's uncommitted work over it."""
        with tarfile.open(fileobj=(mine := io.BytesIO()), mode="w") as archive:
            for name in self._uncommitted.names:
                if name.startswith(self.git.prefix) and (self._top.folder / name).is_file():
                    archive.add(self._top.folder / name, name.removeprefix(self.git.prefix))
        commits = {self.git.text("rev-parse", "HEAD"), self.best(), self.root}
        found = {x: [self.git.run("archive", x).stdout, mine.getvalue()] for x in commits}
        return found, self.git.names("ls-files", "--", *self.editable)
