"""Judging every channel of a series, and picking out the stretches that are least like normal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from jepalab.arrays import Floats32
from jepalab.errors import InputError
from jepalab.signal.detection import limits, normal, stretches
from jepalab.signal.detection.breaches import BLOCK, PLAIN, Breaches, culprit, examine
from jepalab.signal.detection.checks import standardised
from jepalab.signal.detection.detectors import Encode
from jepalab.signal.detection.expected import KINDS
from jepalab.signal.detection.stored import NormalModel
from jepalab.tables.series import Channel, Mask, Series, runs_of

_NEAR_MISSES = 3
_LEAD = 64  # samples; a change of shape that peaks sooner than this before a breach began first


@dataclass(frozen=True)
class Finding:
    score: float
    significant: bool
    channel: str
    check: str  # one of `KINDS`, "shape" or "stuck"
    start: int  # these three count samples
    stop: int
    peak: int
    channel_scores: dict[str, float]

    @property
    def kind(self) -> str:
        return "flat" if self.check == "stuck" else "unusual"


@dataclass(frozen=True)
class Detections:
    findings: list[Finding]  # worst first
    near_misses: list[Finding]  # if there is no finding
    scores: Floats32  # each sample's worst
    blame: NDArray[np.uint8]  # the channel that has it
    threshold: float
    windows: list[int]  # the lengths that were looked at


@dataclass(frozen=True)
class Shapes:
    """What the windows of all channels show."""

    scores: Floats32  # [n]
    by_channel: Floats32  # [channels, blocks]
    flats: list[Mask]
    windows: list[int]
    samples: int  # that normal was learned from


def search(
    series: Series,
    encode: Encode,
    kept: NormalModel | None,
    known: int | None,
    top: int | None,
    sensitivity: float = 1,
    watch: Callable[[float, str], None] | None = None,
) -> Detections:
    """Normal is the model `kept`, the first `known` samples, or else the rest of the series."""
    with threadpool_limits(1, "blas"):  # its idle threads would spin on the kernels' cores
        shapes = _shapes(series, encode, kept, known, sensitivity, watch)
        unknown = [one.filled | x for one, x in zip(series.channels, shapes.flats, strict=True)]
        # The more there is to look at, the higher chance alone reaches.
        first, names = known or 0, [one.name for one in series.channels]
        looks = (len(series) - first) * len(names) / min(shapes.samples, 10_000)
        threshold = 1 + 0.04 * math.log2(max(looks, 1))
        breaches = _breaches(series, unknown, kept, known, sensitivity, threshold)
    scores = np.fmax(shapes.scores, _ranked(breaches.scores))
    scores[np.isnan(shapes.scores) & (breaches.scores <= 1)] = np.nan
    if kept and not kept.fitted:  # what a model from 0.1.0 found keeps the score that it had
        np.copyto(scores, shapes.scores, where=shapes.scores >= threshold)
    by_channel = breaches.by_channel.copy()
    np.fmax(by_channel[0], shapes.by_channel, out=by_channel[0])

    def finding(start: int, stop: int, is_breach: bool) -> Finding:
        peak = start + int(np.nanargmax(scores[start:stop]))
        blocks = slice(start // BLOCK, (stop - 1) // BLOCK + 1)
        each, kinds = by_channel[:, :, blocks].max(axis=2), breaches.by_kind[:, blocks]
        score = max(float(scores[peak]), threshold * is_breach)
        lengths = (kinds > 1).sum(axis=1)  # the plainest check that is broken for long names it
        check = KINDS[(4 * lengths >= lengths.max() if is_breach else kinds.max(axis=1)).argmax()]
        check = check if is_breach or scores[peak] > shapes.scores[peak] else "shape"
        # A long window sees far, so what it shows of another channel may be another fault.
        blamed = culprit(breaches.by_channel[:, :, blocks].max(axis=2) if is_breach else each)
        named = dict(zip(names, each.max(axis=0).tolist(), strict=True))
        return Finding(score, score >= threshold, names[blamed], check, start, stop, peak, named)

    hills = stretches.above(shapes.scores[first:], threshold, 0)
    spans = _merged(
        breaches, breaches.stretches(first), [[first + x for x in one] for one in hills]
    )
    found = [finding(*span) for span in spans]
    # A stuck sensor has no windows to score. It is certain but plain to see, so it comes last.
    stuck = [
        Finding(threshold, True, name, "stuck", max(a, first), b, max(a, first), {name: 1.0})
        for name, flat in zip(names, shapes.flats, strict=True)
        for a, b in runs_of(flat).tolist()
        if b > first
    ]
    found = sorted(found + stuck, key=lambda x: (-x.score, -max(x.channel_scores.values())))
    wanted = top - len(found) if top else _NEAR_MISSES * (not found)
    others = [
        replace(finding(first + start, first + stop, False), significant=False)
        for start, stop, _ in _lesser(scores[first:], spans, first, wanted)
    ]
    if top and len(found + others) < top:
        raise InputError(
            f"`top={top}`: {series.name} has only {len(found + others)} rows that can be judged"
        )
    blame = by_channel.max(axis=0).argmax(axis=0).astype(np.uint8).repeat(BLOCK)[: len(series)]
    for one in stuck:  # so that the rows' scores show it too
        rows = slice(one.start, one.stop)
        blame[rows][~(scores[rows] > threshold)] = names.index(one.channel)
        scores[rows] = np.fmax(scores[rows], np.nextafter(np.float32(threshold), np.inf))
    listed = (found + others)[:top] if top else found
    return Detections(listed, [] if top else others, scores, blame, threshold, shapes.windows)


def _shapes(
    series: Series,
    encode: Encode,
    kept: NormalModel | None,
    known: int | None,
    factor: float,
    watch: Callable[[float, str], None] | None,
) -> Shapes:
    def judge(channel: Channel) -> tuple[normal.Normal, normal.Verdicts]:
        if kept:
            return (learned := kept.normals[channel.name]), learned.judge(channel, encode)
        return (
            normal.fit_start(channel, encode, known)
            if known
            else normal.fit(channel, encode, False)
        )

    worst, each, flats, windows = np.full(len(series), np.nan, np.float32), [], [], set()
    for index, channel in enumerate(series.channels):
        if watch:
            watch(index / len(series.channels), f"channel {index + 1}")
        learned, verdicts = judge(channel)
        np.fmax(worst, scores := np.float32(factor) * verdicts.scores, out=worst)
        each.append(np.fmax.reduceat(scores, np.arange(0, len(series), BLOCK)))
        flats.append(verdicts.flat)
        windows |= {detector.window for detector in learned.detectors}
    return Shapes(worst, np.array(each), flats, sorted(windows), learned.samples)


def _breaches(
    series: Series,
    unknown: list[Mask],
    kept: NormalModel | None,
    known: int | None,
    factor: float,
    line: float,
) -> Breaches:
    seconds = series.timeline.epoch_seconds()
    if not kept:
        columns = [(one.values, x) for one, x in zip(series.channels, unknown, strict=True)]
        data = limits.standard(columns, known)
        checks = limits.fit(data, seconds, known, bool(known))
        return examine(checks, data.rows, seconds, factor, line)
    checks, places = kept.checks, [list(kept.normals).index(one.name) for one in series.channels]
    rows = np.full((len(series), len(kept.normals)), np.nan, np.float32)
    for at, channel, mask in zip(places, series.channels, unknown, strict=True):
        values = standardised(channel.values, checks.centre[at], checks.scale[at])
        rows[:, at] = np.where(mask, np.nan, values)
    found = examine(checks, rows, seconds, factor, line)
    return replace(found, by_channel=found.by_channel[:, places])


def _ranked(scores: Floats32) -> Floats32:
    """The checks' scores, flattened on both sides of 1: windows rank subtle faults better."""
    return np.where(scores < 1, scores.clip(0, 1) ** 12, 1 + 0.1 * np.log(np.maximum(scores, 1)))


def _merged(
    breaches: Breaches, broken: list[tuple[int, int]], hills: Sequence[Sequence[int]]
) -> list[tuple[int, int, bool]]:
    """Stretches in order, with whether each breaks a limit. Such a one has the sharper ends."""
    spans, ends = [[start, stop] for start, stop in broken], np.array(broken, int).reshape(-1, 2)
    found = []
    for start, stop, peak in hills:
        first, last = ends[:, 1].searchsorted(start, "right"), ends[:, 0].searchsorted(stop) - 1
        if first > last:
            found.append((start, stop, False))
            continue
        low, high = ends[first, 0], ends[last, 1]
        is_plain = breaches.scores[low:high].max() >= PLAIN
        if is_plain and first < last:
            continue  # a long window that holds several faults does not make them one
        is_solid = (breaches.broken[low:high] & 1).sum() > max((high - low) / 2, 2)
        is_slight = not (is_plain or is_solid) and 2 * (high - low) < stop - start
        is_sharp = breaches.is_of_values(low, high) and not is_slight
        low = min(start, low) if is_slight or peak < low - _LEAD else low
        high = high if is_sharp and peak <= high + _LEAD else stop
        spans.append([int(low), int(max(high, ends[last, 1]))])
    joined: list[list[int]] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], stop)
        else:
            joined.append([start, stop])
    return sorted(found + [(start, stop, True) for start, stop in joined])


def _lesser(
    scores: Floats32, taken: Sequence[tuple[int, int, bool]], first: int, count: int
) -> list[tuple[int, int, int]]:
    """The highest hills outside the stretches that are taken."""
    if count <= 0:
        return []
    scores = scores.copy()
    for start, stop, _ in taken:
        # The slopes of a finding are no hills of their own.
        is_slope = np.diff(scores[stop - first - 1 :]) < 0
        after = int(np.argmin(np.append(is_slope, False)))
        before = int(np.argmin(np.append(np.diff(scores[: start - first + 1][::-1]) < 0, False)))
        scores[start - first - before : stop - first + after] = np.nan
    return stretches.above(scores, np.inf, count)[:count]
