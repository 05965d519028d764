"""Finding items that tell of each other: near copies, and windows that share rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.data.baselines import shrunk
from jepalab.data.items import Indices, Items

Links = NDArray[np.intp]  # [pairs, 2]

_NEIGHBOURS = 16
# A near copy is this much nearer than the 16th neighbour, or differs by this share of what the
# item itself varies. The second rule holds where there are more than 16 copies.
_CLOSER, _SLIGHT = 0.3, 0.05
_TREES, _LEAF = 3, 256  # items are compared within the leaves of random trees: linear time
_SKETCH, _SHARED_ROWS, _CHUNK = 96, 12, 2**22


class Likeness:
    """Of the items of one or more sets, numbered through."""

    def __init__(self, sets: list[Items], scale: Floats) -> None:
        """`scale` is the usual spread of each channel."""
        parts = [part for items in sets for part in _sketches(items, scale)]
        sketches, spreads = (np.concatenate(x) for x in zip(*parts, strict=True))
        _, first, self._same = np.unique(
            sketches[:, :4].sum(axis=1), return_index=True, return_inverse=True
        )
        links = [np.stack([np.arange(len(sketches)), first[self._same]], axis=1)]
        links += [first[x] for x in _near(sketches[first], spreads[first])]
        if sets[0].layout.kind == "series":
            links += _sharing_rows(sets)
            links += _overlapping(sets[0])
        self.links: Links = np.concatenate(links)

    def tied_to(self, others: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which items have a near copy or an overlap among those that `others` marks."""
        marked = np.zeros(len(others), bool)  # by the number that exact copies share
        marked[self._same[others]] = True
        pairs, tied = self._same[self.links], marked.copy()
        tied[pairs[marked[pairs[:, ::-1]]]] = True
        return np.asarray(tied[self._same])


def _sketches(items: Items, scale: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Short vectors that keep the distances between items, and how much each item varies."""
    firsts, size = items.first_inputs(np.arange(len(items))), items.inputs[0].size
    directions = None
    for start in range(0, len(firsts), step := _CHUNK // size + 1):
        x = items.inputs[firsts[start : start + step]]
        if items.layout.kind == "images":  # blurred, and whatever their brightness
            x = shrunk(x.astype(np.float32), 64 * x.shape[-1]).astype(float)
            x = varying = x - x.mean(axis=(1, 2, 3), keepdims=True)
        else:
            x = np.nan_to_num(x / scale.astype(float))
            varying = x - x.mean(axis=1, keepdims=True)
        if directions is None:
            shape = x[0].size, _SKETCH
            directions = np.random.default_rng(0).normal(0, _SKETCH**-0.5, shape)
        spreads = np.linalg.norm(varying.reshape(len(x), -1), axis=1)
        yield x.reshape(len(x), -1) @ directions, spreads


def _near(sketches: Floats, spreads: Floats) -> Iterator[Links]:
    rng = np.random.default_rng(0)
    nodes = [np.arange(len(sketches))] * (_TREES if len(sketches) > _LEAF else 1)
    while nodes:
        x = sketches[members := nodes.pop()]
        if len(members) > _LEAF:  # cut across the line between two items, along which they spread
            one, other = x[rng.choice(len(x), 2, replace=False)]
            nodes += np.array_split(members[np.argsort(x @ (one - other))], 2)
            continue
        x = x - np.median(x[:15], axis=0)
        lengths = np.square(x).sum(axis=1)
        squares = lengths[:, None] + lengths - 2 * x @ x.T
        rank = min(_NEIGHBOURS, len(x) // 2)
        usual = np.partition(squares, rank, axis=1)[:, rank]
        limit = np.maximum(_CLOSER**2 * usual, (_SLIGHT * spreads[members]) ** 2)
        yield members[np.argwhere(np.triu(squares <= np.minimum(limit, limit[:, None]), 1))]


def _sharing_rows(sets: list[Items]) -> Iterator[Links]:
    """Where an item's first rows occur in another, as when a user has cut windows that overlap."""
    length, channels = sets[0].layout.shape
    rows, rng = min(_SHARED_ROWS, length // 2), np.random.default_rng(0)
    across, along = (rng.integers(2**63, size=n, dtype=np.uint64) for n in (channels, rows))

    def keys(x: NDArray[Any]) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """A hash of each row, and of each run of rows."""
        of_rows = (x.astype(np.float32).view(np.uint32) * across).sum(axis=2)
        return of_rows, np.lib.stride_tricks.sliding_window_view(of_rows, rows, 1) @ along

    offsets = np.cumsum([0, *map(len, sets)])
    starts = [one.inputs[one.first_inputs(np.arange(len(one))), :rows] for one in sets]
    of_rows, heads = keys(np.concatenate(starts))
    # Rows that hold few values, such as a sensor's at rest, meet again by chance.
    telling = np.flatnonzero(3 * (np.diff(np.sort(of_rows)) != 0).sum(axis=1) >= 2 * rows)
    telling = telling[np.argsort(heads[telling, 0])]
    if not len(heads := heads[telling, 0]):
        return
    for items, offset in zip(sets, offsets, strict=False):
        for start in range(0, len(items.inputs), step := _CHUNK // (length * channels) + 1):
            found = keys(items.inputs[start : start + step])[1]
            inputs, places = np.nonzero(np.isin(found >> 40, heads >> 40, kind="table"))
            at = np.searchsorted(heads, found := found[inputs, places]).clip(max=len(heads) - 1)
            pairs = np.stack([offset + items.owner[start + inputs], telling[at]], axis=1)
            yield pairs[heads[at] == found]


def _overlapping(items: Items) -> Iterator[Links]:
    """Windows of one file, which come in order."""
    file = file_numbers(items)
    starts, ends = (np.array([x.get(key, -1) for x in items.origins]) for key in ("start", "end"))
    earlier: Indices = np.flatnonzero(starts >= 0)
    for step in range(1, len(items)):
        later = (earlier := earlier[earlier + step < len(items)]) + step
        shared = (starts[later] <= ends[earlier]) & (starts[earlier] <= ends[later])
        if not len(earlier := earlier[shared & (file[earlier] == file[later])]):
            return
        yield np.stack([earlier, earlier + step], axis=1)


def file_numbers(items: Items) -> Indices:
    """The same for the windows of one file, and different for all other items."""
    files = [(x.get("file"),) if x.get("is_window") else at for at, x in enumerate(items.origins)]
    return np.cumsum([False, *(a != b for a, b in pairwise(files))])
