"""`research status` and `research finish`: where a workspace stands, and whether that holds."""

import json
import logging
import math
from dataclasses import asdict
from itertools import islice
from statistics import fmean

from jepalab.arguments import checked
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, write_atomically
from jepalab.research import gate
from jepalab.research.judging import Judge
from jepalab.research.ledger import Finish
from jepalab.research.opening import open_workspace
from jepalab.research.runners import Local, Runner
from jepalab.research.trial import fresh_seeds
from jepalab.research.workspace import FINISHES, PLAN, Workspace
from jepalab.training.task import Record
from jepalab.words import decimals

_RUNS = 5

log = logging.getLogger(__name__)


@checked
def status(folder: AnyPath = ".") -> Record:
    """The ledger, the best version's score, and how much room the task has left."""
    workspace = open_workspace(folder)
    trials, best, metric = workspace.trials(), workspace.best(), workspace.metric
    # The runs that a version won by were picked for being good.
    fair = [run for one in trials if one.against == best for run in one.incumbent][-20:]
    runs = fair or [run for one in trials if one.commit == best for run in one.candidate]
    scores = [run.score or 0 for run in runs]
    score, noise = fmean(scores) if scores else None, Judge(trials, metric).gate.noise()
    room = None if score is None or metric.ceiling is None else abs(metric.ceiling - score)
    exhausted = room is not None and room < metric.negligible
    kept = sum(one.status == "keep" for one in trials)
    said = [f"{kept} of {len(trials)} edits kept." if trials else "No edit has been tried yet."]
    if score is None:
        said.append(workspace.advice)
    else:
        how = "" if fair else " in its trial, which may flatter it"
        said.append(f"The best {workspace.noun} has {metric.name} {decimals(score)}{how}.")
    if exhausted:
        gap = metric.amount(room or 0)
        said.append(f"That is {gap} from the ceiling: this task has no room left at this budget.")
    elif noise:
        said.append(f"Runs vary by {noise:.2g}, so gains under {2 * noise:.2g} are often missed.")
    elif noise == 0:
        said.append(f"Runs do not vary{workspace.without_noise()}.")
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
        "verdict": " ".join(filter(None, [*said, workspace.unsettled])),
    }


@checked
def finish(
    folder: AnyPath = ".",
    *,
    runs: int | None = None,
    test: str | None = None,
    seed: int | None = None,
    runner: Runner | None = None,
) -> Record:
    """Run the first and the best version on fresh seeds, and score them on the test data.

    The result is kept, and given again until another version is best or more `runs` are asked for.
    `test` takes the place of a script's test command.
    """
    check_range("`runs=`", 2 if runs is None else runs, 2, 100)
    with (workspace := open_workspace(folder, test)).exclusive():
        earlier, best = workspace.finishes(), workspace.best()
        for last in [] if test else earlier[-1:]:
            if last.best_commit == best and (best == workspace.root or last.runs >= (runs or 0)):
                log.warning("this is the stored result of %d runs; nothing was run", last.runs)
                return asdict(last)
        if reason := workspace.fixed_file_objection():
            raise InputError(reason)
        count = 2 if best == workspace.root else runs or _RUNS
        result = _compared(workspace, count, seed, runner or Local(), len(earlier))
        lines = "".join(json.dumps(asdict(one)) + "\n" for one in [*earlier, result])
        write_atomically(workspace.folder / FINISHES, lines.encode())
        workspace.git.commit(f"Finish\n\n{result.verdict}", FINISHES, PLAN)
    return asdict(result)


def _compared(
    workspace: Workspace, count: int, seed: int | None, runner: Runner, looks: int
) -> Finish:
    metric, noun, commits = workspace.metric, workspace.noun, (workspace.best(), workspace.root)
    is_same = commits[0] == commits[1]
    order = [
        (who, seed)
        for number, seed in enumerate(islice(fresh_seeds(seed, 2**31 + looks), count))
        for who in ((0,) if is_same else (number % 2, 1 - number % 2))
    ]
    log.info("%d runs", len(order))
    jobs = [(workspace.version(commits[who]), seed) for who, seed in order]
    scores: list[list[float]] = [[], []]
    with workspace.experiment("test") as experiment:
        results = runner(experiment, jobs, math.inf)
        baselines = workspace.baselines(experiment, runner, jobs[0])
    for (who, _), run in zip(order, results, strict=True):
        if run.score is None:
            raise InputError(f"the {noun} of {commits[who][:7]} no longer runs: {run.error}")
        scores[who].append(run.score)
    best, first = scores[0], scores[1] or scores[0]
    found = gate.paired(*([metric.sign * x for x in one] for one in (best, first)))
    low, high = found.interval() or [found.effect] * 2
    outcome = "No gain is shown"
    if not low <= 0 <= high:
        outcome = "The gain holds" if low > 0 else f"The best {noun} is worse"
    script = workspace.settings.script
    where = (
        "fresh seeds, but the trials' own data"
        if script and not script["test"]
        else "the test data"
    )
    verdict = (
        f"{outcome} on {where}: {metric.amount(found.effect, '+')} (95 % interval"
        f" {decimals(low, '+')} to {decimals(high, '+')})."
    )
    verdict = "No edit was kept, so there is no gain to test." if is_same else verdict
    rivals = ", ".join(f"{name} {decimals(x)}" for name, x in baselines.items())
    rivals = f"baselines: {rivals}" if rivals else f"the first has {decimals(fmean(first))}"
    return Finish(
        metric=metric.name,
        first_commit=commits[1],
        best_commit=commits[0],
        first_score=fmean(first),
        best_score=fmean(best),
        gain=found.effect,
        interval=[low, high],
        runs=len(best),
        earlier_looks=looks,
        verdict=f"{verdict} The best {noun} has {decimals(fmean(best))}; {rivals}.",
        baselines=baselines,
    )
