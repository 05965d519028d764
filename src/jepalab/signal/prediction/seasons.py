"""The cycle of a series: how long it is, and its shape."""

import math
from collections.abc import Sequence

import numpy as np

from jepalab.arrays import Floats

LONGEST = 8192  # samples in a cycle, and in a readout's window
_RECENT = 2**17  # samples that a cycle is looked for in
_STEEPEST = 4  # times the ninth decile of the changes; a spike or a step counts for no more
# What a cycle must gain over none. One that was searched for is the best of many.
_EXPECTED, _SEARCHED = 3, 12


def peaks(channels: Sequence[Floats], longest: int) -> list[int]:
    """The lags of the autocorrelation's highest peaks."""
    votes = np.zeros(longest + 2)
    for values in channels:
        x = values[-max(_RECENT, 8 * longest) :]
        at = np.arange(len(x)) - (len(x) - 1) / 2
        x = x - x.mean() - at * (at @ x) / (at @ at)
        echo = np.fft.irfft(np.abs(np.fft.rfft(x, 2 * len(x))) ** 2)[: len(votes)]
        votes[: len(echo)] += echo / (echo[0] or 1)
    # A peak counts for how far it rises from the lowest point before it.
    rise = votes - np.minimum.accumulate(votes)
    tops = 1 + np.flatnonzero((votes[1:-1] > votes[:-2]) & (votes[1:-1] >= votes[2:]))
    ranked = [tops[np.argsort(-key[tops], kind="stable")[:3]].tolist() for key in (rise, votes)]
    return list(dict.fromkeys(ranked[0] + ranked[1])) or [min(2, longest)]


def period(values: Floats, expected: Sequence[int], longest: int) -> int:
    """The length of the cycle that explains most, by Akaike's criterion; 1 if there is none.

    An `expected` one must be seen twice, and any other three times and in `longest` samples.
    """
    changes = np.diff(values[-_RECENT:])
    sizes = np.sort(np.abs(changes[changes != 0]))
    if len(sizes) < 4:
        return 1
    limit = _STEEPEST * sizes[-1 - max(2, len(sizes) // 10)]
    tame = np.append(0, (changes / limit).clip(-1, 1).cumsum())
    most = min(len(tame) // 3, longest)
    found = {*peaks([tame], most), *peaks([np.diff(tame)], most)} if most > 1 else set()
    found |= {length // n for length in found for n in (2, 3) if length % n == 0}
    gains = {1: 0.0}
    for length in sorted(found | {x for x in expected if 2 * max(x, 6) <= len(tame)}):
        if length == 1:
            continue
        _, explained, rest = _fit(tame, length)
        left = float(rest @ rest) + 1e-6 * explained + 1e-300
        gain = len(tame) * math.log1p(explained / left) - 2 * (length - 1)
        # What is left of a random walk changes slowly, and so holds few independent samples.
        independent = min((np.square(np.diff(rest)).sum() + 1e-6 * explained) / left / 2, 1)
        if length in expected or gain * independent > _SEARCHED:
            gains[length] = gain - (_EXPECTED if length in expected else _SEARCHED)
    return max(gains, key=gains.__getitem__)


def shape(values: Floats, length: int) -> Floats:
    """What each sample of the cycle adds to the trend, shrunk by as much as noise would explain."""
    if length == 1 or len(values) < 2 * length:
        return np.zeros(length)
    means, explained, rest = _fit(values, length)
    by_chance = float(rest @ rest) * (length - 1) / (len(values) - length)
    return means * max(1 - by_chance / explained, 0) if explained else means


def _fit(values: Floats, length: int) -> tuple[Floats, float, Floats]:
    """The cycle's mean shape about a moving average, the squares it explains, and the rest."""
    sums = np.append(0, (values - values[0]).cumsum())
    trend = (sums[length:] - sums[:-length]) / length
    if length % 2 == 0:
        trend = (trend[1:] + trend[:-1]) / 2
    edge = np.arange(1, length // 2 + 1) * (trend[-1] - trend[0]) / (len(trend) - 1)
    rest = values - values[0] - np.concatenate([trend[0] - edge[::-1], trend, trend[-1] + edge])
    rest -= rest.mean()
    phases = np.arange(len(rest)) % length
    counts = np.bincount(phases)
    means = np.bincount(phases, rest) / counts
    rest -= means[phases]
    return means - means.mean(), float(counts @ means**2), rest
