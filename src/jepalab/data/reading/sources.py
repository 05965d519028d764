"""What a user's data consists of, and of which kind it is, found without decoding it."""

import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jepalab.arrays import unmasked
from jepalab.data.items import MAX_ITEMS, MIN_SIDE, Layout, Names, Reading
from jepalab.errors import InputError
from jepalab.folders import CLOJURE_SUFFIXES, is_run_or_workspace
from jepalab.tables import WORKBOOKS

# Paths; an array, or a list of arrays or pictures; a dict like an .npz file; or a data frame.
type Data = Any

_PICTURES = ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm .pnm .heic"
_SIGNALS = ".csv .tsv .txt .dat .parquet .pq .npy .wav .flac .aif .aiff .ogg .mp3"
_PACKED = (".gz", *WORKBOOKS)
_KINDS = dict.fromkeys(_PICTURES.split(), "images") | dict.fromkeys(_SIGNALS.split(), "series")
_KINDS |= dict.fromkeys(CLOJURE_SUFFIXES, "code")
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_DIGITS = re.compile(r"([0-9]+)")
_PER_ITEM = ("labels", "groups", "states", "lengths")


@dataclass(frozen=True)
class Single:
    """One picture or recording."""

    content: Any  # a path, or the thing itself
    label: str = ""
    is_named: bool = True  # by the user, and not found in a folder


@dataclass(frozen=True)
class Stack:
    """Many items in one array or list, with a value for each under the keys `_PER_ITEM`."""

    file: str | None
    values: Any
    extras: Mapping[str, Any] = field(default_factory=dict)

    def names(self, key: str) -> Names:
        given = self.extras.get(key)
        return np.full(len(self.values), "") if given is None else as_names(given)


@dataclass(frozen=True)
class Sources:
    kind: str
    parts: list[Single | Stack]
    name: str  # for messages

    def labels(self) -> Names:
        """Those that are known before any file is read."""
        found = (x.names("labels") if isinstance(x, Stack) else [x.label] for x in self.parts)
        return np.concatenate(list(found))


def paths_in(data: Data) -> list[Path]:
    """Empty for data in memory."""
    parts = list(data) if isinstance(data, list | tuple) else [data]
    is_path = all(isinstance(x, str | os.PathLike) for x in parts)
    return [Path(os.path.expanduser(x)) for x in parts] if is_path else []


def is_code(data: Data) -> bool:
    """Whether it is Clojure. Projects hold pictures too, and a data set may hold a script."""
    if not (paths := paths_in(data)):
        return False
    found = Counter(_suffix(x) for path in paths for _, names in _files(path) for x in names)
    sources = sum(count for suffix, count in found.items() if _KINDS.get(suffix) == "code")
    return 100 * sources > sum(count for suffix, count in found.items() if suffix in _KINDS)


def as_names(values: Any) -> Names:
    """Labels as text, where 1 and 1.0 are the same and a missing one is empty."""

    def name(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, float | np.floating):
            return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
        return "" if value is None else str(value)

    return np.array([name(x) for x in np.ravel(values).tolist()], str)


def find(data: Data, reading: Reading, like: Layout | None = None) -> Sources:
    """`like` is the layout of a run that is to be given the data."""
    kind = like.kind if like else reading.kind
    kind = kind or ("series" if reading.window or reading.labels or reading.columns else None)
    if paths := paths_in(data):
        name = str(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)
        found = [pair for path in paths for pair in _at(path, kind, reading, like)]
    else:
        name, found = "the data", [_in_memory(None, data, kind, reading, like)]
    kinds = {own for own, _ in found}
    if kinds != {kind or found[0][0]}:
        wanted = f"where {kind} are needed" if kind else "and a run takes one kind"
        raise InputError(f"{name} holds {' and '.join(sorted(kinds))}, {wanted}")
    parts = [part for _, part in found]
    if sum(len(x.values) if isinstance(x, Stack) else 1 for x in parts) > MAX_ITEMS:
        raise InputError(f"{name}: over the limit of {MAX_ITEMS:,} items; give a part of them")
    return Sources(kinds.pop(), parts, name)


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _files(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names; not hidden files, runs or workspaces."""
    if not path.is_dir():
        yield path.parent, [path.name]
    seen = set()
    for top, folders, names in os.walk(path, followlinks=True):
        folder = Path(top)
        if is_run_or_workspace(folder) or folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted((x for x in folders if x[0] != "." and x != "__MACOSX"), key=_natural)
        yield folder, [name for name in names if name[0] != "."]


def _natural(name: str) -> list[Any]:
    """For sorting, with 2 before 10."""
    return [int(x) if at % 2 else x for at, x in enumerate(_DIGITS.split(name))]


def _at(
    path: Path, kind: str | None, reading: Reading, like: Layout | None
) -> list[tuple[str, Single | Stack]]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _in_folder(path, kind)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if suffix not in (".npz", ".npy"):
        return [("images" if _KINDS.get(suffix) == "images" else "series", Single(path))]
    try:
        stored = np.load(path, mmap_mode="r")
        if not isinstance(stored, np.ndarray):
            with stored:
                wanted = ("images", "series", *_PER_ITEM)
                stored = {key: stored[key] if key in wanted else None for key in stored.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error)
        if "pickle" in cause or "objects" in cause:
            cause = "it is no plain array; pad unequal series with NaN, and store labels as text"
        raise InputError(f"{path}: not a readable {suffix} file ({cause})") from error
    own, part = _in_memory(str(path), stored, kind, reading, like)
    return [(own, Single(path) if isinstance(part, Single) else part)]


def _in_folder(folder: Path, kind: str | None) -> list[tuple[str, Single | Stack]]:
    files = [
        (_KINDS.get(_suffix(name), ""), above, name)
        for above, names in _files(folder)
        for name in sorted(names, key=_natural)
    ]
    if not any(own for own, _, _ in files):  # beside other data, these are notes or archives
        files = [("series" * (_suffix(name) in _PACKED), above, name) for _, above, name in files]
    counts = Counter(own for own, _, _ in files if own in ("images", "series"))
    if not (counts[kind] if kind else counts):
        raise InputError(f"{folder} holds no {kind or 'images, signal files or Clojure'}")
    if not kind and 2 * min(counts["images"], counts["series"]) > max(counts.values()):
        raise InputError(
            f"{folder} holds {counts['images']:,} images and {counts['series']:,} signal files;"
            " choose with `kind=`"
        )
    kind, depth = kind or counts.most_common(1)[0][0], len(folder.parts)
    chosen = [(above / name, above.parts[depth:]) for own, above, name in files if own == kind]
    # In train/cat/1.jpg the label is cat.
    level = int({above[0].lower() for _, above in chosen if above} <= _SPLIT_NAMES)
    return [(kind, Single(x, "".join(above[level : level + 1]), False)) for x, above in chosen]


def _in_memory(
    file: str | None, data: Data, kind: str | None, reading: Reading, like: Layout | None
) -> tuple[str, Single | Stack]:
    name, extras = file or "the data", {}
    if is_keyed := isinstance(data, Mapping):
        keys = [key for key in ("images", "series") if key in data]
        if len(keys) != 1 and kind not in keys:
            has = ", ".join(map(str, data)) or "nothing"
            raise InputError(
                f"{name} must have either `images` or `series`, or for episodes `observations` and"
                f" `actions`; it has {has}"
            )
        extras = {key: data[key] for key in _PER_ITEM if data.get(key) is not None}
        kind = keys[0] if len(keys) == 1 else kind
        data = data[kind]
    if hasattr(data, "getbands"):
        return "images", Single(data)
    has_columns = hasattr(data, "columns") or (isinstance(data, np.ndarray) and data.dtype.names)
    if has_columns and not is_keyed:
        return "series", Single(data)
    if isinstance(data, list | tuple) and data and _is_ragged(data):
        is_picture = hasattr(data[0], "getbands") or np.ndim(data[0]) == 3
        if not (kind or is_picture or hasattr(data[0], "columns")):
            kind = _kind_of(name, (1, *max(map(np.shape, data))))
        kind = kind or ("images" if is_picture else "series")
    else:
        data = _numbers(name, data)
        if not is_keyed and _is_single(data.shape, kind, reading, like):
            return kind or ("series" if data.ndim < 3 else "images"), Single(data)
        kind = kind or _kind_of(name, data.shape)
        data = _channels_last(name, data, kind)
    for key, values in extras.items():
        shape = np.shape(values)
        if shape[:1] != (len(data),) or (key != "states" and shape[1:] not in ((), (1,))):
            raise InputError(
                f"{name}: `{key}` has shape {list(shape)}, and needs one value for each of the"
                f" {len(data):,} {kind}"
            )
    return kind, Stack(file, data, extras)


def _is_ragged(data: Any) -> bool:
    is_object = hasattr(data[0], "getbands") or hasattr(data[0], "columns")
    return is_object or len(set(map(np.shape, data))) > 1


def _numbers(name: str, data: Any) -> Any:
    try:
        array = unmasked(data)
        array = array.astype(float) if array.dtype.kind == "O" else array
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        raise InputError(f"{name} must hold numbers, and is {array.dtype} {list(array.shape)}")
    return array


def _is_single(
    shape: tuple[int, ...], kind: str | None, reading: Reading, like: Layout | None
) -> bool:
    """Whether an array is one picture or one recording [rows, channels], and not many."""
    if kind == "images":
        return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    if len(shape) != 2:
        return len(shape) == 1
    if like:
        return shape[1] < MIN_SIDE or (like.shape[1] > 1 and not like.rate)
    return shape[1] < MIN_SIDE or bool(reading.window or reading.columns or reading.labels)


def _kind_of(name: str, shape: tuple[int, ...]) -> str:
    if len(shape) != 3:
        return "images" if len(shape) == 4 else "series"
    if min(shape[1:]) < MIN_SIDE or shape[1] > 4 * shape[2]:
        return "series"
    raise InputError(
        f"{name} has shape {list(shape)}, which may be grey images or series of {shape[2]}"
        " channels; say which with `kind=images` or `kind=series`"
    )


def _channels_last(name: str, data: Any, kind: str) -> Any:
    """A second axis too short for time or height holds the channels, as in PyTorch."""
    axes = 4 if kind == "images" else 3
    if data.ndim not in (axes - 1, axes):
        form = "[n, height, width]" if kind == "images" else "[n, time]"
        raise InputError(
            f"{name} has shape {list(data.shape)}; {kind} are {form}, or that with a last axis of"
            " channels"
        )
    data = data if data.ndim == axes else data[..., None]
    data = np.moveaxis(data, 1, -1) if data.shape[1] < MIN_SIDE <= data.shape[-1] else data
    if min(data.shape[1:-1]) < MIN_SIDE:
        unit = "pixels a side" if kind == "images" else "rows"
        raise InputError(f"{name}: {kind} need at least {MIN_SIDE} {unit}: {list(data.shape)}")
    return data
