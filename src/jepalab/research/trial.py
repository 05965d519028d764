"""`research try`: check the plan, commit, run, log, and keep or discard."""

import logging
import math
from collections.abc import Callable, Iterator
from statistics import fmean, median
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.errors import InputError, check_seed
from jepalab.folders import AnyPath
from jepalab.research import gate, rules
from jepalab.research.harness import Experiment, Local, Runner
from jepalab.research.ledger import RunResult, Trial, describe
from jepalab.research.workspace import PLAN, RECIPE, Workspace
from jepalab.training.task import Metric
from jepalab.words import decimals

_REMEMBERED = 20  # of the incumbent's latest runs
_AS_FREE = 0.95  # of the processor time that those had

log = logging.getLogger(__name__)


@checked
def try_edit(
    folder: AnyPath = ".", *, seed: int | None = None, runner: Runner | None = None
) -> dict[str, Any]:
    """Judge the present edit against the best recipe so far. `effect` is its gain.

    Seeds are fresh unless `seed` fixes them. A refused edit changes nothing and is not logged.
    """
    outcome = run_trial(Workspace(folder), seed, runner)
    if isinstance(outcome, Trial):
        return outcome.summary()
    nothing = {"effect": None, "interval": None, "runs": 0, "incumbent_runs": 0}
    return {"status": "refused", "reason": outcome} | nothing


def run_trial(
    workspace: Workspace, seed: int | None, runner: Runner | None, deadline: float = math.inf
) -> Trial | str:
    """The trial, or the reason why the edit is refused."""
    with workspace.exclusive():
        if reason := rules.objection(workspace):
            return reason
        plan, trials, git = workspace.plan(), workspace.trials(), workspace.git
        seeds = fresh_seeds(seed, len(trials))
        git.commit(f"Plan: {describe(plan)}", PLAN)
        trial = Trial(
            len(trials) + 1, git.commit(f"Try: {describe(plan)}", RECIPE), workspace.best(), plan
        )
        sources = [source_at(workspace, commit) for commit in (trial.commit, trial.against)]
        experiment, runner = experiment_of(workspace, "validation"), runner or Local()

        def measure(order: list[tuple[int, int]]) -> list[RunResult]:
            return runner(experiment, [(sources[who], seed) for who, seed in order], deadline)

        earlier = earlier_runs(trials, trial.against)
        _judge(trial, measure, seeds, earlier, workspace.task_class.metric, runner.at_once)
        workspace.record(trial)
    return trial


def fresh_seeds(seed: int | None, salt: int) -> Iterator[int]:
    rng = np.random.default_rng(None if seed is None else [check_seed(seed), salt])
    return iter(lambda: int(rng.integers(2**31)), None)


def source_at(workspace: Workspace, commit: str) -> str:
    return workspace.git.show(commit, RECIPE).decode("utf-8-sig", "replace")


def experiment_of(workspace: Workspace, split: str) -> Experiment:
    return Experiment(workspace.settings, workspace.task().only("training", split), split)


def earlier_runs(trials: list[Trial], commit: str) -> list[RunResult]:
    """A recipe's runs as the incumbent. Those that made it one were picked for being high."""
    return [run for one in trials if one.against == commit for run in one.incumbent][-_REMEMBERED:]


def _judge(
    trial: Trial,
    measure: Callable[[list[tuple[int, int]]], list[RunResult]],
    seeds: Iterator[int],
    earlier: list[RunResult],
    metric: Metric,
    at_once: int,
) -> None:
    """Fill in the trial. Runs are asked for as (0 for the candidate or 1, seed)."""
    ours: list[RunResult] = []
    theirs: list[RunResult] = []
    waiting: list[tuple[int, RunResult]] = []
    decision = None
    while not decision:
        if not waiting:
            if len(ours) > len(theirs):
                order = [(1, ours[-1].seed)]
            elif at_once == 1 and len(ours) % 2 == 0:
                order = [(0, next(seeds))]  # by itself, since it may be all that is needed
            else:  # first one leads and then the other, so that a drift in speed cancels
                pairs = [next(seeds) for _ in range(max(at_once // 2, 1))]
                order = [
                    (who, seed) for seed in pairs for who in ((1, 0) if at_once == 1 else (0, 1))
                ]
            waiting = list(zip((who for who, _ in order), measure(order), strict=True))
        who, outcome = waiting.pop(0)
        (theirs if who else ours).append(outcome)
        shown = outcome.error or decimals(outcome.score or 0, places=3)
        log.info("%s, seed %d: %s", "incumbent" if who else "candidate", outcome.seed, shown)
        if who and outcome.error:
            raise InputError(
                f"the best recipe so far no longer runs ({outcome.error}); the edit is left to"
                " try again"
            )
        if outcome.error or (outcome.collapsed and not who):
            break
        if len(theirs) > len(ours) or (waiting and len(ours) > len(theirs)):
            continue
        evidence = _evidence(ours, theirs, earlier, metric.sign)
        decision = evidence.decision()

    trial.candidate, trial.incumbent = ours, theirs
    if ours[-1].error:
        trial.status, trial.reason = "crash", ours[-1].error
        return
    trial.score = fmean(one.score or 0 for one in ours)
    trial.memory_mb = max(one.memory_mb for one in ours)
    trial.status = decision or "discard"
    if not decision:
        trial.reason = "the model collapsed: its embeddings are nearly alike"
        return
    trial.effect, trial.interval = evidence.effect(), evidence.interval() or None
    runs = f"{len(ours)} run{'s' * (len(ours) > 1)}"
    if decision == "keep":
        trial.reason = f"better by {metric.amount(trial.effect)} over {runs} of each"
    elif trial.effect < 0:
        sure = "" if trial.interval and trial.interval[1] < 0 else ", which may be noise"
        trial.reason = f"{metric.amount(-trial.effect)} worse after {runs}{sure}"
    else:
        trial.reason = f"no gain that stands out from the noise after {runs}"


def _evidence(
    ours: list[RunResult], theirs: list[RunResult], earlier: list[RunResult], sign: int
) -> gate.Evidence:
    alike = [one for one in earlier if {one.device} == {run.device for run in ours}]
    # Earlier runs say nothing about a candidate that has had less of the machine than they had.
    if alike and min(x.cores for x in ours) < _AS_FREE * median(x.cores for x in alike):
        alike = []
    return gate.Evidence(*([sign * (x.score or 0) for x in runs] for runs in (ours, theirs, alike)))
