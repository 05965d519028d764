"""The chapter on a research workspace."""

from math import ceil, log10
from pathlib import Path
from statistics import median
from typing import Any

from jepalab import words
from jepalab.drawing import BLUE, GREEN, GREY
from jepalab.reports.page import Chapter, Section
from jepalab.research.ledger import Trial
from jepalab.research.opening import open_workspace
from jepalab.research.standing import status
from jepalab.research.workspace import Workspace

_DIFF_LINES = 400


def chapter(folder: Path) -> Chapter:
    workspace, standing = open_workspace(folder), status(folder)
    trials, metric = workspace.trials(), workspace.metric
    note = f"The score is {metric}. An effect is the gain over what was best then."
    overview = Section.of(words.trial_exhibit(standing["trials"], note))
    if measured := [one for one in trials if one.effect is not None]:
        _effects(overview, measured, metric.unit)
        _runs(overview, measured, metric.name)
    plans = Section("Plans and edits", folds=[_fold(workspace, one) for one in trials])

    finish, verdict = standing["finish"], standing["verdict"]
    if finish and finish["best_commit"] == standing["best_commit"]:
        verdict += f" {finish['verdict']}"
    elif standing["kept"]:
        verdict += " The gain has not been checked on the test data."
    title = f"{folder if folder.name else folder.resolve().name}: research on {workspace.title}"
    return Chapter(title, verdict, [overview, plans] if trials else [])


def _effects(section: Section, trials: list[Trial], unit: str) -> None:
    with section.plot("Effect, with its interval", "trial", unit) as axes:
        # One disaster must not flatten the rest, so the scale is logarithmic beyond the usual size.
        usual = median(abs(one.effect or 0) for one in trials)
        if 0 < 20 * usual < max(abs(one.effect or 0) for one in trials):
            axes.set_yscale("symlog", linthresh=10 ** ceil(log10(usual)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.axhline(0, color="k", lw=0.6)
        for name, colour in (("keep", GREEN), ("discard", GREY)):
            if some := [one for one in trials if one.status == name]:
                numbers, effects = [one.number for one in some], [one.effect or 0 for one in some]
                axes.plot(numbers, effects, "o", ms=4, color=colour, label=name)
            for one in some:
                if one.interval:
                    axes.plot([one.number] * 2, one.interval, color=colour, lw=1)
        axes.locator_params(axis="x", integer=True)


def _runs(section: Section, trials: list[Trial], key: str) -> None:
    with section.plot("Every run's score", "trial", key) as axes:
        for side, colour, shift in (("incumbent", GREY, -0.12), ("candidate", BLUE, 0.12)):
            points = [(x.number + shift, run.score) for x in trials for run in getattr(x, side)]
            if points:
                axes.plot(*zip(*points, strict=True), ".", color=colour, label=side)
        axes.locator_params(axis="x", integer=True)


def _fold(workspace: Workspace, trial: Trial) -> dict[str, Any]:
    diff = []
    for name in workspace.edited(trial.against, trial.commit):
        diff += [f"@@ {name}", *workspace.git.diff(trial.against, trial.commit, name)]
    if len(diff) > _DIFF_LINES:
        diff[_DIFF_LINES:] = [f"... and {len(diff) - _DIFF_LINES} more lines"]
    summary = f"{trial.number}. {trial.status}: {trial.description} ({trial.reason})"
    return {"summary": summary, "text": trial.plan, "diff": diff}
