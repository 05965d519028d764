"""The loops that the signal commands spend their time in: cutting windows, and nearest codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats32
from jepalab.cpu.compiling import inlined, kernel
from jepalab.cpu.lanes import Vector, at_least, at_most, load, store, zeros
from jepalab.cpu.threads import share, threads_for

Places = NDArray[np.int64]
_TILE = 32  # queries measured at once
_FAR = 1e30


def spread_out(places: Places, most: int) -> Places:
    """At most this many, at odd steps, since even ones can lock on to a period."""
    if len(places) <= most:
        return places
    return places.take(np.unique((np.arange(most) * 0.6180339887 % 1 * len(places)).astype(int)))


def block_means(sums: NDArray[np.float64], starts: Places, window: int, size: int) -> Floats32:
    """Windows as `size` averages each, [n, size], from a signal's running sums.

    One of `window` and `size` divides the other; a short window repeats its samples.
    """
    means = np.empty((len(starts), size), np.float32)
    _block_means(sums, starts, max(window // size, 1), max(size // window, 1), means)
    return means


@kernel
def _block_means(sums: Any, starts: Any, block: int, repeats: int, means: Any) -> None:
    for row in range(len(starts)):
        at = starts[row]
        for cell in range(0, means.shape[1], repeats):
            means[row, cell : cell + repeats] = (sums[at + block] - sums[at]) / block
            at += block


def resampled(rows: Floats32, start: int, stop: int, size: int) -> Floats32:
    """Columns `start:stop` as averages of `size` nearly equal blocks; too few are repeated."""
    means = np.empty((len(rows), size), np.float32)
    _resample(rows, start + np.arange(size + 1) * (stop - start) // size, means)
    return means


@kernel
def _resample(rows: Any, edges: Any, means: Any) -> None:
    for row in range(len(rows)):
        for cell in range(means.shape[1]):
            first, total = edges[cell], rows[row, edges[cell]]
            for at in range(first + 1, edges[cell + 1]):
                total += rows[row, at]
            means[row, cell] = total / np.float32(max(edges[cell + 1] - first, 1))


def nearest(queries: Floats32, bank: Floats32, skip: tuple[Places, ...] | None = None) -> Floats32:
    """Each query's RMS distance to the nearest row of the bank outside its range `skip`."""
    n, size = queries.shape
    squares = np.empty(n, np.float32)
    low, high = skip or np.zeros((2, n), np.int64)

    def work(_: int, part: slice) -> None:
        _nearest(queries[part], bank, low[part], high[part], squares[part])

    share(work, n, _TILE, threads_for(n, _TILE, bank.size // 8))
    return np.asarray(np.sqrt(squares / size))


@inlined
def _barrier(row: int, low: Vector, high: Vector) -> Vector:
    """Huge in the lanes that must skip this row, and 0 in the others."""
    return at_most(at_least((row + 0.5 - low) * (high - 0.5 - row), 0.0) * _FAR, _FAR)


@kernel
def _nearest(queries: Any, bank: Any, low: Any, high: Any, squares: Any) -> None:
    n, size = queries.shape
    last = len(bank) - 1
    tile = np.empty((size + 3, _TILE), np.float32)  # queries as columns, their ranges, the result
    for first in range(0, n, _TILE):
        lowest, highest = last + 1, 0
        for lane in range(_TILE):
            query = min(first + lane, n - 1)
            for axis in range(size):
                tile[axis, lane] = queries[query, axis]
            tile[size, lane], tile[size + 1, lane] = low[query], high[query]
            lowest, highest = min(lowest, low[query]), max(highest, high[query])
        best = zeros(_TILE) + _FAR
        for i in range(0, last + 1, 3):  # three sums at once keep the arithmetic units busy
            j, k = min(i + 1, last), min(i + 2, last)
            a = b = c = zeros(_TILE)
            if lowest <= k and i < highest:
                lows, highs = load(tile, size * _TILE, _TILE), load(tile, (size + 1) * _TILE, _TILE)
                a, b = _barrier(i, lows, highs), _barrier(j, lows, highs)
                c = _barrier(k, lows, highs)
            for axis in range(size):
                # Differences, not dot products: those lose the small distances of a clean signal.
                x = load(tile, axis * _TILE, _TILE)
                u, v, w = x - bank[i, axis], x - bank[j, axis], x - bank[k, axis]
                a, b, c = a + u * u, b + v * v, c + w * w
            best = at_most(at_most(best, a), at_most(b, c))
        store(tile, (size + 2) * _TILE, best)
        for lane in range(min(_TILE, n - first)):
            squares[first + lane] = tile[size + 2, lane]
