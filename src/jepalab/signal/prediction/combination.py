"""The weighted mean of several methods, without any that has run away."""

from dataclasses import dataclass

import numpy as np

from jepalab.arrays import Floats
from jepalab.signal.kernels import Places
from jepalab.signal.prediction.history import History
from jepalab.signal.prediction.readouts import Method
from jepalab.signal.prediction.smoothing import seasonal_median

SMOOTHING, MEDIAN = "smoothing", "seasonal median"
# A forecast may leave the data's range by this share of it, and by this many times the slope of a
# line that crosses the range in the length of the data.
_MARGIN, _SLOPES = 0.25, 3


def classical(data: History, stop: int) -> dict[str, Method]:
    """The methods that are fitted to each channel alone, on its samples before `stop`."""
    methods: dict[str, Method] = {
        SMOOTHING: lambda i, values, at: data.smoothing(i, stop)(values, at, data.horizon)
    }
    if max(data.periods) > 1:
        methods[MEDIAN] = lambda i, values, at: seasonal_median(
            values, at, data.periods[i], data.horizon
        )
    return methods


@dataclass(frozen=True)
class Combination:
    data: History
    methods: dict[str, Method]
    weights: dict[str, float]

    def __call__(self, channel: int, values: Floats, origins: Places) -> Floats:
        """If every method has run away at an origin, smoothing is cut to what is plausible."""
        starts, past = np.append(0, origins[:-1]), values[: origins[-1]]
        low = np.minimum.accumulate(np.minimum.reduceat(past, starts))[:, None]
        high = np.maximum.accumulate(np.maximum.reduceat(past, starts))[:, None]
        if seen := self.data.seen:
            low, high = np.minimum(low, seen[channel][0]), np.maximum(high, seen[channel][1])
        steps = np.arange(1, self.data.horizon + 1)
        room = (high - low) * (_MARGIN + _SLOPES * steps / origins[:, None])
        low, high = low - room, high + room
        total, weights = np.zeros_like(room), np.zeros(len(origins))
        for name, weight in self.weights.items():
            found = self.methods[name](channel, values, origins)
            is_plausible = ((found >= low) & (found <= high)).all(axis=1)
            total[is_plausible] += weight * found[is_plausible]
            weights += weight * is_plausible
        if (lost := weights == 0).any():
            found = self.methods[SMOOTHING](channel, values, origins[lost])
            total[lost], weights[lost] = found.clip(low[lost], high[lost]), 1
        total /= weights[:, None]
        if self.data.is_never_negative[channel]:
            np.maximum(total, self.data.zero(channel), out=total)
        return np.asarray(total)
