"""What an alias such as `db/` stands for, and what that namespace defines."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path

from jepalab.code import reader
from jepalab.code.syntax import Tree
from jepalab.errors import InputError
from jepalab.folders import read_text

_NOT_OFFERED = ("ns", "require", "use", "refer", "defn-", "defmethod")


def completions(prefix: str, tokens: list[str], near: Iterable[Path]) -> list[str]:
    """For `db/em`, the names like `db/empty-db`, if db's file is found `near` one of these."""
    alias, slash, start = prefix.partition("/")
    required = (
        tokens[at - 2]
        for at in range(2, len(tokens))
        if tokens[at] == alias and tokens[at - 1] == ":as"
    )
    namespace = next(required, alias)
    if not slash or not namespace[:1].isalpha():
        return []
    for path in _files(namespace, near):
        with suppress(InputError, OSError):
            names = _public_names(path, path.stat().st_mtime_ns)
            return [f"{alias}/{name}" for name in names if name.startswith(start)]
    return []


def _files(namespace: str, near: Iterable[Path]) -> Iterator[Path]:
    name = namespace.replace("-", "_").replace(".", "/")
    folders = dict.fromkeys(folder for path in near for folder in (path, *path.parents))
    for folder, inside, suffix in product(folders, ("", "src"), ("clj", "cljc", "cljs")):
        yield folder / inside / f"{name}.{suffix}"


@lru_cache(maxsize=64)
def _public_names(path: Path, changed: int) -> list[str]:
    defined = Tree(reader.read(read_text(path))).definitions()
    return [name for name, head in defined.items() if head not in _NOT_OFFERED]
