"""The few things a workspace asks of git. Nothing here rewrites history."""

import os
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from jepalab.errors import InputError

_PLAIN = (
    *("commit.gpgsign=false", "core.hooksPath=/dev/null", "core.autocrlf=false"),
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
            raise InputError("a workspace needs git; install it")
        self.folder = folder
        self.held: tuple[int, ...] = ()  # a lock that git keeps too, should it outlive this process

    def run(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(
            ["git", *(part for setting in _PLAIN for part in ("-c", setting)), *arguments],
            cwd=self.folder,
            env={key: value for key, value in os.environ.items() if key not in _ELSEWHERE},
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
        return self.run("cat-file", "blob", f"{commit}:{name}").stdout

    def diff(self, old: str, new: str, name: str) -> list[str]:
        """One file's changed lines with their surroundings, less git's header."""
        plain = "--no-ext-diff", "--no-color", "--end-of-options"
        return self.text("diff", *plain, old, new, "--", name).splitlines()[4:]

    @cached_property
    def root(self) -> str:
        return self.text("rev-list", "--max-parents=0", "--first-parent", "HEAD")

    def commit(self, message: str, *names: str) -> str:
        """Commit these files alone, if they have changed. Returns the commit that has them."""
        self.run("add", "--force", "--", *names)
        if self.run("diff", "--cached", "--quiet", "--", *names, check=False).returncode:
            known = all(
                self.run("config", f"user.{key}", check=False).stdout.strip()
                for key in ("name", "email")
            )
            author = (
                () if known else ("-c", "user.name=jepalab", "-c", "user.email=jepalab@localhost")
            )
            self.run(*author, "commit", "--quiet", "--message", message, "--", *names)
        return self.text("rev-parse", "HEAD")

    def clear_locks(self) -> None:
        """Those that a killed git leaves."""
        inside = self.folder / ".git"
        for path in (*inside.glob("*.lock"), *inside.glob("refs/heads/**/*.lock")):
            path.unlink(missing_ok=True)
