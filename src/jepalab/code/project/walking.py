"""Finding Clojure files, less those that are hidden, ignored by git or excluded."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from jepalab.errors import InputError
from jepalab.folders import CLOJURE_SUFFIXES, relative_path, repository_top

Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder it applies under, outermost first

log = logging.getLogger(__name__)


def excluder(patterns: Sequence[str] | str, roots: Sequence[Path]) -> Callable[[Path], bool]:
    """Patterns are as in .gitignore, from the working folder or from one of the roots."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    try:
        rules = GitIgnoreSpec.from_lines(x.removeprefix("./") for x in patterns)
    except ValueError as error:
        raise InputError(f"`exclude=` takes patterns as in .gitignore: {error}") from error

    def spellings(path: Path) -> list[str]:
        inside = (relative_path(path, folder) for folder in (Path(), *roots))
        return [str(path), *(name for name in inside if not name.startswith("../"))]

    return lambda path: bool(patterns) and any(map(rules.match_file, spellings(path)))


def walk(root: Path, hidden: bool) -> Iterator[Path]:
    """What is named is always read. Under it, what is hidden and what git ignores are not."""
    if not root.is_dir():
        if root.exists() and root.suffix.lower() not in CLOJURE_SUFFIXES:
            raise InputError(f"{root}: not a Clojure file ({' '.join(CLOJURE_SUFFIXES)})")
        yield root
        return
    inherited = {root: _rules_above(root.resolve())}
    for top, folders, names in os.walk(
        root, onerror=lambda e: log.warning("skipped %s: %s", e.filename, e.strerror)
    ):
        folder, real = Path(top), Path(top).resolve()
        rules = (
            inherited.pop(folder) + _rules(real, ".git/info/exclude") + _rules(real, ".gitignore")
        )
        folders[:] = [
            n for n in sorted(folders) if n[0] != "." and not _is_ignored(rules, real / n, "/")
        ]
        inherited |= {folder / name: rules for name in folders}
        for name in sorted(n for n in names if hidden or n[0] != "."):
            if name.lower().endswith(CLOJURE_SUFFIXES) and not _is_ignored(rules, real / name):
                if not (path := folder / name).is_file():
                    log.warning("skipped %s: not a regular file", path)
                elif not hidden and path.is_symlink() and _is_private(path.resolve(), real):
                    log.warning("skipped %s: a link to a hidden or ignored file", path)
                else:
                    yield path


def _is_private(target: Path, seen_from: Path) -> bool:
    """Whether a walk from the folder that holds both would have skipped the target."""
    top = Path(os.path.commonpath([target, seen_from]))
    if any(part[0] == "." for part in target.relative_to(top).parts):
        return True
    rules = _rules_above(top)
    for folder in reversed(target.parents):
        if folder.is_relative_to(top):
            rules += _rules(folder, ".git/info/exclude") + _rules(folder, ".gitignore")
    return _is_ignored(rules, target)


def _rules(folder: Path, name: str) -> Rules:
    try:
        lines = (folder / name).read_text("utf-8-sig", "replace").splitlines()
    except OSError:
        return []
    patterns: list[Any] = []
    for line in lines:
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:  # git passes over a broken pattern too
            continue
    return [(folder, GitIgnoreSpec(patterns))]


def _rules_above(root: Path) -> Rules:
    top = repository_top((root, *root.parents)) or root
    rules: Rules = []
    for folder in reversed(root.parents):
        if folder.is_relative_to(top):
            rules += _rules(folder, ".git/info/exclude") + _rules(folder, ".gitignore")
    return [] if _is_ignored(rules, root, "/") else rules


def _is_ignored(rules: Rules, path: Path, ending: str = "") -> bool:
    verdicts = (
        spec.check_file(path.relative_to(at).as_posix() + ending).include
        for at, spec in rules[::-1]
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)
