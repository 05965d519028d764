"""Shapes in a stream: a model's detectors, on the windows that end at the latest rows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jepalab.arrays import Floats, Floats32
from jepalab.signal.detection.detectors import STEPS
from jepalab.signal.detection.normal import SMOOTH
from jepalab.signal.detection.stored import NormalModel
from jepalab.signal.detection.views import FIELD, SHAPE_SIZE

_WINDOWS = (64, 128)  # shorter ones cost most of the time, and longer ones come late


class TrailingShapes:
    def __init__(self, model: NormalModel) -> None:
        self._encode, normals = model.encoder.encode, list(model.normals.values())
        self._lines = np.array([one.line for one in normals])
        self._to_own_units = model.checks.scale / [one.span for one in normals]
        self._detectors = {window: [one.of_shape(window) for one in normals] for window in _WINDOWS}
        # The latest squared distances of each window length and channel.
        self._latest = {window: np.full((SMOOTH, len(normals)), np.nan) for window in _WINDOWS}
        self._past = np.full((_WINDOWS[-1], len(normals)), np.nan, np.float32)
        self._count, self._score = 0, np.zeros((1, len(normals)))

    def scores(self, new: Floats32) -> Floats:
        """[n, channels], for rows in the checks' units that go on from the last call."""
        rows, count, total = np.concatenate([self._past, new]), len(new), np.zeros(new.shape)
        self._past = rows[count:].copy()
        if self._count % (hop := _WINDOWS[0] // STEPS) + count < hop:
            self._count += count  # no window ends here
            return total + self._score
        for window in _WINDOWS:
            hop = window // STEPS
            ends = np.arange((-self._count - 1) % hop, count, hop)
            squares = self._latest[window]
            if len(ends):
                windows = sliding_window_view(rows, window, axis=0)[
                    len(self._past) + ends - window + 1
                ]
                squares = np.vstack([squares, self._distances(windows, window) ** 2])
                self._latest[window] = squares[-SMOOTH:]
            powers = self._excess(squares, window) ** 4
            total += powers[ends.searchsorted(np.arange(count), "right")]
        self._count += count
        # A mean of fourth powers, as in a file, where other views would add theirs.
        found = np.sqrt(np.sqrt(total / (2 * len(_WINDOWS)))) / self._lines
        self._score = found[-1:]
        return np.asarray(found)

    def _distances(self, windows: Floats32, window: int) -> Floats:
        """[n, channels, window] -> [n, channels], NaN where a window has a gap."""
        fields = windows.reshape(*windows.shape[:2], FIELD, -1).mean(axis=3, dtype=float)
        fields -= fields.mean(axis=2, keepdims=True)
        is_whole, detectors = ~np.isnan(fields[..., 0]), self._detectors[window]
        units = np.array([found[0].units[0] if found else 1 for found in detectors])
        codes = self._encode(
            np.nan_to_num(fields) * (SHAPE_SIZE * self._to_own_units / units)[:, None]
        )
        distances = np.full(is_whole.shape, np.nan)
        for index, found in enumerate(detectors):
            if found:
                distances[:, index] = found[0].distances(np.ascontiguousarray(codes[:, index]))
        return np.where(is_whole, distances, np.nan)

    def _excess(self, squares: Floats, window: int) -> Floats:
        """In spreads above the median, of each run of `SMOOTH` readings that has no gap."""
        median, spread = np.array([x[1] if x else (0, 1) for x in self._detectors[window]]).T
        count = len(squares) - SMOOTH + 1
        smooth = np.sqrt(sum(squares[at : at + count] for at in range(SMOOTH)) / SMOOTH)
        return np.asarray(np.fmax((smooth - median) / spread, 0))
