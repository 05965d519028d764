"""Ways to forecast: ridge readouts of reservoir codes, and the plain baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jepalab.cube.checks import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.signal.kernels import Places

Method = Callable[[int, Floats32, Places], Floats32]  # channel, its values, origins -> [n, horizon]

PENALTIES = (1e-6, 1e-4, 1e-2, 0.1, 0.5)  # times the inputs' mean square
_MOST_INPUTS, _FINEST = 512, 256  # a longer window keeps only its latest samples one by one
_GAIN = 4  # brings codes to about the size of samples, so that one penalty suits both


def ahead(values: NDArray[Any], origins: Places, horizon: int) -> NDArray[Any]:
    """What follows each origin, the first sample that a forecast from there does not know."""
    return np.asarray(sliding_window_view(values, horizon)[origins])


def repeat(period: int, horizon: int) -> Method:
    """The last `period` samples, over and over."""
    return lambda _, values, origins: values[
        origins[:, None] - period + np.arange(horizon) % period
    ]


def periods(channels: list[Floats32], longest: int) -> list[int]:
    """The lags of the autocorrelation's highest peaks."""
    votes = np.zeros(longest + 2)
    for values in channels:
        x = values[-max(2**17, 8 * longest) :].astype(float)
        x = x - np.polyval(np.polyfit(np.arange(len(x)), x, 1), np.arange(len(x)))
        echo = np.fft.irfft(np.abs(np.fft.rfft(x, 2 * len(x))) ** 2)[: len(votes)]
        votes[: len(echo)] += echo / (echo[0] or 1)
    # A peak counts for how far it rises from the lowest point before it.
    rise = votes - np.minimum.accumulate(votes)
    peaks = 1 + np.flatnonzero((votes[1:-1] > votes[:-2]) & (votes[1:-1] >= votes[2:]))
    ranked = [peaks[np.argsort(-key[peaks], kind="stable")[:3]].tolist() for key in (rise, votes)]
    return list(dict.fromkeys(ranked[0] + ranked[1])) or [min(2, longest)]


@dataclass(frozen=True)
class Inputs:
    """The last `lookback` samples less their mean, that mean, and two codes of the samples."""

    lookback: int
    encoder: Encoder

    @property
    def samples(self) -> int:
        return min(self.lookback, _MOST_INPUTS)

    def __call__(self, values: Floats32, origins: Places) -> tuple[Floats32, Floats32, Floats32]:
        """Inputs [n, size], and each window's mean and deviation [n, 1]."""
        window = ahead(values, origins - self.lookback, self.lookback)
        mean = window.mean(axis=1, keepdims=True)
        window -= mean
        deviation = np.sqrt(np.einsum("ij,ij->i", window, window) / self.lookback)[
            :, None
        ] + np.float32(1e-6)
        parts, size = [window], self.encoder.field_size
        if self.lookback > _MOST_INPUTS:
            parts = [_resampled(window[:, :-_FINEST], _MOST_INPUTS - _FINEST), window[:, -_FINEST:]]
        rest = self.encoder.encode(np.zeros(size))
        for length in (max(self.lookback // 6, 2), max(self.lookback // 2, 3)):
            code = self.encoder.encode(_resampled(window[:, -length:], size) / deviation)
            parts.append((code - rest) * (_GAIN * deviation))
        return np.hstack([*parts, deviation, mean, np.ones_like(mean)]), mean, deviation

    def columns(self, kind: str, size: int) -> Places:
        """`level` lets a forecast return to the channel's usual level, if it has one."""
        names = np.array(
            ["window"] * self.samples + ["codes"] * (size - self.samples - 2) + ["level"] * 2
        )
        return np.flatnonzero(np.isin(names, kind.split(" + ")))


KINDS = ("window", "window + level", "codes", "codes + window", "codes + window + level")


@dataclass(frozen=True)
class Readout:
    """A matrix for each channel, or one for all, from some inputs to the steps ahead."""

    inputs: Inputs
    kind: str
    shared: bool
    penalty: float
    matrices: list[Floats32]

    def __call__(self, channel: int, values: Floats32, origins: Places) -> Floats32:
        x, mean, _ = self.inputs(values, origins)
        return np.asarray(x @ self.matrices[0 if self.shared else channel] + mean)


@dataclass(frozen=True)
class Moments:
    """All that least squares needs of some examples, by channel."""

    xx: np.ndarray  # [channels, size, size]
    xy: np.ndarray  # [channels, size, horizon]
    yy: float

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        channels: list[Floats32],
        origins: list[Places],
        horizon: int,
        even: bool,
    ) -> "Moments":
        """With `even`, wild stretches count for less, so that they do not decide the fit."""
        xx, xy, yy = [], [], 0.0
        for values, places in zip(channels, origins, strict=True):
            sums, usual = None, None
            for part in np.array_split(
                places, 1 + len(places) * (inputs.lookback + horizon) // 2**22
            ):
                x, mean, deviation = inputs(values, part)
                usual = usual or float(deviation.mean())
                weight = np.sqrt(usual / (deviation + 0.1 * usual)) if even else np.float32(1)
                x, y = (
                    (x * weight).astype(float),
                    ((ahead(values, part, horizon) - mean) * weight).astype(float),
                )
                products = x.T @ x, x.T @ y
                sums = products if sums is None else (sums[0] + products[0], sums[1] + products[1])
                yy += float(np.vdot(y, y))
            assert sums is not None
            xx.append(sums[0])
            xy.append(sums[1])
        return cls(np.array(xx), np.array(xy), yy)

    def pooled(self) -> "Moments":
        return replace(self, xx=self.xx.sum(axis=0)[None], xy=self.xy.sum(axis=0)[None])

    def error(self, readout: Readout) -> float:
        """The summed squared error, with no forecast made."""
        own = self.pooled() if readout.shared else self
        weights = np.array(readout.matrices, float)
        return float(own.yy + np.vdot(weights, own.xx @ weights - 2 * own.xy))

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
            matrices[:, used] = np.linalg.solve(
                xx + penalty * scale[:, None, None] * np.eye(len(used)), xy
            )
            yield Readout(inputs, kind, shared, penalty, list(matrices))


def _resampled(rows: Floats32, size: int) -> Floats32:
    """Averages of `size` nearly equal blocks; a short row repeats its samples."""
    edges = np.arange(size + 1) * rows.shape[1] // size
    sums = np.add.reduceat(rows, edges[:-1], axis=1)
    return np.asarray(sums / np.maximum(np.diff(edges), 1).astype(np.float32))
