"""Findings against the user's labels, beside a plain baseline."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from jepalab.tables.series import Channel, Mask, Series, runs_of

_BASELINE_SHARE = 0.02  # of normal rows, that the baseline flags
_NEAR = 128  # samples; a flag farther than this from every label is not about any
_CHUNK, _SAMPLE = 2**14, 2**17


def tally(
    series: Series, listed: Sequence[tuple[int, int]], normal: Sequence[Channel], first: int
) -> dict[str, Any] | None:
    """Of the samples from `first` on. `listed` has starts and stops."""
    if series.labels is None:
        return None
    flagged = np.zeros(len(series), bool)
    for start, stop in listed:
        flagged[start:stop] = True
    labels, line = series.labels, series.timeline
    counted = np.arange(len(series)) >= first
    counted &= True if line.rows is None else line.rows >= 0
    plain = _distant(series.channels, normal)
    return _scores(flagged, listed, labels, counted) | {
        "baseline": _scores(plain, (first + runs_of(plain[first:])).tolist(), labels, counted)
    }


def _scores(flagged: Mask, listed: Any, labels: Mask, counted: Mask) -> dict[str, Any]:
    """A hit is a labelled stretch with a flag. A false alarm lies mostly far from all labels."""
    first, near = int(counted.argmax()), np.zeros(len(labels), bool)
    events = [(max(start, first), stop) for start, stop in runs_of(labels).tolist() if stop > first]
    for start, stop in events:
        near[max(start - _NEAR, 0) : stop + _NEAR] = True
    delays = [int(flagged[a:b].argmax()) for a, b in events if flagged[a:b].any()]
    flags, truth = flagged[counted], labels[counted]
    right = int((flags & truth).sum())

    def share(part: int, whole: Any) -> float | None:
        return part / int(whole) if whole else None

    return {
        "labelled": len(events),
        "hits": len(delays),
        "misses": len(events) - len(delays),
        "false_alarms": sum(not (labels[a:b].any() and near[a:b].mean() >= 0.5) for a, b in listed),
        "precision": share(right, flags.sum()),
        "recall": share(right, truth.sum()),
        "f1": share(2 * right, flags.sum() + truth.sum()),
        "healthy_rows_flagged": share(int(flags.sum()) - right, (~truth).sum()),
        "delay": float(median(delays)) if delays else None,
    }


def _distant(channels: Sequence[Channel], normal: Sequence[Channel]) -> Mask:
    """Hotelling's T²: the rows whose Mahalanobis distance few normal ones reach."""
    by_name = {one.name: one for one in normal}
    normal = [by_name[one.name] for one in channels]
    mean, deviation = np.array([one.moments() for one in normal]).T

    def rows(some: Sequence[Channel], part: slice) -> Any:
        return (np.column_stack([one.values[part] for one in some]) - mean) / deviation

    known = rows(normal, slice(None, None, len(normal[0].values) // _SAMPLE + 1))
    precision = np.linalg.inv(known.T @ known / len(known) + 0.01 * np.eye(len(normal)))

    def distances(x: Any) -> Any:
        return ((x @ precision) * x).sum(axis=1)

    line, count = np.quantile(distances(known), 1 - _BASELINE_SHARE), len(channels[0].values)
    parts = (slice(first, first + _CHUNK) for first in range(0, count, _CHUNK))
    return np.concatenate([distances(rows(channels, part)) > line for part in parts])
