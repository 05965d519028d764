"""`research try`: check the plan, commit, run, log, and keep or discard."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from statistics import fmean, median
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.errors import InputError, check_seed
from jepalab.folders import AnyPath
from jepalab.research import creation, gate, rules
from jepalab.research.harness import Course, Local, Outcome, Runner
from jepalab.research.ledger import Trial, describe
from jepalab.research.tasks import TASKS
from jepalab.research.workspace import PLAN, RECIPE, Workspace

_REMEMBERED = 20  # of the incumbent's latest runs
_AS_FREE = 0.95  # of the processor time that those had

log = logging.getLogger(__name__)


@checked
def try_edit(
    folder: AnyPath = ".",
    *,
    seed: int | None = None,
    runner: Runner | None = None,
    deadline: float = math.inf,
) -> dict[str, Any]:
    """Judge the present edit against the best recipe so far. `effect` is its gain in points.

    Seeds are fresh unless `seed` fixes them. A refused edit changes nothing and is not logged.
    """
    workspace = Workspace(folder)
    with workspace.exclusive():
        if reason := rules.objection(workspace):
            nothing = {"effect": None, "interval": None, "runs": 0, "incumbent_runs": 0}
            return {"status": "refused", "reason": reason} | nothing
        plan, trials, git = workspace.plan(), workspace.trials(), workspace.git
        seeds = fresh_seeds(seed, len(trials))
        git.commit(f"Plan: {describe(plan)}", PLAN)
        trial = Trial(
            len(trials) + 1, git.commit(f"Try: {describe(plan)}", RECIPE), workspace.best(), plan
        )
        sources = [source_at(workspace, commit) for commit in (trial.commit, trial.against)]
        course, runner = course_of(workspace, "validation"), runner or Local()

        def measure(order: list[tuple[int, int]]) -> list[Outcome]:
            return runner(course, [(sources[who], seed) for who, seed in order], deadline)

        earlier = earlier_runs(trials, trial.against)
        _judge(trial, measure, seeds, earlier, TASKS[workspace.settings.task].sign, runner.at_once)
        workspace.record(trial)
    return trial.summary()


def fresh_seeds(seed: int | None, salt: int) -> Iterator[int]:
    rng = np.random.default_rng(None if seed is None else [check_seed(seed), salt])
    return iter(lambda: int(rng.integers(2**31)), None)


def source_at(workspace: Workspace, commit: str) -> str:
    return workspace.git.show(commit, RECIPE).decode("utf-8-sig", "replace")


def course_of(workspace: Workspace, split: str) -> Course:
    found = creation.documents(workspace)
    training, held = (
        tuple(one.source.text for one in found if one.split == side) for side in ("training", split)
    )
    return Course(workspace.settings, split, training, held)


def earlier_runs(trials: list[Trial], commit: str) -> list[Outcome]:
    """A recipe's runs as the incumbent. Those that made it one were picked for being high."""
    runs = [run for one in trials if one.against == commit for run in one.incumbent]
    return [Outcome(**run) for run in runs[-_REMEMBERED:]]


def _judge(
    trial: Trial,
    measure: Callable[[list[tuple[int, int]]], list[Outcome]],
    seeds: Iterator[int],
    earlier: list[Outcome],
    sign: int,
    at_once: int,
) -> None:
    """Fill in the trial. Runs are asked for as (0 for the candidate or 1, seed)."""
    ours: list[Outcome] = []
    theirs: list[Outcome] = []
    waiting: list[tuple[int, Outcome]] = []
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
        shown = outcome.error or f"{outcome.score:.3f}"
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
        evidence = _evidence(ours, theirs, earlier, sign)
        decision = evidence.decision()

    trial.candidate, trial.incumbent = list(map(asdict, ours)), list(map(asdict, theirs))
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
        trial.reason = f"better by {trial.effect:.3g} points over {runs} of each"
    elif trial.effect < 0:
        sure = "" if trial.interval and trial.interval[1] < 0 else ", which may be noise"
        trial.reason = f"{-trial.effect:.3g} points worse after {runs}{sure}"
    else:
        trial.reason = f"no gain that stands out from the noise after {runs}"


def _evidence(
    ours: list[Outcome], theirs: list[Outcome], earlier: list[Outcome], sign: int
) -> gate.Evidence:
    alike = [one for one in earlier if {one.device} == {run.device for run in ours}]
    # Earlier runs say nothing about a candidate that has had less of the machine than they had.
    if alike and min(x.cores for x in ours) < _AS_FREE * median(x.cores for x in alike):
        alike = []
    return gate.Evidence(*([sign * (x.score or 0) for x in runs] for runs in (ours, theirs, alike)))
