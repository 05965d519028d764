"""`research try`: check the plan, commit, run, log, and keep or discard."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.errors import check_seed
from jepalab.folders import AnyPath
from jepalab.research.judging import Judge
from jepalab.research.ledger import RunResult, Trial, describe
from jepalab.research.opening import open_workspace
from jepalab.research.runners import Local, Runner
from jepalab.research.workspace import PLAN, Workspace

log = logging.getLogger(__name__)


@checked
def try_edit(
    folder: AnyPath = ".",
    *,
    strict: bool = False,
    seed: int | None = None,
    runner: Runner | None = None,
) -> dict[str, Any]:
    """Judge the present edit against the best version so far. `effect` is its gain.

    `strict` asks for more proof. Seeds are fresh unless `seed` fixes them. A refused edit changes
    nothing and is not logged.
    """
    outcome = run_trial(open_workspace(folder), strict, seed, runner)
    if isinstance(outcome, Trial):
        return outcome.summary()
    nothing = {"effect": None, "interval": None, "runs": 0, "incumbent_runs": 0}
    return {"status": "refused", "reason": outcome} | nothing


def run_trial(
    workspace: Workspace,
    strict: bool,
    seed: int | None,
    runner: Runner | None,
    deadline: float = math.inf,
) -> Trial | str:
    """The trial, or the reason why the edit is refused."""
    with workspace.exclusive():
        if reason := workspace.objection():
            return reason
        plan, trials, runner = workspace.plan(), workspace.trials(), runner or Local()
        seeds = fresh_seeds(seed, len(trials))
        workspace.git.commit(f"Plan: {describe(plan)}", PLAN)
        commit = workspace.git.commit(f"Try: {describe(plan)}", *workspace.edited("HEAD"))
        trial = Trial(len(trials) + 1, commit, workspace.best(), plan)
        versions = [workspace.version(one) for one in (trial.commit, trial.against)]
        with workspace.experiment("validation") as experiment:

            def measure(order: list[tuple[int, int]]) -> list[RunResult]:
                return runner(experiment, [(versions[who], x) for who, x in order], deadline)

            trial.reason = workspace.check(deadline)
            if not trial.reason:
                judge = Judge(trials, workspace.metric, strict or workspace.settings.strict)
                judge.judge(trial, measure, seeds, runner.at_once)
        if trial.status == "keep" and trial.interval == [trial.effect] * 2:
            trial.reason += workspace.without_noise()
        if workspace.settings.script and all(one.score is None for one in [*trials, trial]):
            log.warning(
                "no run has given a score yet: are the command and the metric's name right?"
            )
        workspace.record(trial)
    return trial


def fresh_seeds(seed: int | None, salt: int) -> Iterator[int]:
    rng = np.random.default_rng(None if seed is None else [check_seed(seed), salt])
    return iter(lambda: int(rng.integers(2**31)), None)
