"""From maps [n, time, channels] or [n, height, width, channels] to a few values an item.

These take the array namespace, so that they also serve NumPy's arrays.
"""

from functools import reduce
from typing import Any

import numpy as np

from jepalab.nn.backend import Array

_FEW_CHANNELS = 16


def grid_means(xp: Any, x: Array, cells: int) -> Array:
    """Means around `cells` evenly spaced places on each side: [n, cells ** sides * channels].

    The weights fall off to the next place, so that a small shift makes a small change.
    """

    def weights(side: int) -> Array:
        count = min(cells, side)
        places = (np.arange(side) + 0.5) / side * count - 0.5
        near = np.maximum(1 - np.abs(places - np.arange(count)[:, None]), 0) if count > 1 else 1
        return np.ones((count, side)) * near / np.sum(np.ones(side) * near, -1, keepdims=True)

    matrix = xp.array(reduce(np.kron, map(weights, x.shape[1:-1])).astype(np.float32))
    n, x = len(x), x.reshape(len(x), -1, x.shape[-1])
    # Three forms of one product, since XLA is slow with a matrix of few rows or few columns.
    if len(matrix) == 1:
        return x.mean(axis=1)
    if x.shape[2] < _FEW_CHANNELS:
        return (x.swapaxes(1, 2) @ matrix.T).swapaxes(1, 2).reshape(n, -1)
    return (xp.broadcast_to(matrix, (n, *matrix.shape)) @ x).reshape(n, -1)


def log_spectra(xp: Any, x: Array, bands: int) -> Array:
    """Of each channel of a series, its log variance and log power in bands: [n, values]."""
    time = x.shape[1]
    x = x - x.mean(axis=1, keepdims=True)
    taper = xp.array(np.hanning(time + 2)[1:-1, None].astype(np.float32))
    power = xp.abs(xp.fft.rfft(x * taper, axis=1)[:, 1:]) ** 2 / time
    parts = [(x * x).mean(axis=1)] + ([grid_means(xp, power, bands)] if bands else [])
    return xp.log(xp.concatenate(parts, axis=1) + 1e-8)
