"""What is normal for one channel, and a score for each sample of how far it is from that."""

from dataclasses import dataclass

import numpy as np

from jepalab.arrays import Floats, Floats32
from jepalab.cube.encoder import Encoder
from jepalab.errors import InputError
from jepalab.signal.detection import detectors
from jepalab.signal.detection.detectors import SHORT, STEPS, Detector, Encode, PreparedChannel
from jepalab.signal.detection.views import WINDOWS, Views
from jepalab.tables.series import Channel, Mask, runs_of
from jepalab.words import LONG_GAP

_LONGEST = max(WINDOWS["shape"])
_FEW_VALUES = 3
_LEAST_LINE = 2.5  # clean noise of many kinds stays under 2
_UNCHECKED_LINE = (3, 6)
SMOOTH = 5  # readings averaged, so a little over one window
_FLOOR = 0.002  # of a reading's spread: closer than this, two codes are the same

Reading = tuple[int, Floats32]  # a window length, and a value for each such window


def reservoir(seed: int) -> Encoder:
    return Encoder(dim=5, k=4, passes=8, leak=0.4, history=2, seed=seed)


@dataclass(frozen=True)
class Verdicts:
    scores: Floats32  # by sample; 1 is the line of significance, and NaN means not judged
    flat: Mask  # where the channel is stuck


@dataclass
class Normal:
    centre: float
    span: float
    longest_flat: int  # more equal values in a row than this is a stuck sensor
    detectors: list[Detector]
    calibration: Floats32  # [readings, 2]: the median and the spread on normal data
    line: float  # the combined reading that normal data is not expected to reach
    samples: int

    def prepare(self, channel: Channel, encode: Encode) -> tuple[PreparedChannel, Mask]:
        equal = runs_of(np.diff(channel.values) == 0) + np.array([0, 1])
        flat = _covered(equal, self.longest_flat + 1, len(channel.values))
        gaps = _covered(runs_of(channel.filled), LONG_GAP, len(flat))
        values = np.clip((channel.values - self.centre) / self.span, -1e5, 1e5)
        return PreparedChannel(Views(values), flat | gaps, encode), flat & ~channel.filled

    def of_shape(self, window: int) -> tuple[Detector, Floats32] | None:
        """The detector of that view at this length, if there is one, and its calibration."""
        row = 0
        for detector in self.detectors:
            if (detector.view, detector.window) == ("shape", window):
                return detector, self.calibration[row]
            row += 1 + bool(detector.predictor)
        return None

    def judge(self, channel: Channel, encode: Encode) -> Verdicts:
        prepared, flat = self.prepare(channel, encode)
        readings = [
            (detector.window, _smoothed(reading))
            for detector in self.detectors
            for reading in detector.read(prepared)
        ]
        return self._verdicts(self._combined(readings, len(flat)), prepared, flat)

    def _verdicts(self, combined: Floats32, prepared: PreparedChannel, flat: Mask) -> Verdicts:
        combined /= self.line
        combined[prepared.dead] = np.nan
        return Verdicts(combined, flat)

    def _combined(self, readings: list[Reading], size: int) -> Floats32:
        """How many spreads the readings are above their medians, as a mean of fourth powers."""
        by_window: dict[int, Floats32] = {}
        for (window, reading), (median, spread) in zip(readings, self.calibration, strict=True):
            excess = np.fmax((reading - median) / spread, 0)
            by_window[window] = by_window.get(window, np.float32(0)) + (excess**2) ** 2
        at: Floats = np.zeros(1)
        total = np.zeros(1)
        for window in sorted(by_window, reverse=True):  # coarse to fine, so each is resampled once
            if len(by_window[window]):
                centres = np.arange(len(by_window[window])) * (window // STEPS) + (window - 1) / 2
                at, total = centres, np.interp(centres, at, total) + by_window[window]
        mean = np.sqrt(np.sqrt(total / len(readings)))
        return np.interp(np.arange(size), at, mean).astype(np.float32)


def fit(channel: Channel, encode: Encode, trusted: bool) -> tuple[Normal, Verdicts]:
    """Learn from a channel and judge it. Unless it is `trusted`, it may hold anomalies.

    Each window is measured against the others, so it shows what unseen normal data would score.
    """
    size = len(channel.values)
    some = channel.values[:: 1 + size // 10**6].astype(float)
    low, centre, high = np.quantile(some, [0.05, 0.5, 0.95])
    span, unset = float(high - low) or channel.moments()[1], np.zeros((0, 2), np.float32)
    normal = Normal(float(centre), span, _longest_flat(channel), [], unset, 1, size)
    prepared, flat = normal.prepare(channel, encode)
    # An anomaly spoils every window that touches it, so unchecked data must hold many windows.
    longest = max(size // (5 if trusted else 16), 8)
    readings: list[Reading] = []
    for view, windows in WINDOWS.items():
        for window in (w for w in windows if w <= longest):
            if found := detectors.fit(prepared, view, window, trusted):
                normal.detectors.append(found[0])
                readings.append((window, _smoothed(found[1])))
    if not readings:
        raise InputError(f"{channel.name} has too few measured rows in a row to learn from")

    suspect = np.zeros(size, bool)
    # Round two leaves out what round one finds. Short data has too little left for that.
    for rough in (False,) if trusted else (True,) if size < SHORT else (True, False):
        calibration = [_calibrate(*one, suspect, rough) for one in readings]
        normal.calibration = np.array(calibration, np.float32)
        combined = normal._combined(readings, size)
        normal.line = _line(np.where(prepared.dead, np.nan, combined), trusted)
        suspect = combined > 0.6 * normal.line
    if not trusted and len(np.unique(some[~channel.filled[:: 1 + size // 10**6]])) <= _FEW_VALUES:
        combined[:] = 0  # most windows of a flag match exactly, so that any other would be a fault
    return normal, normal._verdicts(combined, prepared, flat)


def fit_start(channel: Channel, encode: Encode, known: int) -> tuple[Normal, Verdicts]:
    """Learn from the first `known` samples alone, and judge them all."""
    normal, early = fit(channel[:known], encode, True)
    # Far enough back for the longest window and its neighbours, and in step with every window.
    start = max(known // _LONGEST - 3, 0) * _LONGEST
    late = normal.judge(channel[start:], encode)
    pairs = zip(vars(early).values(), vars(late).values(), strict=True)
    return normal, Verdicts(*(np.append(a, b[known - start :]) for a, b in pairs))


def _calibrate(window: int, reading: Floats32, suspect: Mask, rough: bool) -> tuple[float, float]:
    """The median and the way up to the 99th percentile, which `rough` guesses from the 90th."""
    known = ~np.isnan(reading)
    clean = known & ~suspect.take(
        np.arange(len(reading)) * (window // STEPS) + window // 2, mode="clip"
    )
    values = reading[clean if clean.sum() > max(8, known.sum() / 2) else known]
    if len(values) < 4:
        return 0, np.inf
    low, median, high, top = np.quantile(values[:: 1 + len(values) // 10**6], [0.2, 0.5, 0.9, 0.99])
    if rough and len(suspect) < SHORT:  # here one fault can spoil a third of the windows
        high = min(high, median + 2 * (median - low))
    # In a signal with no noise, the distances tell only how closely the bank happens to sample it.
    least = max(0.1 * median, min(median, 5 * _FLOOR), _FLOOR)
    spread = max(2.5 * (high - median) if rough else top - median, least)
    return median, spread * (1 + 4 * STEPS / len(values))  # few windows understate it


def _line(combined: Floats32, trusted: bool) -> float:
    """Extend the tail of the worst readings of stretches of normal data."""
    block = min(256, max(len(combined) // 32, 4))
    worst = np.fmax.reduce(combined[: len(combined) // block * block].reshape(-1, block), axis=1)
    worst = np.append(np.maximum(worst[~np.isnan(worst)], 0.3), 0.3)
    median, upper = np.quantile(worst, [0.5, 0.9])
    line = max(_LEAST_LINE, median * (upper / median) ** 2)
    if not trusted:  # here a long tail may be the anomalies themselves
        return float(np.clip(line * (len(combined) >= SHORT), *_UNCHECKED_LINE))
    # A short sample of normal has not shown all that normal does.
    return float(max(line, 1.3 * worst.max()) * (1 + 150 / len(combined)))


def _smoothed(reading: Floats32) -> Floats32:
    if not len(reading):
        return reading
    known, squares = ~np.isnan(reading), np.nan_to_num(reading) ** 2
    total, count = (
        np.convolve(x, np.ones(SMOOTH, np.float32))[SMOOTH // 2 :][: len(x)]
        for x in (squares, known)
    )
    return np.where(known, np.sqrt(total / np.maximum(count, 1)), np.nan).astype(np.float32)


def _longest_flat(channel: Channel) -> int:
    """Well beyond the channel's habit: a valve or a counter stays put much of the time."""
    equal = (np.diff(channel.values) == 0) & ~channel.filled[1:]
    sizes = np.sort(np.diff(runs_of(equal)).ravel())[::-1]
    half = np.searchsorted(sizes.cumsum(), len(channel.values) / 2)
    habit = max(sizes[place] if place < len(sizes) else 0 for place in (9, half))
    return int(max(64, 8 * habit))


def _covered(runs: np.ndarray, least: int, size: int) -> Mask:
    """The samples in the runs of at least this length."""
    edges = np.zeros(size + 1, np.int8)
    starts, stops = runs[runs[:, 1] - runs[:, 0] >= least].T
    edges[starts] += 1
    edges[stops] -= 1
    return edges.cumsum(dtype=np.int8)[:-1] > 0
