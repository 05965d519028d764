"""Stored runs: a folder with `run.json`, one safetensors file and, for some, Python files.

The other files are named after their hashes, and `run.json`, which lists those, is replaced last.
A kill at any moment therefore leaves the old run or the new one, whole.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from jepalab import __version__
from jepalab.errors import InputError
from jepalab.folders import AnyPath, check_unused, locked, named_errors, write_atomically
from jepalab.upgrades import upgraded

FORMAT = 1
RECORD = "run.json"
_NAMES = {
    "weights": "weights-{:.12}.safetensors",
    "recipe": "recipe-{:.12}.py",
    "task": "task-{:.12}.py",
}
_STAGING = ".jepalab-saving.partial"  # in a run: the files of a save, until all are whole


@dataclass(frozen=True)
class Stored:
    kind: str
    record: dict[str, Any]
    tensors: dict[str, NDArray[Any]]
    sources: dict[str, str] = field(default_factory=dict)  # of its recipe, and any task file


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Writer:
    """The one writer of a folder, from `claim`. It removes only files that a record lists."""

    def __init__(self, folder: Path, outdated: Writer | None = None) -> None:
        """`outdated` holds a run that this one's first save replaces."""
        self.folder, self._outdated = folder, outdated
        self._record = self._read()
        self._undo_staging()

    def save(self, run: Stored) -> None:
        tensors = {name: np.asarray(x, order="C") for name, x in run.tensors.items()}
        parts = {"weights": safetensors.numpy.save(tensors)}
        parts |= {part: source.encode() for part, source in run.sources.items()}
        hashes = {part: sha256(data) for part, data in parts.items()}
        header = {"format": FORMAT, "kind": run.kind, "jepalab": __version__, "sha256": hashes}
        files = {_NAMES[part].format(hashes[part]): data for part, data in parts.items()}
        self._replace(files, header | run.record)
        if self._outdated:
            self._outdated.remove()

    def keep(self, kind: str, result: dict[str, Any], picture: bytes = b"", **entries: str) -> None:
        """Store a command's result, with any PNG picture of it."""
        tensors = {"picture": np.frombuffer(picture, np.uint8)} if picture else {}
        self.save(Stored(kind, {"result": result, **entries}, tensors))

    def amend(self, **entries: Any) -> None:
        """Change entries of the record alone."""
        self._replace({}, read_record(self.folder) | entries)

    def remove(self) -> None:
        for name in file_names(self.folder):
            (self.folder / name).unlink(missing_ok=True)

    def _replace(self, files: dict[str, bytes], record: dict[str, Any]) -> None:
        files = files | {RECORD: json.dumps(record, indent=1, allow_nan=False).encode()}
        staging, old = self.folder / _STAGING, file_names(self.folder)
        try:
            with named_errors(self.folder):
                staging.mkdir()
                for name, data in files.items():
                    write_atomically(staging / name, data)
                # The lock does not reach another machine on a network drive, or a plain `mv`.
                if self._read() != self._record:
                    raise InputError(f"{self.folder} already holds a run that came meanwhile")
                for name in files:
                    (staging / name).replace(self.folder / name)
            self._record = files[RECORD]
            self._remove_unlisted(old)
        finally:
            self._undo_staging()

    def _undo_staging(self) -> None:
        """Take back a save that failed or was killed before its record was in place."""
        self._remove_unlisted(file_names(self.folder / _STAGING)[1:])
        shutil.rmtree(self.folder / _STAGING, ignore_errors=True)

    def _remove_unlisted(self, names: list[str]) -> None:
        for name in set(names).difference(file_names(self.folder)) if names else ():
            (self.folder / name).unlink(missing_ok=True)

    def _read(self) -> bytes | None:
        return path.read_bytes() if (path := self.folder / RECORD).is_file() else None


@contextmanager
def claim(folder: AnyPath, force: bool, outdated: Writer | None = None) -> Iterator[Writer]:
    """Take a new or empty folder, or with `force` a run, before any work is done."""
    with _held(folder := Path(folder)):
        writer = Writer(folder, outdated)
        _check_replaceable(folder, force)
        yield writer


@contextmanager
def claim_any(folder: AnyPath | None, force: bool, *inputs: object) -> Iterator[Writer | None]:
    """For a job that stores its result only if it is given a folder, and may read other runs."""
    if folder is not None:
        check_unused(Path(folder), inputs)
    with contextlib.nullcontext() if folder is None else claim(folder, force) as writer:
        yield writer


@contextmanager
def claim_seeds(folder: Path, seeds: Sequence[int], force: bool) -> Iterator[list[Writer]]:
    """Several seeds go in a folder that is new, empty or holds such runs, or else is a run."""
    if len(seeds) == 1:
        with claim(folder, force) as writer:
            yield [writer]
        return
    with _held(folder), ExitStack() as stack:
        outer = Writer(folder)
        inside = [x for x in folder.iterdir() if re.fullmatch(r"seed-\d+", x.name) and x.is_dir()]
        if is_run(folder) or not any(map(is_run, inside)):
            _check_replaceable(folder, force, inside)
        yield [stack.enter_context(claim(folder / f"seed-{n}", force, outer)) for n in seeds]


def _check_replaceable(folder: Path, force: bool, besides: Sequence[Path] = ()) -> None:
    if not is_run(folder):
        if any(path not in besides for path in folder.iterdir()):
            raise InputError(f"{folder} exists and is not a run; name a new or empty folder")
    elif not force:
        raise InputError(f"{folder} already holds a run; to replace it, give `force=True`")


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Make and lock a folder. If nothing is stored in it, what was made is removed again."""
    path = folder.absolute()
    missing = [one for one in (path, *path.parents) if not one.exists()]
    nearest = (path, *path.parents)[len(missing)]
    if nearest == path and not path.is_dir():
        raise InputError(f"{folder} exists and is not a run; name a new or empty folder")
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{folder}: cannot write in {nearest}")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, f"{folder} is being written by another jepalab job; wait for it to end"):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # not empty
                for one in missing:
                    one.rmdir()


def save(folder: AnyPath, run: Stored, force: bool) -> None:
    with claim(folder, force) as writer:
        writer.save(run)


def is_run(folder: Path) -> bool:
    """Whether it has a record of jepalab's, in any format. Other tools write `run.json` too."""
    return bool(file_names(folder))


def file_names(folder: Path) -> list[str]:
    """A run's record and then the files that it lists; nothing if the folder is no run."""
    try:
        record = _parse_record(folder)
    except InputError:
        return []
    hashes = record["sha256"]
    return [RECORD, *(_NAMES[part].format(str(hashes[part])) for part in _NAMES if part in hashes)]


def read_record(folder: Path) -> dict[str, Any]:
    record = _parse_record(folder)
    if record["format"] > FORMAT:
        raise InputError(
            f"{folder / RECORD} has format version {record['format']}, which is newer than this"
            f" jepalab reads ({FORMAT}); upgrade jepalab"
        )
    return upgraded(record)


def _parse_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    if not path.is_file():
        cause = f"it has no {RECORD}" if folder.is_dir() else "there is no such folder"
        cause += "; name one of its seed-N folders" * any(folder.glob("seed-*"))
        raise InputError(f"{folder} is not a run: {cause}")
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    if not isinstance(record, dict) or "jepalab" not in record:
        raise InputError(f"{folder} is not a run: jepalab did not write its {RECORD}")
    for key, kind in (("format", int), ("sha256", dict)):
        if not isinstance(record.get(key), kind):
            raise InputError(f"{path} is damaged: it has no `{key}`")
    return record


def load(folder: Path, kind: str | None = None) -> Stored:
    record = read_record(folder)
    if kind and record.get("kind") != kind:
        raise InputError(f"{folder} is a run of kind {record.get('kind')}, not a {kind} run")
    hashes = record["sha256"]
    if "weights" not in hashes:
        raise InputError(f"{folder / RECORD} is damaged: it names no weights")
    try:
        parts = {x: _read_part(folder, x, str(hashes[x])) for x in _NAMES if x in hashes}
    except FileNotFoundError as error:
        if read_record(folder)["sha256"] != hashes:  # it is training, and was saved just now
            return load(folder, kind)
        raise InputError(f"{error.filename} is missing; the run is incomplete") from error
    tensors = safetensors.numpy.load(parts.pop("weights"))
    sources = {part: data.decode() for part, data in parts.items()}
    return Stored(str(record.get("kind")), record, tensors, sources)


def under(name: str, tensors: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The tensors called `name/...`, by the rest of their names."""
    return {key[len(name) + 1 :]: x for key, x in tensors.items() if key.startswith(f"{name}/")}


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Report a record that lacks what its kind needs."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{folder / RECORD} is damaged: {cause}") from error


def _read_part(folder: Path, part: str, expected: str) -> bytes:
    path = folder / _NAMES[part].format(expected)
    data = path.read_bytes()
    if sha256(data) != expected:
        raise InputError(f"{path} is damaged: it was cut short or changed after it was saved")
    return data
