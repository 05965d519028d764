"""What an alias such as `db/` stands for, and what that namespace defines."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.resources import files
from itertools import product
from pathlib import Path

from jepalab.code import reader
from jepalab.code.syntax import REQUIRING, Tree, aliases
from jepalab.errors import InputError
from jepalab.folders import read_text

_NOT_OFFERED = (*REQUIRING, "defn-", "defmethod")
_LINES = files(__package__).joinpath("standard.txt").read_text().splitlines()
_STANDARD = {namespace: names for namespace, *names in map(str.split, _LINES)}


def completions(prefix: str, tokens: list[str], near: Iterable[Path]) -> list[str]:
    """For `db/em`, the names like `db/empty-db`, if db's file is found `near` one of these."""
    alias, slash, start = prefix.partition("/")
    namespace = aliases(tokens).get(alias, alias)
    if not slash or not namespace[:1].isalpha():
        return []
    return [f"{alias}/{name}" for name in _names(namespace, near) if name.startswith(start)]


def _names(namespace: str, near: Iterable[Path]) -> list[str]:
    for path in _files(namespace, near):
        with suppress(InputError, OSError):
            return _public_names(path, path.stat().st_mtime_ns)
    return _STANDARD.get(namespace, [])


def _files(namespace: str, near: Iterable[Path]) -> Iterator[Path]:
    name = namespace.replace("-", "_").replace(".", "/")
    folders = dict.fromkeys(folder for path in near for folder in (path, *path.parents))
    for folder, inside, suffix in product(folders, ("", "src"), ("clj", "cljc", "cljs")):
        yield folder / inside / f"{name}.{suffix}"


@lru_cache(maxsize=64)
def _public_names(path: Path, changed: int) -> list[str]:
    defined = Tree(reader.read(read_text(path))).definitions()
    return [name for name, head in defined.items() if head not in _NOT_OFFERED]
