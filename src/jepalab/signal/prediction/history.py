"""Channels as the methods see them, and the methods' errors on them."""

from collections.abc import Sequence

import numpy as np

from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.signal.kernels import Places, spread_out
from jepalab.signal.prediction import outliers, readouts
from jepalab.signal.prediction.readouts import Inputs, Method, Moments, ahead
from jepalab.signal.prediction.smoothing import Smoothing
from jepalab.tables.series import JOINT, Channel, count_between

_EXAMPLES, _VALUES = 100_000, 20_000_000  # origins over all channels, and origins times steps


def scale_of(channel: Channel) -> tuple[float, float]:
    """The mean and deviation. A channel that has been constant has no scale of its own."""
    mean, deviation = channel.moments()
    return mean, deviation if np.ptp(channel.values) else max(abs(mean), 1.0)


class History:
    """Channels whose first `known` samples are rid of outliers; the rest stay as they are.

    They are standardised on the first `training` samples, or else `like` a model's history, whose
    range then counts as seen.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        periods: list[int],
        training: int,
        known: int,
        horizon: int,
        like: History | None = None,
    ) -> None:
        self.periods, self.known, self.horizon = periods, known, horizon
        self.filled = [one.filled for one in channels]
        self.is_never_negative = [bool(one.values[:known].min() >= 0) for one in channels]
        self.channels: list[Floats] = []
        self.scales: list[tuple[float, float]] = []
        self.outliers: list[int] = []
        self._smoothings: dict[tuple[int, int], Smoothing] = {}
        for index, (one, period) in enumerate(zip(channels, periods, strict=True)):
            values = one.values.astype(float)
            values[:known], count = outliers.cleaned(values[:known], one.filled[:known], period)
            early = Channel(one.name, values, one.filled)[:training]
            mean, deviation = like.scales[index] if like else scale_of(early)
            self.scales.append((mean, deviation))
            self.outliers.append(count)
            self.channels.append(np.clip((values - mean) / deviation, -1e9, 1e9))
        self.seen = [(x.min(), x.max()) for x in like.channels] if like else None
        if like:
            pairs = zip(self.is_never_negative, like.is_never_negative, strict=True)
            self.is_never_negative = list(map(all, pairs))

    def zero(self, index: int) -> float:
        """What 0 has become in a channel."""
        return -self.scales[index][0] / self.scales[index][1]

    def smoothing(self, index: int, stop: int) -> Smoothing:
        """Fitted to a channel's samples before `stop`, once."""
        if (index, stop) not in self._smoothings:
            values = self.channels[index][:stop]
            self._smoothings[index, stop] = Smoothing(
                values, self.zero(index), self.periods[index], self.horizon
            )
        return self._smoothings[index, stop]

    def origins(self, start: int, stop: int, lookback: int) -> list[Places]:
        """For each channel, origins whose forecasts lie in `start:stop`: all, or an even spread."""
        first, last = max(start, lookback), stop - self.horizon
        most = max(
            min(_EXAMPLES, _VALUES // max(self.horizon, lookback // 4)) // len(self.channels), 200
        )
        places = spread_out(np.arange(first, last + 1), most)
        found = []
        for filled in self.filled:
            # A filled value is made from the next measured one, so at either end it would leak.
            sound = ~filled[places - 1] & ~filled[places + self.horizon - 1]
            span = min(lookback, max(self.horizon, JOINT))
            lost = count_between(filled, places - span, places + self.horizon)
            whole = sound & (lost <= (span + self.horizon) / 8)
            found.append(places[whole if whole.sum() > sound.sum() / 4 else sound])
        if not all(map(len, found)):
            raise InputError(
                f"samples {start:,} to {stop:,} have too few measured values to forecast from"
            )
        return found

    def moments_before(self, inputs: Inputs, stop: int) -> Moments:
        """Of the samples before `stop`."""
        origins = self.origins(0, stop, inputs.lookback)
        return Moments.of(inputs, self.channels, origins, self.horizon, even=True)

    def errors(self, method: Method, origins: list[Places], lookback: int) -> list[Floats]:
        """[origins, horizon] for each channel; NaN where the truth was not measured."""
        found = []
        for index, places in enumerate(origins):
            parts = self._parts(places, lookback)
            error = np.concatenate([self._error(method, index, part) for part in parts])
            error[ahead(self.filled[index], places, self.horizon)] = np.nan
            found.append(error)
        return found

    def mean_squares(
        self, methods: Sequence[Method], origins: list[Places], lookback: int
    ) -> tuple[Floats, Floats]:
        """Of each method's errors: [channels, methods].

        The second is the square of the origins' mean root, in which a bad day counts for less.
        """
        sums, counts = np.zeros((2, len(origins), len(methods))), np.zeros((len(origins), 1))
        for index, places in enumerate(origins):
            for part in self._parts(places, lookback):
                measured = ~ahead(self.filled[index], part, self.horizon)
                steps = measured.sum(axis=1)
                counts[index] += steps.sum()
                for number, method in enumerate(methods):
                    error = self._error(method, index, part) * measured
                    squares = np.einsum("ij,ij->i", error, error)
                    sums[:, index, number] += squares.sum(), np.sqrt(squares * steps).sum()
        return sums[0] / counts, (sums[1] / counts) ** 2

    def _parts(self, places: Places, lookback: int) -> list[Places]:
        return readouts.in_parts(places, lookback + self.horizon)

    def _error(self, method: Method, index: int, places: Places) -> Floats:
        values = self.channels[index]
        return np.asarray(ahead(values, places, self.horizon) - method(index, values, places))
