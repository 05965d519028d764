"""Reading a user's Clojure files."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jepalab.code import reader
from jepalab.code.project.walking import walk
from jepalab.errors import InputError
from jepalab.folders import CLOJURE_SUFFIXES, read_text
from jepalab.runs import sha256

MAX_TOKENS = 10_000_000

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
        for path in walk(root, hidden):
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
        raise InputError(
            f"{', '.join(map(str, paths))}: no Clojure code ({' '.join(CLOJURE_SUFFIXES)})"
        )
    return documents


def read_around(roots: Sequence[Path], have: Sequence[Document]) -> list[Document]:
    """The other files under these folders, for what they tell. Those unreadable tell nothing."""
    seen, documents = {one.path.resolve() for one in have}, []
    total = sum(len(one.source.tokens) for one in have)
    for root in roots:
        if not root.exists():
            raise InputError(f"{root}: no such folder")
        for path in walk(root, hidden=False):
            if (real := path.resolve()) not in seen:
                seen.add(real)
                with suppress(InputError):
                    documents.append(Document(path, reader.read(read_text(path))))
                    total += len(documents[-1].source.tokens)
            if total > MAX_TOKENS:
                raise InputError(f"{root}: over {MAX_TOKENS:,} tokens; give a part as `project=`")
    return documents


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


def distinct(documents: list[Document]) -> list[Document]:
    return sorted({one.digest: one for one in documents}.values(), key=lambda one: one.digest)
