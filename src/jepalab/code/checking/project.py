"""What a whole project knows: which names it uses, how often, and which it defines."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jepalab.code.checking.spelling import words_of
from jepalab.code.project.files import Document
from jepalab.code.syntax import REQUIRING, Tree, destructured_keys
from jepalab.folders import repository_top

PROJECT_FILES = ("deps.edn", "project.clj", "bb.edn", "shadow-cljs.edn", "build.boot")
SURE, LIKELY, DOUBTFUL, POSSIBLE = 3.0, 2.0, 0.0, -1.0  # scores; those from 1 up are the default
_NAME = re.compile(r"[\w*+!?<>=-]+")


@dataclass(frozen=True)
class Slip:
    """A token, by its number in a file, and what may have been meant."""

    at: int
    kind: str
    suggestion: str
    score: float
    message: str


def names_in(text: str) -> list[str]:
    """`http` and `port` for `:http/port`. It reads comments and strings as it does code."""
    return _NAME.findall(text.replace('"--', '"'))  # "--port" declares the option `:port`


class File:
    def __init__(self, document: Document) -> None:
        self.path, self.source = document.path, document.source
        self.names = Counter(names_in(self.source.text))

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.source)

    @cached_property
    def keys(self) -> list[int]:
        """The places of keywords, and of the symbols that `:keys` looks up."""
        tokens = self.source.tokens
        keywords = (at for at, token in enumerate(tokens) if token[0] == ":")
        return sorted({*keywords, *destructured_keys(tokens)})

    @cached_property
    def definitions(self) -> dict[str, str]:
        return self.tree.definitions()

    @cached_property
    def functions(self) -> set[str]:
        return {name for name, head in self.definitions.items() if head in ("defn", "defn-")}


class Project:
    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        self.names: Counter[str] = Counter()
        self.keys: Counter[str] = Counter()  # the names within keys
        self.words: Counter[str] = Counter()
        for one in files:
            self.names.update(one.names)
            self.keys.update(names_in(" ".join(one.source.tokens[at] for at in one.keys)))
        for name, count in self.names.items():
            for word in words_of(name):
                self.words[word] += count

    def having(self, name: str) -> Iterator[File]:
        return (one for one in self.files if name in one.names)

    def writes_key(self, name: str) -> bool:
        """Whether it is ever used as a key other than to look a value up."""
        return any(
            name in names_in(one.source.tokens[at]) and not one.tree.reads_key(at)
            for one in self.having(name)
            for at in one.keys
        )

    def defines(self, name: str) -> bool:
        return any(one.definitions.get(name, "ns") not in REQUIRING for one in self.having(name))

    @cached_property
    def namespaces(self) -> dict[str, list[File]]:
        """The files that a namespace may be, as `src/my_app/db.clj` may be `my-app.db`."""
        found = defaultdict(list)
        for one in self.files:
            parts = one.path.absolute().with_suffix("").parts
            for start in range(1, len(parts) - 1):
                found[".".join(parts[start:]).replace("_", "-")].append(one)
        return dict(found)


def root_of(path: Path) -> Path | None:
    """The outermost folder with a project file within the path's repository, or else its top."""
    folders = [x for x in (path.resolve(), *path.resolve().parents) if x != Path.home()]
    top = repository_top(folders)
    marked = [x for x in folders if any((x / name).is_file() for name in PROJECT_FILES)]
    if top is None:
        return next(iter(marked), None)
    return next((x for x in reversed(marked) if x.is_relative_to(top)), top)
