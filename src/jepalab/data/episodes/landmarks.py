"""Covering many points with a few of them."""

import numpy as np

from jepalab.arrays import Floats32
from jepalab.data.items import Indices


def squared_distances(a: Floats32, b: Floats32) -> Floats32:
    squares = (a * a).sum(axis=-1)[..., None] + (b * b).sum(axis=-1)[..., None, :]
    return np.asarray(np.maximum(squares - 2 * a @ b.swapaxes(-1, -2), 0))


def nearest(places: Floats32, landmarks: Floats32) -> Indices:
    half = (landmarks * landmarks).sum(axis=1) / 2
    chunks = np.array_split(places, len(places) // 128 + 1)
    return np.concatenate([(x @ landmarks.T - half).argmax(axis=1) for x in chunks])


def spread_out(points: Floats32, most: int, gap: float) -> list[int]:
    """Each next point is the farthest from those chosen, until none is farther than `gap`."""
    points = np.asfortranarray(points - points.mean(axis=0))
    chosen, gaps = [0], np.full(len(points), np.inf, np.float32)
    squares = (points * points).sum(axis=1)
    least = max(gap**2, 1e-5 * squares.mean())  # below that, rounding decides
    while len(chosen) < most:
        last = chosen[-1]
        np.minimum(gaps, squares + squares[last] - points @ (2 * points[last]), out=gaps)
        if gaps[farthest := int(gaps.argmax())] <= least:
            break
        chosen.append(farthest)
    return chosen
