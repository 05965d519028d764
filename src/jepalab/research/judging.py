"""Making the runs that the gate asks for, on equal terms, and putting its verdict in words."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import fmean

from jepalab.errors import InputError
from jepalab.research.gate import Estimate, Gate
from jepalab.research.ledger import RunResult, Trial
from jepalab.training.task import Metric
from jepalab.words import decimals

type Measure = Callable[[list[tuple[int, int]]], list[RunResult]]  # (0 for the candidate, seed)

_BUSIER = 0.15  # of the machine's cores; more of a difference changes a timed score
_MOST_REPEATS = 3  # of unequal pairs, since a machine may never settle

log = logging.getLogger(__name__)


def are_alike(one: RunResult, other: RunResult) -> bool:
    return one.device == other.device and abs(one.busy - other.busy) <= _BUSIER


class Judge:
    """The gate, as the ledger has taught it."""

    def __init__(self, trials: Sequence[Trial], metric: Metric, strict: bool = False) -> None:
        self.gate, self.metric = Gate(strict), metric
        self._latest: RunResult | None = None  # of those that the gate's level is from
        for trial in trials:
            if trial.status != "refused":
                ours = trial.candidate if trial.effect is not None else []
                self._admit([*ours, *trial.incumbent])
                is_kept = trial.status == "keep"
                self.gate.learn(self._scores(ours), self._scores(trial.incumbent), is_kept)
                self._latest = next(reversed(ours * is_kept or trial.incumbent), self._latest)

    def _admit(self, runs: Sequence[RunResult]) -> None:
        if self._latest and not all(are_alike(self._latest, run) for run in runs):
            self.gate.forget_level()

    def _scores(self, runs: Sequence[RunResult]) -> list[float]:
        return [self.metric.sign * (run.score or 0) for run in runs]

    def judge(self, trial: Trial, measure: Measure, seeds: Iterator[int], at_once: int) -> None:
        """Fill in the trial."""
        ours, theirs = sides = trial.candidate, trial.incumbent
        repeats: list[RunResult] = []
        while (step := self.gate.step(self._scores(ours), self._scores(theirs))) in (
            "candidate",
            "incumbent",
        ):
            who = int(step == "incumbent")
            # A seed that the other side has had, since what it does to both then cancels.
            unpaired = {x.seed for x in sides[1 - who]} - {x.seed for x in sides[who]}
            order = [(who, min(unpaired) if unpaired else next(seeds))]
            if at_once > 1:
                order = [(x, seed) for seed in islice(seeds, at_once // 2) for x in (0, 1)]
            for (who, _), run in zip(order, measure(order), strict=True):
                shown = run.error or decimals(run.score or 0, places=3)
                log.info("%s, seed %d: %s", ("candidate", "incumbent")[who], run.seed, shown)
                if who and run.error:
                    raise InputError(
                        f"the best version so far no longer runs ({run.error}); the edit is left"
                        " to try again"
                    )
                sides[who].append(run)
                if not who and (run.error or run.collapsed):
                    return _failed(trial, run)
                twin = next((x for x in sides[1 - who] if x.seed == run.seed), run)
                if not are_alike(run, twin) and len(repeats) < _MOST_REPEATS:
                    log.warning("others took more of the machine in one of two runs; repeating")
                    sides[who].remove(run)
                    sides[1 - who].remove(twin)
                    repeats.append(max(run, twin, key=lambda one: one.busy))
            self._admit([*ours, *theirs])
        found = self.gate.estimate(self._scores(ours), self._scores(theirs))
        trial.status, trial.score = step, fmean(run.score or 0 for run in ours)
        trial.memory_mb = max(run.memory_mb for run in ours) or None
        trial.effect, trial.interval = found.effect, found.interval()
        trial.reason = self._reason(step == "keep", found, len(ours))
        if repeats or max(run.busy for run in ours) > _BUSIER:
            share = max(run.busy for run in (*ours, *repeats))
            trial.reason += f"; other programs took up to {share:.0%} of the processor"
        return None

    def _reason(self, is_kept: bool, found: Estimate, count: int) -> str:
        amount, runs = self.metric.amount(abs(found.effect)), f"{count} run{'s' * (count > 1)}"
        noise = f"runs vary by {found.noise:.2g}" if found.noise else "runs do not vary"
        if is_kept:
            return f"better by {amount} after {runs}; {noise}"
        if (found.interval() or [0, 0])[1] < 0:
            return f"worse by {amount} after {runs}; {noise}"
        if not found.noise:
            return "the score is just the same"
        gain = self.metric.amount(found.effect, "+")
        return f"no gain worth more runs: {gain} after {runs}; {noise}"


def _failed(trial: Trial, run: RunResult) -> None:
    if run.error:
        trial.status, trial.reason = "crash", run.error
        return
    trial.status, trial.reason = "discard", "the model collapsed: its embeddings are nearly alike"
    trial.score, trial.memory_mb = run.score, run.memory_mb
