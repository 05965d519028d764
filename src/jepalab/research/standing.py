"""`research status` and `research finish`: where a workspace stands, and whether that holds."""

import json
import logging
import math
from dataclasses import asdict, replace
from statistics import fmean, stdev

from jepalab.arguments import checked
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, write_atomically
from jepalab.research import gate
from jepalab.research.harness import Local, Runner
from jepalab.research.ledger import Finish
from jepalab.research.trial import earlier_runs, experiment_of, fresh_seeds, source_at
from jepalab.research.workspace import FINISHES, Workspace
from jepalab.training.task import Record
from jepalab.words import decimals

log = logging.getLogger(__name__)


@checked
def status(folder: AnyPath = ".") -> Record:
    """The ledger, the best recipe's score, and how much room the task has left."""
    workspace = Workspace(folder)
    trials, best, metric = workspace.trials(), workspace.best(), workspace.task_class.metric
    fair = earlier_runs(trials, best)
    runs = fair or [run for one in trials if one.commit == best for run in one.candidate]
    scores = [run.score or 0 for run in runs]
    score, noise = fmean(scores) if scores else None, stdev(scores) if len(scores) > 2 else None
    room = None if score is None or metric.ceiling is None else abs(metric.ceiling - score)
    exhausted = room is not None and room < metric.negligible
    kept = sum(one.status == "keep" for one in trials)
    said = [f"{kept} of {len(trials)} edits kept." if trials else "No edit has been tried yet."]
    if score is None:
        said.append(workspace.task_class.advice)
    else:
        how = "" if fair else ", in the runs that it won by"
        said.append(f"The best recipe has {metric.name} {decimals(score)}{how}.")
    if exhausted:
        gap = metric.amount(room or 0)
        said.append(f"That is {gap} from the ceiling: this task has no room left at this budget.")
    elif noise:
        said.append(f"Runs vary by {noise:.2g}, so gains under {2 * noise:.2g} are often missed.")
    return {
        "workspace": str(workspace.folder),
        "task": workspace.settings.task,
        "seconds": workspace.settings.seconds,
        "metric": metric.name,
        "best_commit": best,
        "best_score": score,
        "noise": noise,
        "headroom": room,
        "exhausted": exhausted,
        "kept": kept,
        "trials": [one.summary() for one in trials],
        "finish": next(map(asdict, reversed(workspace.finishes())), None),
        "verdict": " ".join(said).rstrip(),
    }


@checked
def finish(
    folder: AnyPath = ".", *, runs: int = 5, seed: int | None = None, runner: Runner | None = None
) -> Record:
    """Train the first and the best recipe on fresh seeds, and score them on the sealed test data.

    The result is kept, and given again until another recipe is best: no second throw of the dice.
    """
    check_range("`runs=`", runs, 2, 100)
    workspace, runner = Workspace(folder), runner or Local()
    with workspace.exclusive():
        earlier, commits = workspace.finishes(), (workspace.best(), workspace.git.root)
        if earlier and earlier[-1].best_commit == commits[0]:
            return asdict(earlier[-1])
        metric, experiment = workspace.task_class.metric, experiment_of(workspace, "test")
        seeds, is_same = fresh_seeds(seed, 2**31), commits[0] == commits[1]
        order = [
            (who, seed)
            for number, seed in zip(range(2 if is_same else runs), seeds, strict=False)
            for who in ((0,) if is_same else (number % 2, 1 - number % 2))
        ]
        log.info("%d runs of %g s", len(order), workspace.settings.seconds)
        jobs = [(source_at(workspace, commits[who]), seed) for who, seed in order]
        scores: list[list[float]] = [[], []]
        for (who, _), run in zip(order, runner(experiment, jobs, math.inf), strict=True):
            if run.score is None:
                raise InputError(f"the recipe of {commits[who][:7]} no longer runs: {run.error}")
            scores[who].append(run.score)
        best, first = scores[0], scores[1] or scores[0]
        evidence = gate.Evidence(*([metric.sign * x for x in one] for one in (best, first)))
        gain, (low, high) = evidence.effect(), evidence.interval()
        outcome = "No gain is shown"
        if not low <= 0 <= high:
            outcome = "The gain holds" if low > 0 else "The best recipe is worse"
        verdict = (
            f"{outcome} on the test data: {metric.amount(gain, '+')} (95 % interval"
            f" {decimals(low, '+')} to {decimals(high, '+')})."
        )
        baselines = {name: float(x) for name, x in experiment.task.baselines("test").items()}
        no_time = replace(experiment, settings=replace(experiment.settings, seconds=0))
        (untrained,) = runner(no_time, jobs[:1], math.inf)
        baselines |= {} if untrained.score is None else {"untrained": untrained.score}
        rivals = ", ".join(f"{name} {decimals(x)}" for name, x in baselines.items())
        if is_same:
            verdict = "No edit was kept, so there is no gain to test."
        result = Finish(
            metric=metric.name,
            first_commit=commits[1],
            best_commit=commits[0],
            first_score=fmean(first),
            best_score=fmean(best),
            gain=gain,
            interval=[low, high],
            runs=len(best),
            earlier_looks=len(earlier),
            verdict=f"{verdict} The best recipe has {decimals(fmean(best))}; baselines: {rivals}.",
            baselines=baselines,
        )
        lines = "".join(json.dumps(asdict(one)) + "\n" for one in [*earlier, result])
        write_atomically(workspace.folder / FINISHES, lines.encode())
        workspace.git.commit(f"Finish\n\n{result.verdict}", FINISHES)
    return asdict(result)
