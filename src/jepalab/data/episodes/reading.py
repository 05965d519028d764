"""Episodes from .npz files or from a dict of arrays, a few frames at a time."""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats32, check_memory, unmasked
from jepalab.data.episodes.frames import MAX_FRAMES, FrameForm, check_finite
from jepalab.data.items import Indices, Names
from jepalab.data.reading.sources import Data, as_names, paths_in
from jepalab.errors import InputError

_SMALL = ("actions", "lengths", "states", "groups")
_CHUNK_BYTES = 2**23
_PADDED = 0.2  # of the episodes; fewer may end at zero by chance
_SHAPES = "they are [episodes, steps + 1, ...] and [episodes, steps, ...]"


@dataclass(frozen=True)
class Episodes:
    """All episodes end to end. Action i leads from frame i to frame i + 1."""

    name: str  # for messages
    form: FrameForm
    frames: NDArray[Any]  # [frames, *form.shape]
    actions: NDArray[Any]  # [frames, ...], as given; an episode's last one repeats the one before
    lengths: Indices  # the steps of each episode, which has one frame more
    states: Floats32 | None  # [frames, values], to probe for
    groups: Names  # of each episode; "" for none
    hashes: Names  # of each episode's frames and actions
    numbers: Indices  # of each episode in the user's data, where those with no step count too

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths + 1) - self.lengths - 1

    @property
    def digest(self) -> str:
        return hashlib.sha256("".join(self.hashes).encode()).hexdigest()

    def only(self, chosen: Indices) -> Episodes:
        """`chosen` is in rising order."""
        rows = np.isin(np.arange(len(self.lengths)), chosen).repeat(self.lengths + 1)
        states = None if self.states is None else self.states[rows]
        frames, actions = self.frames[rows], self.actions[rows]
        each = self.groups[chosen], self.hashes[chosen], self.numbers[chosen]
        return Episodes(self.name, self.form, frames, actions, self.lengths[chosen], states, *each)

    def usable(self, history: int) -> int:
        """As much of a history as most episodes are long enough for."""
        return min(history, int(np.median(self.lengths)))

    def moments(self, before: int, after: int) -> Indices:
        """The frames with so many others before and after them in their episode."""
        steps = np.arange(len(self.frames)) - self.starts.repeat(self.lengths + 1)
        left = self.lengths.repeat(self.lengths + 1) - steps
        return np.flatnonzero((steps >= before) & (left >= after))

    def around(self, moments: Indices, before: int, after: int) -> Indices:
        """[..., before + 1 + after] frames, where an episode's first and last ones repeat."""
        episode = np.searchsorted(starts := self.starts, moments, "right")[..., None] - 1
        wanted = moments[..., None] + np.arange(-before, after + 1)
        return np.asarray(wanted.clip(starts[episode], starts[episode] + self.lengths[episode]))


def _files(data: Data) -> list[Path]:
    """A folder stands for the .npz files in it."""
    return [x for path in paths_in(data) for x in sorted(path.glob("[!.]*.npz")) or [path]]


def holds_episodes(data: Data) -> bool:
    """Whether the data is meant as episodes, well formed or not."""
    paths, keys = _files(data), data if isinstance(data, Mapping) else ()
    if paths and paths[0].suffix.lower() == ".npz" and zipfile.is_zipfile(paths[0]):
        with _readable(paths[0]), np.load(paths[0]) as stored:
            keys = stored.files
    return bool({"observations", "actions"} & {*keys}) and not {"images", "series"} & {*keys}


def read(data: Data, size: int | None, like: FrameForm | None = None) -> Episodes:
    """`like` is the form of a run that is to be given the data."""
    if not (paths := _files(data)):
        if not isinstance(data, Mapping):
            raise InputError("episodes are an .npz file, or a dict with its keys")
        return _from_dict("the data", data, size, like)
    first = _from_file(paths[0], size, like)
    return _joined([first, *(_from_file(path, size, first.form) for path in paths[1:])])


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error)
        if "pickle" in cause or "objects" in cause:
            cause = "it needs plain arrays; pad unequal episodes, and give their `lengths`"
        raise InputError(f"{path}: not a readable .npz file of episodes ({cause})") from error


def _from_file(path: Path, size: int | None, like: FrameForm | None) -> Episodes:
    with _readable(path), np.load(path) as stored:
        _check_keys(str(path), stored.files)
        arrays = {key: stored[key] for key in _SMALL if key in stored.files}
        with stored.zip.open("observations.npy") as file:
            is_old = np.lib.format.read_magic(file) == (1, 0)
            header = getattr(np.lib.format, f"read_array_header_{1 if is_old else 2}_0")
            shape, is_fortran, dtype = header(file)
            if is_fortran or dtype.kind not in "biuf":
                arrays["observations"] = stored["observations"]
                return _from_dict(str(path), arrays, size, like)
            shape, arrays = _as_several(shape, arrays)
            return _collected(str(path), shape, _streamed(file, shape, dtype), arrays, size, like)


def _streamed(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> Iterator[NDArray[Any]]:
    """Frames in chunks, since at their full size they may not fit in memory."""
    each = math.prod(shape[2:]) * dtype.itemsize
    count = _CHUNK_BYTES // each + 1
    for left in range(shape[0] * shape[1], 0, -count):
        yield np.frombuffer(file.read(count * each), dtype).reshape(min(left, count), *shape[2:])


def _check_keys(name: str, keys: Any) -> None:
    if not {"observations", "actions"} <= {*keys}:
        has = ", ".join(map(str, keys)) or "nothing"
        raise InputError(f"{name} needs `observations` and `actions`; it has {has}")


def _from_dict(name: str, data: Data, size: int | None, like: FrameForm | None) -> Episodes:
    _check_keys(name, data)
    arrays = {key: data[key] for key in ("observations", *_SMALL) if data.get(key) is not None}
    try:
        is_list = isinstance(arrays["actions"], list | tuple) and "lengths" not in arrays
        if is_list and len(arrays["actions"]) == len(arrays["observations"]):
            arrays = _padded(name, arrays)
        arrays = {key: unmasked(x) for key, x in arrays.items()}
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold arrays of numbers: {error}") from error
    seen = _numbers(name, "observations", arrays.pop("observations"))
    shape, arrays = _as_several(seen.shape, arrays)
    seen = seen.reshape(shape)
    count = _CHUNK_BYTES // (seen[:1, :1].nbytes or 1) + 1
    chunks = (one[at : at + count] for one in seen for at in range(0, len(one), count))
    return _collected(name, seen.shape, chunks, arrays, size, like)


def _as_several(shape: tuple[int, ...], arrays: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A single episode may come without the first axis. `shape` is that of the observations."""
    actions = arrays["actions"]
    if shape and actions.ndim and (actions.ndim == 1 or shape[0] == len(actions) + 1):
        return (1, *shape), {key: x[None] for key, x in arrays.items()}
    return shape, arrays


def _padded(name: str, lists: dict[str, Any]) -> dict[str, Any]:
    """From a list of episodes under each key."""
    for index, (seen, done) in enumerate(zip(lists["observations"], lists["actions"], strict=True)):
        _check_steps(f"{name}, episode {index},", len(seen), len(done))
    arrays = lists | {"lengths": list(map(len, lists["actions"]))}
    for key in lists.keys() - {"groups"}:
        most = max(map(len, lists[key]))
        arrays[key] = [np.resize(unmasked(x), (most, *np.shape(x)[1:])) for x in lists[key]]
    return arrays


def _numbers(name: str, key: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise InputError(
            f"{name}: `{key}` must be numbers [episodes, steps, ...], not {array.dtype}"
            f" {list(array.shape)}"
        )
    return array


def _check_steps(name: str, frames: int, steps: int) -> None:
    if frames != steps + 1:
        cause = _SHAPES
        if frames == steps:
            cause = "they are off by one. Add the last observation, or drop the last action"
        raise InputError(
            f"{name} has {frames:,} observations and {steps:,} actions an episode, and each action"
            f" needs an observation before and after it: {cause}"
        )


def _lengths(name: str, shape: tuple[int, ...], arrays: Mapping[str, Any]) -> Indices:
    """Once all shapes are found to fit that of the observations."""
    actions = _numbers(name, "actions", arrays["actions"])
    if len(shape) < 2 or shape[0] != len(actions) or not math.prod(shape):
        raise InputError(
            f"{name} has observations {list(shape)} and actions {list(actions.shape)}; {_SHAPES}"
        )
    _check_steps(name, shape[1], steps := actions.shape[1])
    for key, wanted in (("lengths", shape[:1]), ("groups", shape[:1]), ("states", shape[:2])):
        if key in arrays and arrays[key].shape[:2] not in (wanted, (*wanted, 1)):
            raise InputError(
                f"{name}: `{key}` has shape {list(arrays[key].shape)}, and needs"
                f" {list(wanted)}: one for each {'observation' if key == 'states' else 'episode'}"
            )
    lengths = arrays.get("lengths", np.full(len(actions), steps)).ravel()
    if not (fits := np.isin(lengths, np.arange(steps + 1))).all():
        raise InputError(
            f"{name}: lengths[{fits.argmin()}] is {lengths[fits.argmin()]}; a length is the"
            f" episode's number of actions, here at most {steps:,}"
        )
    if lengths.sum() + len(lengths) > MAX_FRAMES:
        raise InputError(f"{name}: over the limit of {MAX_FRAMES:,} frames; give a part of them")
    return np.asarray(lengths, np.intp)


def _collected(
    name: str,
    shape: tuple[int, ...],
    chunks: Iterator[NDArray[Any]],
    arrays: Mapping[str, Any],
    size: int | None,
    like: FrameForm | None,
) -> Episodes:
    """`chunks` has the observations of this shape in order, with the padding."""
    lengths, form = _lengths(name, shape, arrays), like or FrameForm.of(name, shape[2:], size)
    form.check(name, shape[2:])
    is_used = (np.arange(shape[1]) <= lengths[:, None]) & (lengths > 0)[:, None]
    if not len(places := np.argwhere(is_used)):
        raise InputError(f"{name}: every episode has a length of 0")
    check_memory(f"{len(places):,} frames of this size", len(places) * math.prod(form.shape))
    frames, read, kept = np.empty(0), 0, 0
    with ThreadPoolExecutor(1) as pool:  # one chunk is unpacked while another shrinks
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming, used = pool.submit(next, chunks, None), is_used.flat[read : read + len(chunk)]
            read, own = read + len(chunk), slice(kept, kept + int(used.sum()))
            if used.any():
                chunk = chunk if used.all() else chunk[used]
                check_finite(f"{name}: observations", chunk, places[own])
                shrunk = form.shrunk(chunk)
                frames = frames if kept else np.empty((len(places), *form.shape), shrunk.dtype)
                frames[own], kept = shrunk, own.stop

    steps = np.stack([places[:, 0], np.minimum(places[:, 1], lengths[places[:, 0]] - 1)], axis=1)
    check_finite(f"{name}: actions", actions := arrays["actions"][*steps.T], steps)
    if (states := arrays.get("states")) is not None:
        check_finite(f"{name}: states", states := _numbers(name, "states", states)[is_used], places)
        states = states.reshape(len(places), -1).astype(np.float32)
    if "lengths" not in arrays and len(lengths) > 1 and shape[1] > 2:
        ends = frames.reshape(*shape[:2], -1)[:, -2:], arrays["actions"][:, -1]
        is_padded = ~np.any([x.reshape(len(x), -1).any(axis=1) for x in ends], axis=0)
        if is_padded.mean() > _PADDED and frames.any():
            raise InputError(
                f"{name}: {is_padded.sum():,} episodes end in frames and actions that are all zero,"
                " which looks like padding. Give `lengths`, the number of real actions in each"
            )
    groups = as_names(arrays.get("groups", [""] * len(lengths)))[lengths > 0]
    numbers = np.flatnonzero(lengths)
    cuts = np.cumsum((lengths := lengths[lengths > 0]) + 1)[:-1]
    pairs = zip(np.split(frames, cuts), np.split(actions, cuts), strict=True)
    hashes = np.array([hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest() for x, y in pairs])
    return Episodes(name, form, frames, actions, lengths, states, groups, hashes, numbers)


def _joined(parts: Sequence[Episodes]) -> Episodes:
    first, *others = parts
    for other in others:
        if other.actions.shape[1:] != first.actions.shape[1:]:
            raise InputError(f"{other.name} has actions of another shape than {first.name}")
        if other.frames.dtype != first.frames.dtype:
            raise InputError(f"of {first.name} and {other.name}, only one has 8-bit pictures")
    if not others:
        return first
    keys = ["frames", "actions", "lengths", "groups", "hashes"]
    sizes = {None if x.states is None else x.states.shape[1] for x in parts}
    keys += ["states"] * (len(sizes) == 1 and None not in sizes)
    joined: Any = {key: np.concatenate([getattr(x, key) for x in parts]) for key in keys}
    firsts = np.cumsum([0, *(x.numbers[-1] + 1 for x in parts[:-1])])
    joined["numbers"] = np.concatenate([x.numbers + n for x, n in zip(parts, firsts, strict=True)])
    return Episodes(f"{first.name} and {len(others)} more", first.form, **{"states": None} | joined)
