"""A user's Clojure files: finding them, reading them, and holding some out."""

import logging
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pathspec import GitIgnoreSpec

from jepalab.code import reader
from jepalab.code.vocabulary import digest, split_of
from jepalab.errors import InputError
from jepalab.folders import read_text, relative_path, repository_top
from jepalab.runs import sha256

Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder it applies under, outermost first

SUFFIXES = (".clj", ".cljc", ".cljs", ".bb", ".edn")
MAX_TOKENS = 10_000_000
_RUN = 12  # tokens in a row that unrelated files seldom share

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    path: Path
    source: reader.Source
    split: str = ""

    @cached_property
    def digest(self) -> str:
        """Of the tokens, so that copies which differ in layout or comments are one file."""
        return sha256(" ".join(self.source.tokens).encode())

    @cached_property
    def blank(self) -> Document:
        """Without its strings' text, as it is trained on and stored."""
        return replace(self, source=reader.without_strings(self.source))


def read_documents(paths: Sequence[Path], hidden: bool = False) -> list[Document]:
    """The files with code in them. One that cannot be read is named and skipped, unless alone."""
    documents: list[Document] = []
    found: dict[Path, Path] = {}
    for root in paths:
        for path in _walk(root, hidden):
            found.setdefault(path.resolve(), path)
    total = 0
    for path in found.values():
        try:
            source = reader.read(read_text(path))
        except InputError as error:
            if path in paths and (len(found) == 1 or not path.exists()):
                raise
            log.warning("skipped %s", error)
            continue
        total += len(source.tokens)
        if total > MAX_TOKENS:
            raise InputError(f"{path}: the files pass the limit of {MAX_TOKENS:,} tokens here")
        if source.tokens:
            documents.append(Document(path, source))
    if not documents:
        raise InputError(f"{', '.join(map(str, paths))}: no Clojure code ({' '.join(SUFFIXES)})")
    return documents


def read_around(roots: Sequence[Path], have: Sequence[Document]) -> list[Document]:
    """The other files under these folders, for what they tell. Those unreadable tell nothing."""
    seen, documents = {one.path.resolve() for one in have}, []
    total = sum(len(one.source.tokens) for one in have)
    for root in roots:
        if not root.exists():
            raise InputError(f"{root}: no such folder")
        for path in _walk(root, hidden=False):
            if (real := path.resolve()) not in seen:
                seen.add(real)
                with suppress(InputError):
                    documents.append(Document(path, reader.read(read_text(path))))
                    total += len(documents[-1].source.tokens)
            if total > MAX_TOKENS:
                raise InputError(f"{root}: over {MAX_TOKENS:,} tokens; give a part as `project=`")
    return documents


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


def read_to_keep(paths: Sequence[Path]) -> list[Document]:
    """The files whose strings can be told from their code, so that none is stored by mistake."""
    documents = []
    for one in read_documents(paths):
        if one.source.ends_in_string:
            log.warning("skipped %s: it ends inside a string, so a quote is astray", one.path)
        else:
            documents.append(one)
    if not documents:
        raise InputError(f"{', '.join(map(str, paths))}: every file ends inside a string")
    return documents


def find_again(
    paths: Sequence[Path], splits: Sequence[tuple[str, str]]
) -> tuple[list[Document], int]:
    """The files that were stored as (digest, split), or none if one is gone; and how many are new.

    The first runs and workspaces have hidden files, and digests of files with their strings.
    """

    def by_digest(documents: list[Document]) -> dict[str, Document]:
        return {x.digest: x for one in documents for x in (one, one.blank)}

    found, wanted = read_to_keep(paths), dict(splits).keys()
    known = by_digest(found)
    if wanted - known.keys():
        known = by_digest(read_documents(paths, hidden=True))
    new = sum(not {one.digest, one.blank.digest} & wanted for one in found)
    if wanted - known.keys():
        return [], new
    return [replace(known[digest], split=split) for digest, split in splits], new


def _walk(root: Path, hidden: bool) -> Iterator[Path]:
    """What is named is always read. Under it, what is hidden and what git ignores are not."""
    if not root.is_dir():
        if root.exists() and root.suffix.lower() not in SUFFIXES:
            raise InputError(f"{root}: not a Clojure file ({' '.join(SUFFIXES)})")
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
            if name.lower().endswith(SUFFIXES) and not _is_ignored(rules, real / name):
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


def hold_out(documents: list[Document], sealed: bool = False) -> list[Document]:
    """One copy of each file, in the order of their hashes, with its split.

    Training and validation get a file at least, and with `sealed` the test does too. Near copies,
    such as the .clj and .cljs versions of one namespace, go to the same side.
    """
    unique, sides = distinct(documents), ("training", "validation", "test")[: 2 + sealed]
    if len(unique) < 2:
        raise InputError(
            f"{unique[0].path} is the only code found; training needs two different files,"
            " since whole files are held out for scoring"
        )
    if len(unique) < len(sides):
        raise InputError("research needs three different files: to train, to select and to test on")
    groups = _near_copies(unique)
    if len(groups) < len(sides):
        log.warning("the files are near copies of each other, so the scores will flatter the model")
        groups = [[index] for index in range(len(unique))]
    hashes = np.array([int(unique[group[0]].digest[:16], 16) for group in groups], np.uint64)
    splits = split_of(hashes).tolist()
    sizes = [sum(len(unique[index].source.tokens) for index in group) for group in groups]
    if len(groups) < 30:  # by chance, a small project could have most of its code held out
        splits[int(np.argmax(sizes))] = "training"
    for side in sides:
        if side not in splits:
            # The fullest split gives up a group of middling size.
            counts = Counter(splits)
            donor = max(counts, key=lambda split: (counts[split] > (split in sides), counts[split]))
            spare = sorted(
                (n for n, split in enumerate(splits) if split == donor), key=sizes.__getitem__
            )
            splits[spare[(len(spare) - 1) // 2]] = side
    side_of = {index: split for group, split in zip(groups, splits, strict=True) for index in group}
    return [replace(one, split=side_of[index]) for index, one in enumerate(unique)]


def distinct(documents: list[Document]) -> list[Document]:
    return sorted({one.digest: one for one in documents}.values(), key=lambda one: one.digest)


def _near_copies(documents: list[Document]) -> list[list[int]]:
    """Group files where half of one's runs of tokens are in the other."""
    from scipy.cluster.hierarchy import DisjointSet  # a slow import, which only training needs

    owners: dict[int, list[int]] = defaultdict(list)
    groups, sizes = DisjointSet(range(len(documents))), []
    for index, one in enumerate(documents):
        codes = {token: zlib.crc32(token.encode()) >> 1 for token in set(one.source.tokens)}
        ids = np.array([codes[token] for token in one.source.tokens] + [0] * (_RUN - 1), np.int32)
        hashes = digest(np.lib.stride_tricks.sliding_window_view(ids, _RUN))
        sample = np.unique(hashes[hashes % 4 == 0]).tolist()
        sizes.append(len(sample))
        shared = Counter(other for run in sample for other in owners[run][-8:])
        for other, count in shared.items():
            if count >= max(min(sizes[index], sizes[other]) / 2, 4):
                groups.merge(index, other)
        for run in sample:
            owners[run].append(index)
    return sorted(map(sorted, groups.subsets()))
