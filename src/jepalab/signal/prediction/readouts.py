"""Ways to forecast: ridge readouts of reservoir codes, and the plain baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import linear
from jepalab.arrays import Floats, Floats32
from jepalab.cube.encoder import Encoder
from jepalab.signal.kernels import Places, resampled

Method = Callable[[int, Floats, Places], Floats]  # channel, its values, origins -> [n, horizon]

PENALTIES = (1e-6, 1e-4, 1e-2, 0.1, 0.5)  # times the inputs' mean square
FEW_CHANNELS = 16  # more always share one readout
_MOST_INPUTS, _FINEST = 512, 256  # a longer window keeps only its latest samples one by one
_GAIN = 4  # brings codes to about the size of samples, so that one penalty suits both


def ahead(values: NDArray[Any], origins: Places, horizon: int) -> NDArray[Any]:
    """What follows each origin, the first sample that a forecast from there does not know."""
    shape, strides = (len(values) - horizon + 1, horizon), values.strides * 2
    # As `sliding_window_view`, whose checks take longer than a short series does.
    return np.asarray(np.ndarray(shape, values.dtype, values, 0, strides)[origins])


def in_parts(origins: Places, samples: int) -> list[Places]:
    """Few enough at a time for memory, if each has this many samples."""
    parts = 1 + len(origins) * samples // 2**22
    return np.array_split(origins, parts) if parts > 1 else [origins]


def repeat(period: int, horizon: int) -> Method:
    """The last `period` samples, over and over."""
    return lambda _, values, origins: values[
        origins[:, None] - period + np.arange(horizon) % period
    ]


@dataclass(frozen=True)
class Inputs:
    """The last `lookback` samples less their mean, that mean, and any two codes of them."""

    lookback: int
    encoder: Encoder | None
    # The latest call and its result: several readouts ask for the same inputs in turn.
    _last: list[Any] = field(default_factory=list, compare=False)

    @property
    def samples(self) -> int:
        return min(self.lookback, _MOST_INPUTS)

    def __call__(self, values: Floats, origins: Places) -> tuple[Floats32, Floats32, Floats32]:
        """Inputs [n, size], and each window's mean and deviation [n, 1]."""
        if not (self._last and self._last[0] is values and self._last[1] is origins):
            self._last[:] = values, origins, *self._measure(values, origins)
        return self._last[2], self._last[3], self._last[4]

    @cached_property
    def _rest(self) -> Floats32:
        """The code of a flat window."""
        assert self.encoder
        return self.encoder.encode(np.zeros(self.encoder.field_size))

    def _measure(self, values: Floats, origins: Places) -> tuple[Floats32, Floats32, Floats32]:
        window = ahead(values, origins - self.lookback, self.lookback).astype(np.float32)
        mean = window.mean(axis=1, keepdims=True)
        window -= mean
        squares = np.einsum("ij,ij->i", window, window)[:, None]
        deviation = np.sqrt(squares / self.lookback) + np.float32(1e-6)
        parts = [window]
        if self.lookback > _MOST_INPUTS:
            early = resampled(window, 0, self.lookback - _FINEST, _MOST_INPUTS - _FINEST)
            parts = [early, window[:, -_FINEST:]]
        if self.encoder:
            size = self.encoder.field_size
            for length in (max(self.lookback // 6, 2), max(self.lookback // 2, 3)):
                late = resampled(window, max(self.lookback - length, 0), self.lookback, size)
                code = self.encoder.encode(late / deviation)
                parts.append((code - self._rest) * (_GAIN * deviation))
        return np.hstack([*parts, deviation, mean, np.ones_like(mean)]), mean, deviation

    def columns(self, kind: str, size: int) -> Places:
        """`kind` joins some of `window`, `codes` and `level` with " + ".

        `level` lets a forecast return to the channel's usual level, if it has one.
        """
        names = np.array(
            ["window"] * self.samples + ["codes"] * (size - self.samples - 2) + ["level"] * 2
        )
        return np.flatnonzero(np.isin(names, kind.split(" + ")))


@dataclass(frozen=True)
class Readout:
    """A matrix for each channel, or one for all, from some inputs to the steps ahead."""

    inputs: Inputs
    kind: str
    shared: bool
    penalty: float
    matrices: list[Floats32]

    def __call__(self, channel: int, values: Floats, origins: Places) -> Floats:
        x, mean, _ = self.inputs(values, origins)
        return np.asarray(x @ self.matrices[0 if self.shared else channel] + mean)


@dataclass(frozen=True)
class Moments:
    """All that least squares needs of some examples: by channel, or of many channels pooled."""

    xx: np.ndarray  # [channels, size, size]
    xy: np.ndarray  # [channels, size, horizon]
    yy: float

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        channels: list[Floats],
        origins: list[Places],
        horizon: int,
        even: bool,
    ) -> Moments:
        """With `even`, wild stretches count for less, so that they do not decide the fit."""
        xx: list[Any] = [0] * (len(channels) if len(channels) <= FEW_CHANNELS else 1)
        xy, yy = xx.copy(), 0.0
        for index, (values, places) in enumerate(zip(channels, origins, strict=True)):
            usual = None
            for part in in_parts(places, inputs.lookback + horizon):
                x, mean, deviation = inputs(values, part)
                usual = usual or float(deviation.mean())
                weight = np.sqrt(usual / (deviation + 0.1 * usual)) if even else np.float32(1)
                x = (x * weight).astype(float)
                y = ((ahead(values, part, horizon) - mean) * weight).astype(float)
                xx[index % len(xx)] += x.T @ x
                xy[index % len(xx)] += x.T @ y
                yy += float(np.vdot(y, y))
        return cls(np.array(xx), np.array(xy), yy)

    def pooled(self) -> Moments:
        return replace(self, xx=self.xx.sum(axis=0)[None], xy=self.xy.sum(axis=0)[None])

    def error(self, readout: Readout) -> float:
        """The summed squared error, with no forecast made. Pool first for a shared readout."""
        weights = np.array(readout.matrices, float)
        return float(self.yy + np.vdot(weights, self.xx @ weights - 2 * self.xy))

    def again(self, readout: Readout) -> Readout:
        """The readout with the same settings, fitted to these examples."""
        return next(self.solve(readout.inputs, readout.kind, readout.shared, (readout.penalty,)))

    def solve(
        self, inputs: Inputs, kind: str, shared: bool, penalties: tuple[float, ...]
    ) -> Iterator[Readout]:
        own = self.pooled() if shared else self
        used = inputs.columns(kind, own.xx.shape[1])
        xx, xy = own.xx[:, used][:, :, used], own.xy[:, used]
        scale = (
            np.einsum("cii->c", own.xx[:, : inputs.samples, : inputs.samples]) / inputs.samples
            + 1e-12
        )
        for penalty in penalties:
            matrices = np.zeros(own.xy.shape, np.float32)
            matrices[:, used] = linear.solve(xx, xy, penalty * scale)
            yield Readout(inputs, kind, shared, penalty, list(matrices))
