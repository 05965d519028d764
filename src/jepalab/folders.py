"""Where jepalab keeps things between runs, and how it writes a file without leaving half of one."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from jepalab.errors import InputError

AnyPath = str | os.PathLike[str]


def cache_folder(name: str) -> Path | None:
    """A folder under `$JEPALAB_CACHE` or the user's cache; None if it cannot be written."""
    folder = Path(os.environ.get("JEPALAB_CACHE") or user_cache_path("jepalab")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def scratch_name(path: Path) -> Path:
    """An unused name beside `path`, to be renamed to it."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def check_output(path: AnyPath, suffixes: Sequence[str], *inputs: object) -> Path:
    """Refuse, before any work is done, a file that cannot or must not be written."""
    path = Path(path)
    if path.suffix.lower() not in suffixes or not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: name a {' or '.join(suffixes)} file in a folder that exists")
    for source in inputs:
        if isinstance(source, str | os.PathLike) and Path(source).resolve() == path.resolve():
            raise InputError(f"{path} is already in use by this command; name another file")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    scratch = scratch_name(path)
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
