"""The lines that have changed since a git branch or commit."""

import difflib
from pathlib import Path

from jepalab.errors import InputError
from jepalab.folders import relative_path
from jepalab.git import Repository


class Changes:
    """The lines that differ from where the present branch left `ref`, committed or not."""

    def __init__(self, folder: Path, ref: str) -> None:
        self._git = git = Repository(folder).top()
        found = git.run("merge-base", "--end-of-options", ref, "HEAD", check=False)
        if found.returncode:
            raise InputError(
                f"git finds no commit that {ref} and HEAD share; check the name, and in CI fetch"
                " the history (fetch-depth: 0 on GitHub)"
            )
        self._base = found.stdout.decode().strip()
        moves = git.names("diff", "--name-status", "--find-renames", "--diff-filter=R", self._base)
        self._old_names = dict(zip(moves[2::3], moves[1::3], strict=True))

    def lines(self, path: Path, text: str) -> set[int]:
        """Indenting a line anew does not change it."""
        name = relative_path(path, self._git.folder)
        blob = f"{self._base}:{self._old_names.get(name, name)}"
        old = self._git.run("cat-file", "blob", blob, check=False).stdout  # none, if it is new
        texts = old.decode("utf-8-sig", "replace"), text
        before, now = ([line.strip() for line in one.split("\n")] for one in texts)
        edits = difflib.SequenceMatcher(None, before, now).get_opcodes()
        return {n + 1 for edit, _, _, a, b in edits if edit != "equal" for n in range(a, b)}
