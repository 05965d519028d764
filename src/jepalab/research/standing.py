"""`research status` and `research finish`: where a workspace stands, and whether that holds."""

import json
import logging
import math
from statistics import fmean, stdev
from typing import Any

from jepalab.arguments import checked
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, write_atomically
from jepalab.research import gate
from jepalab.research.harness import Local, Runner
from jepalab.research.tasks import TASKS
from jepalab.research.trial import course_of, earlier_runs, fresh_seeds, source_at
from jepalab.research.workspace import FINISHES, Workspace

_NO_ROOM = 0.5  # points from the ceiling

log = logging.getLogger(__name__)


@checked
def status(folder: AnyPath = ".") -> dict[str, Any]:
    """The ledger, the best recipe's score, and how much room the task has left."""
    workspace = Workspace(folder)
    trials, best, task = workspace.trials(), workspace.best(), TASKS[workspace.settings.task]
    scores = [one.score or 0 for one in earlier_runs(trials, best)]
    fair = bool(scores)
    scores = scores or [
        run["score"] for one in trials if one.commit == best for run in one.candidate
    ]
    score, noise = fmean(scores) if scores else None, stdev(scores) if len(scores) > 2 else None
    room = None if score is None or task.ceiling is None else abs(task.ceiling - score)
    exhausted = room is not None and room < _NO_ROOM
    kept = sum(one.status == "keep" for one in trials)
    verdict = f"{kept} of {len(trials)} edits kept." if trials else "No edit has been tried yet."
    if score is not None:
        verdict += f" The best recipe has {task.key} {score:.2f}" + (
            "." if fair else ", in the runs that it won by."
        )
    if noise and not exhausted:
        verdict += f" Runs vary by {noise:.2g}, so gains under {2 * noise:.2g} are often missed."
    if exhausted:
        verdict += (
            f" That is {room:.2f} points from the ceiling: this task has no room left at this"
            " budget."
        )
    elif workspace.settings.task == "mask" and score is None:
        verdict += (
            " The default recipe is at this task's ceiling within seconds, which leaves no room."
        )
    finishes = _finishes(workspace)
    return {
        "workspace": str(workspace.folder),
        "task": workspace.settings.task,
        "seconds": workspace.settings.seconds,
        "metric": task.key,
        "best_commit": best,
        "best_score": score,
        "noise": noise,
        "headroom": room,
        "exhausted": exhausted,
        "kept": kept,
        "trials": [one.summary() for one in trials],
        "finish": finishes[-1] if finishes else None,
        "verdict": verdict,
    }


@checked
def finish(
    folder: AnyPath = ".", *, runs: int = 5, seed: int | None = None, runner: Runner | None = None
) -> dict[str, Any]:
    """Train the first and the best recipe on fresh seeds, and score them on the sealed test data.

    The result is kept, and given again until another recipe is best: no second throw of the dice.
    """
    check_range("--runs", runs, 2, 100)
    workspace = Workspace(folder)
    with workspace.exclusive():
        earlier, commits = _finishes(workspace), (workspace.best(), workspace.git.root)
        if earlier and earlier[-1]["best_commit"] == commits[0]:
            return earlier[-1]
        task, course = TASKS[workspace.settings.task], course_of(workspace, "test")
        seeds, is_same = fresh_seeds(seed, 2**31), commits[0] == commits[1]
        order = [
            (who, seed)
            for number, seed in zip(range(2 if is_same else runs), seeds, strict=False)
            for who in ((0,) if is_same else (number % 2, 1 - number % 2))
        ]
        log.info("%d runs of %g s", len(order), workspace.settings.seconds)
        jobs = [(source_at(workspace, commits[who]), seed) for who, seed in order]
        scores: list[list[float]] = [[], []]
        for (who, _), outcome in zip(
            order, (runner or Local())(course, jobs, math.inf), strict=True
        ):
            if outcome.score is None:
                raise InputError(
                    f"the recipe of {commits[who][:7]} no longer runs: {outcome.error}"
                )
            scores[who].append(outcome.score)
        best, first = scores[0], scores[1] or scores[0]
        evidence = gate.Evidence(*([task.sign * x for x in one] for one in (best, first)))
        gain, (low, high) = evidence.effect(), evidence.interval()
        outcome_words = "No gain is shown"
        if not low <= 0 <= high:
            outcome_words = "The gain holds" if low > 0 else "The best recipe is worse"
        verdict = (
            f"{outcome_words} on the test data: {gain:+.2f} points (95 % interval {low:+.2f} to"
            f" {high:+.2f})."
        )
        result = {
            "metric": task.key,
            "first_commit": commits[1],
            "best_commit": commits[0],
            "first_score": fmean(first),
            "best_score": fmean(best),
            "gain": gain,
            "interval": [low, high],
            "runs": len(best),
            "earlier_looks": len(earlier),
            "verdict": "No edit was kept, so there is no gain to test." if is_same else verdict,
        }
        lines = "".join(json.dumps(one) + "\n" for one in [*earlier, result])
        write_atomically(workspace.folder / FINISHES, lines.encode())
        workspace.git.commit(f"Finish\n\n{result['verdict']}", FINISHES)
    return result


def _finishes(workspace: Workspace) -> list[dict[str, Any]]:
    return [json.loads(line) for line in workspace.git.show("HEAD", FINISHES).splitlines()]
