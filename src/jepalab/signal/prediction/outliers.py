"""Spikes and one-off events, replaced by what was usual then, so that they steer no fit."""

import math

import numpy as np

from jepalab.arrays import Floats
from jepalab.tables.series import Mask, runs_of

_CYCLES = 7  # what is usual is the median of this many: its own, and three on either side
_FAR = 4  # times the ninth decile of the changes over a cycle: nine deviations of normal noise
_GROSS = 25  # times that again
_CHUNK = 2**18


def cleaned(values: Floats, filled: Mask, period: int) -> tuple[Floats, int]:
    """The values, with gaps too filled in the cycle's shape, and how many were outliers."""
    size = len(values)
    is_seasonal = 1 < period <= size / 3
    # With no cycle, samples that lie some way apart serve, so that a short event still stands out.
    stride = period if is_seasonal else min(max(size // 40, 1), 24)
    changes = (values[stride:] - values[:-stride])[~(filled[stride:] | filled[:-stride])]
    if len(changes) < 5:
        return values, 0
    changes = changes[:: 1 + len(changes) // _CHUNK]
    slope = np.median(changes) / stride
    sizes = np.sort(np.abs(changes - slope * stride))
    sizes = sizes[sizes > 0]  # or every sale of a slow seller would be an outlier
    # The ninth decile, unless a long event has raised that.
    noise = len(sizes) > 2 and min(
        sizes[-1 - max(2, len(sizes) // 10)], 10 * sizes[len(sizes) // 2]
    )
    line = slope * np.arange(size)
    usual = line + _across_cycles(values - line, filled, stride)
    odd = _events(np.abs(values - usual), noise, stride, ends_in_zero=values[-1] == 0)
    if period > 1 and not is_seasonal:  # too short to compare cycles, but what recurs is no outlier
        twice = odd[period:] & odd[:-period]
        odd[period:] &= ~twice
        odd[:-period] &= ~twice
    good = np.flatnonzero(~(odd | filled))
    if len(good) in (0, size):
        return values, 0
    base, holes, found = usual if is_seasonal else line, np.flatnonzero(odd | filled), values.copy()
    found[holes] = base[holes] + np.interp(holes, good, (values - base)[good])
    measured = values[~filled]
    return found.clip(measured.min(), measured.max()), int((odd & ~filled).sum())


def _across_cycles(values: Floats, filled: Mask, stride: int) -> Floats:
    """For each sample, the median of the measured ones at its place in the nearest cycles."""
    found = np.empty(len(values))
    for start in range(0, len(values), _CHUNK):
        at = np.arange(start, min(start + _CHUNK, len(values)))
        cycle, place = np.divmod(at, stride)
        cycles = (len(values) - 1 - place) // stride + 1
        first = np.maximum(np.minimum(cycle - _CYCLES // 2, cycles - _CYCLES), 0)
        taken = first[:, None] + np.arange(_CYCLES)
        places = np.minimum(taken * stride + place[:, None], len(values) - 1)
        known = (taken < cycles[:, None]) & ~filled[places]
        ranked, count = np.sort(np.where(known, values[places], np.inf)), known.sum(axis=1)
        rows = at - start
        middle = (ranked[rows, (count - 1) // 2] + ranked[rows, count // 2]) / 2
        found[at] = np.where(count, middle, values[at])
    return found


def _events(distances: Floats, noise: float, stride: int, ends_in_zero: bool) -> Mask:
    """The runs of samples that are away from the usual, and somewhere far away."""
    size, odd = len(distances), np.zeros(len(distances), bool)
    far = noise * max(_FAR, 1 + math.log10(size))  # a long series has higher extremes by chance
    if distances.max() <= far:
        return odd
    runs = runs_of(distances > noise)
    heights = np.maximum.reduceat(distances, runs[:, 0])
    # Spikes that come often belong to the series, and then only a much higher one stands out.
    often, high = 20 + size // 500, np.sort(heights[heights > far])
    limit = 2 * high[-often] if len(high) > often else far
    # What has gone on for a while at the end is taken for a new level; later, if it is gross
    # or looks like an outage.
    patience = max(min(stride // 2 if stride > 12 else 2, size // 25), 1)
    for (start, stop), height in zip(runs[heights > limit], heights[heights > limit], strict=True):
        odd[start:stop] = stop < size or stop - start <= patience * (
            3 if ends_in_zero or height > _GROSS * limit else 1
        )
    return odd
