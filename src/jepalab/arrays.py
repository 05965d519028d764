"""Array types, and refusing arrays of the wrong shape or of a size that would not fit."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jepalab.errors import InputError
from jepalab.machine import memory_bytes

Floats = NDArray[np.floating[Any]]
Floats32 = NDArray[np.float32]

_CHUNK = 8192  # rows in memory at once
_LARGEST = 1e14  # if a sum of squares overflows float32, some value is beyond this


def check_memory(what: str, floats: int) -> None:
    if 4 * floats > memory_bytes():
        raise InputError(
            f"{what} would need {4 * floats / 2**30:,.1f} GiB of memory, and this machine"
            f" allows {memory_bytes() / 2**30:,.1f} GiB"
        )


def unmasked(values: ArrayLike) -> NDArray[Any]:
    """As an array, with NaN for masked values. `np.asarray` would give what lies under the mask."""
    if type(values) is np.ndarray:
        return values
    parts = values if isinstance(values, list | tuple) else [values]
    if not any(isinstance(part, np.ma.MaskedArray) for part in parts):
        return np.asarray(values)
    array: Any = np.ma.asarray(values)
    if array.dtype.kind in "biuO":
        array = array.astype(float)
    return np.asarray(array.filled(np.nan) if array.dtype.kind == "f" else array)


def as_rows(what: str, values: ArrayLike, width: int | None) -> tuple[Floats32, tuple[int, ...]]:
    """Finite values [..., width] as contiguous float32 [n, width], and their leading shape."""
    try:
        array = unmasked(values)
        if array.dtype.kind not in "biufO":
            raise ValueError(f"their type is {array.dtype}")
        if array.ndim == 0 or array.shape[-1] != (width or max(array.shape[-1], 1)):
            raise InputError(f"{what} must have shape [n, {width or 'size'}], not {array.shape}")
        rows = array
        if array.dtype != np.float32 or not array.flags.c_contiguous:
            check_memory(what, array.size)
            with np.errstate(over="ignore"):
                rows = np.ascontiguousarray(array, np.float32)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} must be an array of real numbers: {error}") from error
    # This allocates nothing, and is all that good input pays.
    if not math.isfinite(np.vdot(rows, rows)):
        place = np.unravel_index(np.argmax(~(np.abs(rows) < _LARGEST)), array.shape)
        raise InputError(
            f"{what}[{', '.join(map(str, place))}] is {array[place]}: NaN, infinity, masked"
            " values and those too large for float32 are refused"
        )
    return rows.reshape(-1, array.shape[-1]), array.shape[:-1]


def mean_by_owner(vectors: Callable[[slice], Floats], owner: Any) -> Floats:
    """Each owner's mean vector, asking for a chunk of rows at a time. Owners count up from 0."""
    sums: Any = None
    for first in range(0, len(owner), _CHUNK):
        part = slice(first, first + _CHUNK)
        rows = vectors(part)
        sums = np.zeros((owner[-1] + 1, rows.shape[1])) if sums is None else sums
        owners, starts = np.unique(owner[part], return_index=True)
        sums[owners] += np.add.reduceat(rows, starts, dtype=float)
    return np.asarray(sums / np.bincount(owner)[:, None], np.float32)


def check_counts(**leading: tuple[int, ...]) -> None:
    if len(set(leading.values())) > 1:
        found = ", ".join(f"{name} {list(shape)}" for name, shape in leading.items())
        raise InputError(f"these must have one row for each sample, but have: {found}")
