"""The sequential test that decides whether a candidate is better. Higher scores are better.

Only pairs of runs, on one fresh seed and close in time, can get a candidate kept. What is known
of the incumbent from earlier trials can only get it dropped sooner, or steady the noise estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from scipy.special import stdtrit

MOST_PAIRS, FEWEST_PAIRS = 12, 3
KNOWN = 3  # earlier runs after which the incumbent's level counts as known
_LEVELS = (0.003, 0.006)  # one-sided, at each look, before and after that
_TRUST = 8  # degrees of freedom that earlier runs can be worth
# The least gain, in deviations of one run, that is worth another run after 1, 2, ... of them.
_FUTILITY = (0.0, 0.3, 0.55, 0.7, 0.8, 0.9, 1.0, 1.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True)
class Evidence:
    candidate: Sequence[float]
    incumbent: Sequence[float]  # on the same seeds; it may lack the last
    earlier: Sequence[float] = ()  # the incumbent's scores in other trials, never those it won by

    def decision(self) -> str | None:
        """`keep`, `discard`, or None for another run: the incumbent's, if that is one behind."""
        n = len(self.candidate)
        if n > len(self.incumbent):
            return "discard" if self._is_futile() else None
        level = _LEVELS[len(self.earlier) >= KNOWN]
        if n >= FEWEST_PAIRS and self.interval(1 - 2 * level)[0] > 0:
            return "keep"
        if n >= MOST_PAIRS or self._is_futile():
            return "discard"
        # One unlucky run of the incumbent must not end a candidate that is well above its level.
        excused = n == 1 and len(self.earlier) >= KNOWN
        return (
            None if excused or self.effect() > _FUTILITY[n - 1] * self._noise() / 2 else "discard"
        )

    def effect(self) -> float:
        if self.incumbent:
            return fmean(self._gains())
        return fmean(self.candidate) - fmean(self.earlier)

    def interval(self, coverage: float = 0.95) -> list[float]:
        """Student's, around `effect`; empty if nothing is known of the noise."""
        gains, trust = self._gains(), min(max(len(self.earlier) - 1, 0), _TRUST)
        prior = variance(self.earlier) if trust else 0
        if not gains:
            freedom, square = trust, prior * (1 + 1 / len(self.earlier))
        else:
            freedom, own = trust + len(gains) - 1, variance(gains) if len(gains) > 1 else 0
            pooled = (2 * prior * trust + own * (len(gains) - 1)) / max(freedom, 1)
            # A candidate, or the machine tonight, may be noisier than the incumbent was.
            square = max(pooled, own) / len(gains)
        if not freedom:
            return []
        half = float(stdtrit(freedom, (1 + coverage) / 2)) * square**0.5
        return [self.effect() - half, self.effect() + half]

    def _gains(self) -> list[float]:
        return [ours - theirs for ours, theirs in zip(self.candidate, self.incumbent, strict=False)]

    def _noise(self) -> float:
        scores = [*self.earlier, *self.incumbent]
        return stdev(scores) if len(scores) > 2 else 0

    def _is_futile(self) -> bool:
        if len(self.earlier) < KNOWN:
            return False
        least = _FUTILITY[min(len(self.candidate), len(_FUTILITY)) - 1] * self._noise()
        return fmean(self.candidate) - fmean([*self.earlier, *self.incumbent]) <= least
