"""Stored runs: a folder with `run.json`, one safetensors file and, for some, one Python file.

The other files are named after their hashes, and `run.json`, which lists those, is replaced last.
A kill at any moment therefore leaves the old run or the new one, whole.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from jepalab import __version__
from jepalab.errors import InputError
from jepalab.folders import AnyPath, scratch_name, write_atomically

FORMAT = 1
RECORD = "run.json"
_NAMES = {"weights": "weights-{:.12}.safetensors", "recipe": "recipe-{:.12}.py"}
_OURS = re.compile(r"weights-\w{12}\.safetensors|recipe-\w{12}\.py|\..+\.\w{8}\.partial")


@dataclass(frozen=True)
class Stored:
    kind: str
    record: dict[str, Any]
    tensors: dict[str, NDArray[Any]]
    source: str = ""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def check_destination(folder: AnyPath | None, force: bool) -> None:
    """Refuse, before any work is done, a place where a new run may not go."""
    if folder is None:
        return
    folder = Path(folder)
    if (folder / RECORD).is_file():
        if not force:
            raise InputError(
                f"{folder} already holds a run; to replace it, give --force (force=True)"
            )
    elif folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        raise InputError(f"{folder} exists and is not a run; name a new or empty folder")
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{folder}: cannot write in {nearest}")


def save(folder: Path, run: Stored, force: bool) -> None:
    """Write a run; only `force` lets it replace one."""
    check_destination(folder, force)
    if not folder.is_dir():
        staging = scratch_name(folder)
        try:
            staging.mkdir(parents=True)
            save(staging, run, force)
            staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return
    tensors = {name: np.asarray(x, order="C") for name, x in run.tensors.items()}
    parts = {"weights": safetensors.numpy.save(tensors)}
    if run.source:
        parts["recipe"] = run.source.encode()
    hashes = {part: sha256(data) for part, data in parts.items()}
    paths = {part: folder / _NAMES[part].format(hashes[part]) for part in parts}
    for part, data in parts.items():
        write_atomically(paths[part], data)
    header = {"format": FORMAT, "kind": run.kind, "jepalab": __version__, "sha256": hashes}
    _write_record(folder, header | run.record)
    for path in folder.iterdir():
        if _is_ours(path) and path not in paths.values():
            path.unlink()


def keep(
    folder: AnyPath | None,
    kind: str,
    result: dict[str, Any],
    force: bool = False,
    picture: bytes = b"",
) -> dict[str, Any]:
    """Pass a result on, and store it with any PNG picture of it if there is a folder for it."""
    if folder is not None:
        tensors = {"picture": np.frombuffer(picture, np.uint8)} if picture else {}
        save(Path(folder), Stored(kind, {"result": result}, tensors), force)
    return result


def amend(folder: Path, **entries: Any) -> None:
    """Change entries of the record alone."""
    _write_record(folder, read_record(folder) | entries)


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    if not path.is_file():
        cause = f"it has no {RECORD}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{folder} is not a run: {cause}")
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise InputError(f"{path} is damaged: it has no format version")
    if record["format"] > FORMAT:
        raise InputError(
            f"{path} has format version {record['format']}, which is newer than this jepalab"
            f" reads ({FORMAT}); upgrade jepalab"
        )
    return record


def load(folder: Path, kind: str) -> Stored:
    record = read_record(folder)
    if record.get("kind") != kind:
        raise InputError(f"{folder} holds a {record.get('kind')} run, not a {kind} run")
    hashes = record.get("sha256")
    if not isinstance(hashes, dict) or "weights" not in hashes:
        raise InputError(f"{folder / RECORD} is damaged: it names no weights")
    parts = {part: _read_part(folder, part, str(hashes[part])) for part in _NAMES if part in hashes}
    tensors = safetensors.numpy.load(parts["weights"])
    return Stored(kind, record, tensors, parts.get("recipe", b"").decode())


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
    if not path.is_file():
        raise InputError(f"{path} is missing; the run is incomplete")
    data = path.read_bytes()
    if sha256(data) != expected:
        raise InputError(f"{path} is damaged: it was cut short or changed after it was saved")
    return data


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    write_atomically(folder / RECORD, json.dumps(record, indent=1, allow_nan=False).encode())


def _is_ours(path: Path) -> bool:
    return _OURS.fullmatch(path.name) is not None
