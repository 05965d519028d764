"""Paths and files: naming, reading text, writing without leaving half, and locking."""

import fcntl
import hashlib
import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jepalab.errors import InputError

AnyPath = str | os.PathLike[str]
Paths = Sequence[AnyPath] | AnyPath

CLOJURE_SUFFIXES = (".clj", ".cljc", ".cljs", ".bb", ".edn")
MAX_FILE_BYTES = 20_000_000  # of source code


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def relative_path(path: Path, folder: Path) -> str:
    """How a run or a workspace names its data, so that the two can move together."""
    return os.path.relpath(path.resolve(), folder.resolve())


def repository_top(folders: Iterable[Path]) -> Path | None:
    """The first of these folders that is the top of a git repository."""
    return next((folder for folder in folders if (folder / ".git").exists()), None)


def path_from(folder: Path, relative: AnyPath) -> Path:
    return Path(os.path.normpath(folder.resolve() / relative))


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: over the limit of {limit // 10**6} MB a file")
        return decoded(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_standard_input() -> str:
    if len(data := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"standard input: over the limit of {MAX_FILE_BYTES // 10**6} MB")
    return decoded(data, "standard input")


def decoded(data: bytes, name: object) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: not UTF-8 text; save the file as UTF-8") from error


def is_run_or_workspace(folder: Path) -> bool:
    """Such a folder is no part of the data around it. Other tools write `run.json` too."""
    with suppress(OSError):
        return (folder / ".jepalab").is_dir() or b'"jepalab"' in (folder / "run.json").read_bytes()
    return False


def content_hash(paths: Sequence[Path]) -> str:
    """Of files, and of the files in folders but for hidden ones and jepalab's own."""
    total = hashlib.sha256()
    for path in paths:
        files = [] if path.is_dir() else [path]
        for top, folders, names in os.walk(path):
            is_ours = is_run_or_workspace(Path(top))
            folders[:] = [] if is_ours else sorted(x for x in folders if x[0] != ".")
            files += [Path(top, x) for x in sorted(names) if x[0] != "." and not is_ours]
        for one in files:
            with one.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def check_unused(path: Path, inputs: Sequence[object]) -> None:
    """Refuse to write what the same command reads. Inputs that are no paths are passed over."""
    sources = (Path(source) for source in inputs if isinstance(source, str | os.PathLike))
    if path.exists() and any(one.exists() and one.samefile(path) for one in sources):
        raise InputError(f"{path} is already in use by this command, as an input; name another")


def scratch_name(path: Path) -> Path:
    """An unused name beside `path`, to be renamed to it."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")


@contextmanager
def named_errors(path: Path) -> Iterator[None]:
    """Have a full disk or a refusal name the user's path, and not a scratch file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    scratch = scratch_name(path)
    with named_errors(path):
        try:
            with scratch.open("wb") as file:
                if path.exists():  # a private file stays private
                    with suppress(OSError):  # some drives have no modes
                        shutil.copymode(path, scratch)
                yield file
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[int]:
    """Hold a file or a folder, or raise `refusal`. The system lets go however the process ends."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(descriptor), path.stat())
        except BlockingIOError, FileNotFoundError:  # held, or removed by its last holder
            is_ours = False
        if not is_ours:
            raise InputError(refusal)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # or a child that inherited it would keep it
        os.close(descriptor)
