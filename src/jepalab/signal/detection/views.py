"""The ways in which a window of a channel becomes a field for the reservoir."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats, Floats32
from jepalab.signal.kernels import Places, block_means

FIELD, SHAPE_SIZE = 32, 0.4  # values, and their deviation in an ordinary window
_OCTAVES = (16, 32, 64, 128, 256, 512, 1024)
WINDOWS = {"shape": (8, *_OCTAVES), "contour": _OCTAVES, "texture": _OCTAVES}
_LAGS = (1, 2, 4, 8)
REACH = sum(_LAGS)  # texture looks this far past its window


class Views:
    """Of one channel, in units where its normal values lie around 0 and span about 1."""

    def __init__(self, values: Floats) -> None:
        self._values = values.astype(np.float32)

    @cached_property
    def _sums(self) -> NDArray[np.float64]:
        return _running(self._values)

    @cached_property
    def _bands(self) -> list[NDArray[np.float64]]:
        """Running sums of the size of what each round of smoothing takes away."""
        bands = []
        smooth: Floats = self._values
        for lag in _LAGS:
            padded = np.pad(smooth, lag, mode="reflect", reflect_type="odd")
            detail = (2 * smooth - padded[: -2 * lag] - padded[2 * lag :]) / 4
            smooth = smooth - detail
            bands.append(_running(np.abs(detail)))
        return bands

    def levels(self, starts: Places, window: int) -> Floats32:
        return block_means(self._sums, starts, window, 1)[:, 0]

    def units(self, view: str, starts: Places, window: int) -> Floats32:
        """What is ordinary for these windows, as `fields` needs it."""
        if view == "texture":
            sizes = np.array([block_means(band, starts, window, 1)[:, 0] for band in self._bands])
        else:
            sizes = self._centred(starts, window).std(axis=1)[None]
        # Trimmed, so that one wild value does not set the scale.
        usual = np.minimum(sizes, np.quantile(sizes, 0.98, axis=1, keepdims=True)).mean(axis=1)
        return np.asarray(
            np.maximum(usual, 0.1 * sizes.mean(axis=1).clip(1e-4, 0.1) ** 1.5), np.float32
        )

    def fields(self, view: str, starts: Places, window: int, units: Floats32) -> Floats32:
        """[n, FIELD], with a deviation of about 0.5 where the data is ordinary.

        `shape` is the window less its mean; `contour` the same, whatever its size; `texture` how
        rough each quarter of it is, in four octaves; `level` its mean. Only models from 0.1.0 use
        that last one.
        """
        if view == "level":
            return np.repeat(self.levels(starts, window)[:, None] * (0.1 / units), FIELD, axis=1)
        if view == "texture":
            bands = zip(self._bands, units, strict=True)
            sizes = np.hstack([block_means(band, starts, window, 4) / unit for band, unit in bands])
            return np.repeat(0.5 * np.log(np.abs(sizes) + 0.1), FIELD // 16, axis=1)
        fields = self._centred(starts, window)
        if view == "shape":
            return np.asarray(fields * (SHAPE_SIZE / units))
        size = np.sqrt(np.einsum("ij,ij->i", fields, fields) / FIELD)
        return np.asarray(fields * (0.65 / (size + 0.3 * units))[:, None])

    def _centred(self, starts: Places, window: int) -> Floats32:
        return block_means(self._sums, starts, window, FIELD) - self.levels(starts, window)[:, None]


def _running(values: Floats) -> NDArray[np.float64]:
    sums = np.zeros(len(values) + 1)
    np.cumsum(values, dtype=float, out=sums[1:])
    return sums
