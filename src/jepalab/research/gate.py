"""The sequential test that decides whether a candidate is better. Higher scores are better.

Runs are what a night is made of, so the gate makes few. It learns the noise from all repeated runs
of any version, and compares a candidate with all that is known of the incumbent. How sure it must
be, and which gains are worth another run, depend on how fast the search has been gaining.
The constants were fitted in the simulation of benchmarks/research_gate.py.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from scipy.special import fdtr, ndtr, stdtrit

MOST_RUNS = 12  # of a candidate
_FEWEST = 3  # runs from which the noise is first learned; under `strict`, of each side of a keep
_RECENT = 40  # degrees of freedom, or runs of the incumbent; older ones may be out of date
_CHANGED = 0.002  # the chance below which the noise is taken to have changed
_STRICT, _SHIFT = 2.8, 5  # standard errors
_TIE = 0.8  # of a run of the incumbent: the most that a discarded run of equal score counts for

type Step = Literal["keep", "discard", "candidate", "incumbent"]
type Spread = tuple[float, int]  # the sum of squares about a version's mean, and its freedom


@dataclass(frozen=True)
class Estimate:
    effect: float
    error: float  # its standard error
    noise: float  # the deviation of one run
    freedom: int  # of that
    weight: float = 0  # how many runs the incumbent's level rests on

    def interval(self) -> list[float] | None:
        """Student's, for 95 %."""
        if not self.freedom:
            return None
        half = float(stdtrit(self.freedom, 0.975)) * self.error
        return [self.effect - half, self.effect + half]

    def exceeds(self, errors: float) -> bool:
        """Whether the gain is as sure as one of so many standard errors, were the noise known."""
        return bool(self.effect > stdtrit(self.freedom, ndtr(errors)) * self.error)


def paired(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """From two or more pairs of runs, and nothing else."""
    gains = [a - b for a, b in zip(ours, theirs, strict=True)]
    squares, freedom = _spread(gains)
    deviation = math.sqrt(squares / freedom)
    return Estimate(_mean(gains), deviation / len(gains) ** 0.5, deviation / 2**0.5, freedom)


@dataclass
class Gate:
    """What earlier trials have taught. `ours` and `theirs` are the runs of the present one."""

    strict: bool = False
    level: list[float] = field(default_factory=list)  # the incumbent's runs
    ties: list[tuple[float, float]] = field(default_factory=list)  # with their weights
    spreads: list[Spread] = field(default_factory=list)  # of other versions, oldest first
    progress: float = 0  # the sum of the kept effects
    trials: int = 0

    def step(self, ours: Sequence[float], theirs: Sequence[float]) -> Step:
        """The verdict, or the side to run next."""
        self._notice_shift(theirs)
        count, known = len(ours), len(self.level) + len(theirs)
        if not count or (not self.level and known < 2):
            return "incumbent" if count else "candidate"
        found = self.estimate(ours, theirs)
        if found.freedom < _FEWEST - 1 or (not found.noise and known < 2):
            return "incumbent"  # a kept edit may have brought noise where there was none
        if not found.noise:
            return "keep" if found.effect > 0 else "discard"
        if self.strict:
            return self._strict_step(ours, theirs, found)
        pace = self._pace(found.noise)
        # A null edit is most easily told apart where gains are tiny or huge. Between, haste pays.
        haste = 4 * pace * (1 - pace)
        if found.exceeds(2.95 - 0.8 * haste if count == 1 else 2 - 1.15 * haste):
            return "keep"
        if found.effect < (0.5 + 1.3 * pace) * found.noise or count >= MOST_RUNS:
            # So close a score hints that the noise has shrunk, which only more runs can show.
            is_odd = abs(found.effect) < 0.06 * found.noise and known < _FEWEST and not theirs
            return "incumbent" if is_odd else "discard"
        # The likely winner runs, since its runs will serve the next trials too.
        is_behind = found.weight < count * (2.1 - found.effect / found.error)
        return "incumbent" if is_behind and len(theirs) < MOST_RUNS else "candidate"

    def _strict_step(self, ours: Sequence[float], theirs: Sequence[float], found: Estimate) -> Step:
        """Only runs of this trial can get a candidate kept."""
        if len(ours) == len(theirs) >= _FEWEST:
            fresh = Gate(spreads=[*self.spreads, _spread(self.level)]).estimate(ours, theirs)
            if fresh.exceeds(_STRICT):
                return "keep"
        if found.effect < found.noise * (1 - 1 / len(ours) ** 0.5) or len(theirs) >= MOST_RUNS:
            return "discard"
        return "incumbent" if len(theirs) < len(ours) else "candidate"

    def estimate(self, ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
        level = [*self.level, *theirs]
        centre, weight = _mean(level), len(level) + sum(weight for weight, _ in self.ties)
        centre += sum(share * (score - centre) for share, score in self.ties) / weight
        squares, freedom = self._pooled(_spread(level), _spread(ours))
        noise = math.sqrt(squares / (freedom or 1))
        error = noise * math.sqrt(1 / len(ours) + 1 / weight)
        return Estimate(_mean(ours) - centre, error, noise, freedom, weight)

    def noise(self) -> float | None:
        """The deviation of one run, if that is known."""
        squares, freedom = self._pooled(_spread(self.level), (0, 0))
        return math.sqrt(squares / freedom) if freedom >= _FEWEST - 1 else None

    def learn(self, ours: Sequence[float], theirs: Sequence[float], is_kept: bool) -> None:
        """From a trial that is over."""
        self.trials += 1
        self._notice_shift(theirs)
        found = self.estimate(ours, theirs) if ours and (self.level or theirs) else None
        self.level = [*self.level, *theirs][-_RECENT:]
        if is_kept:
            self.forget_level()
            self.level, self.progress = list(ours), self.progress + (found.effect if found else 0)
            return
        self.spreads += [_spread(ours)] * (len(ours) > 1)
        if found and found.error:
            # Where real changes are large, a candidate that ties has likely changed nothing.
            likeness = math.exp(-(min(abs(found.effect / found.error), 9) ** 2) / 2)
            share = _TIE * self._pace(found.noise) * likeness * len(ours)
            self.ties = [*self.ties, (share, _mean(ours))][-_RECENT:]

    def forget_level(self) -> None:
        """For runs on a machine, or under a load, of which the earlier ones say nothing."""
        if _differ(own := _spread(self.level), self._older()):
            self.spreads = []
        self.spreads += [own] * (own[1] > 0)
        self.level, self.ties = [], []

    def _notice_shift(self, theirs: Sequence[float]) -> None:
        """A score far from the incumbent's earlier ones means that data or machine have changed."""
        if theirs and self.level:
            known = self.estimate(theirs[:1], [])
            if known.freedom > 1 and replace(known, effect=abs(known.effect)).exceeds(_SHIFT):
                self.forget_level()

    def _pace(self, noise: float) -> float:
        """From 0, for a search that gains nothing, to 1. It is 0.5 at half a deviation a trial."""
        rate = (max(self.progress, 0) / noise + 0.4) / (self.trials + 6)
        return rate / (rate + 0.5)

    def _older(self) -> Spread:
        squares, freedom = 0.0, 0
        for more, degrees in reversed(self.spreads):
            if freedom >= _RECENT:
                break
            squares, freedom = squares + more, freedom + degrees
        return squares, freedom

    def _pooled(self, incumbent: Spread, candidate: Spread) -> Spread:
        own, older = (incumbent[0] + candidate[0], incumbent[1] + candidate[1]), self._older()
        return own if _differ(own, older) else (own[0] + older[0], own[1] + older[1])


def _differ(own: Spread, older: Spread) -> bool:
    """By an F-test. A few equal scores may be chance, where a metric has few values."""
    if not (own[1] and older[1]) or (own[1] < (2 if own[0] else 4) and older[0]):
        return False
    if not older[0]:
        return own[0] > 0
    chance = fdtr(own[1], older[1], own[0] / own[1] * older[1] / older[0])
    return not _CHANGED < chance < 1 - _CHANGED


def _mean(scores: Sequence[float]) -> float:
    """Exact where all are the same."""
    return scores[0] + math.fsum(x - scores[0] for x in scores) / len(scores)


def _spread(scores: Sequence[float]) -> Spread:
    mean = _mean(scores) if scores else 0
    return math.fsum((x - mean) ** 2 for x in scores), max(len(scores) - 1, 0)
