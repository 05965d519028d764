"""The few things that jepalab asks of git. Nothing here rewrites history."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from jepalab.errors import InputError

_PLAIN = (
    *("commit.gpgsign=false", "core.hooksPath=/dev/null", "diff.autoRefreshIndex=true"),
    # These start processes that stay, and that would keep the workspace's lock after a kill.
    *("gc.auto=0", "maintenance.auto=false", "core.fsmonitor="),
)
# Set by a hook or a wrapper, these would point git at another repository.
_ELSEWHERE = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)


class Repository:
    def __init__(self, folder: Path) -> None:
        if not shutil.which("git"):
            raise InputError("this needs git; install it")
        self.folder = folder
        self.held: tuple[int, ...] = ()  # a lock that git keeps too, should it outlive this process
        self.branch: str | None = None  # the only one that may be changed

    def run(
        self, *arguments: str, check: bool = True, literal: bool = True
    ) -> subprocess.CompletedProcess[bytes]:
        """With `literal`, a path is never a pattern."""
        variables = {key: value for key, value in os.environ.items() if key not in _ELSEWHERE}
        done = subprocess.run(
            ["git", *(part for setting in _PLAIN for part in ("-c", setting)), *arguments],
            cwd=self.folder,
            env=variables | {"GIT_LITERAL_PATHSPECS": str(int(literal))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            pass_fds=self.held,
        )
        if check and done.returncode:
            cause = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
            raise InputError(f"{self.folder}: git failed: {cause[0] if cause else arguments[0]}")
        return done

    def text(self, *arguments: str) -> str:
        return self.run(*arguments).stdout.decode(errors="replace").strip()

    def show(self, commit: str, name: str) -> bytes:
        return self.run("cat-file", "blob", f"{commit}:./{name}").stdout

    def names(self, command: str, *arguments: str, literal: bool = True) -> list[str]:
        listed = self.run(command, "-z", *arguments, literal=literal).stdout
        return list(map(os.fsdecode, listed.split(b"\0")[:-1]))

    def changed(self, commit: str, other: str | None, paths: Sequence[str]) -> list[str]:
        """Tracked files under `paths` that differ between a commit and another, or the folder."""
        how = "--name-only", "--no-renames", "--relative", "--ignore-submodules=untracked"
        return self.names(
            "diff", *how, "--end-of-options", commit, *filter(None, [other]), "--", *paths
        )

    def untracked(self, paths: Sequence[str]) -> list[str]:
        return self.names("ls-files", "--others", "--exclude-standard", "--", *paths)

    def diff(self, old: str, new: str, name: str) -> list[str]:
        """One file's changed lines with their surroundings, less git's header."""
        plain = "--no-ext-diff", "--no-color", "--end-of-options"
        lines = self.text("diff", *plain, old, new, "--", name).splitlines()
        return lines[next((at for at, line in enumerate(lines) if line[:2] == "@@"), -1) :]

    @cached_property
    def inside(self) -> Path:
        """Git's own folder."""
        return Path(self._path("--absolute-git-dir"))

    @cached_property
    def prefix(self) -> str:
        """The way from the repository's top to this folder: empty, or ending in a slash."""
        return self._path("--show-prefix")

    def top(self) -> Repository:
        return Repository(Path(self._path("--show-toplevel")))

    def _path(self, which: str) -> str:
        return os.fsdecode(self.run("rev-parse", which).stdout[:-1])

    def check_branch(self) -> None:
        if self.branch and self.text("branch", "--show-current") != self.branch:
            raise InputError(
                f"{self.folder}: this research is on another branch; `git switch {self.branch}`"
            )

    def restore(self, commit: str, names: Sequence[str]) -> None:
        """Make these files as in a commit, which removes those that it lacks."""
        if names:
            self.run("restore", f"--source={commit}", "--staged", "--worktree", "--", *names)

    def commit(self, message: str, *names: str) -> str:
        """Commit these files alone, if they have changed. Returns the commit that has them."""
        self.check_branch()
        self.run("update-index", "--add", "--remove", "--", *names)
        staged = "--cached", "--name-only", "--no-renames", "--relative", "--"
        if changed := names and self.names("diff", *staged, *names):
            known = all(
                self.run("config", f"user.{key}", check=False).stdout.strip()
                for key in ("name", "email")
            )
            author = (
                () if known else ("-c", "user.name=jepalab", "-c", "user.email=jepalab@localhost")
            )
            self.run(*author, "commit", "--quiet", "--message", message, "--", *changed)
        return self.text("rev-parse", "HEAD")

    def clear_locks(self) -> None:
        """Those that a killed git leaves."""
        branches = f"refs/heads/{self.branch or '**/*'}.lock"
        for path in (*self.inside.glob("*.lock"), *self.inside.glob(branches)):
            path.unlink(missing_ok=True)
