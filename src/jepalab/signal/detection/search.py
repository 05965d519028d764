"""Judging every channel of a series, and picking out the stretches that are least like normal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from jepalab.arrays import Floats32
from jepalab.errors import InputError
from jepalab.signal.detection import normal, stretches
from jepalab.signal.detection.detectors import Encode
from jepalab.signal.detection.stored import NormalModel
from jepalab.tables.series import Channel, Series, runs_of


@dataclass(frozen=True)
class Finding:
    score: float
    significant: bool
    channel: str
    kind: str  # "unusual", or "flat" for a stuck sensor
    start: int  # these three count samples
    stop: int
    peak: int


@dataclass(frozen=True)
class Detections:
    findings: list[Finding]  # worst first
    scores: Floats32  # each sample's worst
    blame: NDArray[np.uint8]  # the channel that has it
    threshold: float
    windows: list[int]  # the lengths that were looked at


def search(
    series: Series,
    encode: Encode,
    kept: NormalModel | None,
    known: int | None,
    top: int | None,
    readings: Sequence[str] = normal.READINGS,
    watch: Callable[[float, str], None] | None = None,
) -> Detections:
    """Normal is the model `kept`, the first `known` samples, or else the rest of the series."""

    def judge(channel: Channel) -> tuple[normal.Normal, normal.Verdicts]:
        if kept:
            return (learned := kept.normals[channel.name]), learned.judge(channel, encode)
        if known:
            return normal.fit_start(channel, encode, known, readings)
        return normal.fit(channel, encode, False, readings)

    worst, blame = np.full(len(series), np.nan, np.float32), np.zeros(len(series), np.uint8)
    flats, windows = [], set()
    with threadpool_limits(1, "blas"):  # its idle threads would spin on the kernels' cores
        for index, channel in enumerate(series.channels):
            if watch:
                watch(index / len(series.channels), f"channel {index + 1}")
            learned, verdicts = judge(channel)
            blame[(verdicts.scores > worst) | np.isnan(worst)] = index
            np.fmax(worst, verdicts.scores, out=worst)
            flats += [
                (max(a, known or 0), b, index)
                for a, b in runs_of(verdicts.flat).tolist()
                if b > (known or 0)
            ]
            windows |= {detector.window for detector in learned.detectors}

    # The more there is to look at, the higher chance alone reaches.
    first, names = known or 0, [one.name for one in series.channels]
    looks = (len(series) - first) * len(names) / min(learned.samples, 10_000)
    threshold = 1 + 0.04 * math.log2(max(looks, 1))
    hills = (
        np.array(stretches.above(worst[first:], threshold, top or 0), int).reshape(-1, 3) + first
    )
    found = [
        Finding(
            score := float(worst[at]), score >= threshold, names[blame[at]], "unusual", a, b, at
        )
        for a, b, at in hills.tolist()
    ]
    # A stuck sensor has no windows to score. It is certain but plain to see, so it comes last.
    found += [Finding(threshold, True, names[index], "flat", a, b, a) for a, b, index in flats]
    found.sort(key=lambda one: -one.score)
    if top and len(found) < top:
        raise InputError(
            f"`top={top}`: {series.name} has only {len(found)} rows that can be judged"
        )
    return Detections(found[:top], worst, blame, threshold, sorted(windows))
