"""The chapter on a research workspace."""

from pathlib import Path

from jepalab import words
from jepalab.reports.page import Chapter, Section
from jepalab.research.standing import status
from jepalab.research.tasks import TASKS
from jepalab.research.workspace import RECIPE, Workspace
from jepalab.words import BLUE, GREEN, GREY

_DIFF_LINES = 400


def chapter(folder: Path) -> Chapter:
    workspace, standing = Workspace(folder), status(folder)
    trials, task = workspace.trials(), TASKS[workspace.settings.task]
    overview = Section(
        "Experiments",
        (
            f"The score is {task.key}: {task.explanation}. An effect is the gain over the recipe"
            " that was best then."
        ),
    )
    if measured := [one for one in trials if one.effect is not None]:
        with overview.plot("Effect, with its interval", "trial", "points") as effects:
            # One disaster must not flatten the rest, so beyond 2 points the scale is logarithmic.
            effects.set_yscale("symlog", linthresh=2)
            effects.yaxis.set_major_formatter("{x:g}")
            effects.axhline(0, color="k", lw=0.6)
            for name, colour in (("keep", GREEN), ("discard", GREY)):
                if some := [one for one in measured if one.status == name]:
                    effects.plot(
                        [one.number for one in some],
                        [one.effect or 0 for one in some],
                        "o",
                        ms=4,
                        color=colour,
                        label=name,
                    )
                for one in some:
                    effects.plot(
                        [one.number] * len(one.interval or []),
                        one.interval or [],
                        color=colour,
                        lw=1,
                    )
            effects.locator_params(axis="x", integer=True)
        with overview.plot("Every run's score", "trial", task.key) as axes:
            for side, colour, shift in (("incumbent", GREY, -0.12), ("candidate", BLUE, 0.12)):
                points = [
                    (one.number + shift, run["score"])
                    for one in measured
                    for run in getattr(one, side)
                ]
                axes.plot(*zip(*points, strict=True), ".", color=colour, label=side)
            axes.locator_params(axis="x", integer=True)
    overview.table(
        [one | {"commit": one["commit"][:7]} for one in standing["trials"]], words.TRIAL_COLUMNS
    )

    plans = Section("Plans and edits")
    for one in trials:
        diff = workspace.git.text(
            "diff",
            "--no-ext-diff",
            "--no-color",
            "--end-of-options",
            one.against,
            one.commit,
            "--",
            RECIPE,
        ).splitlines()[4:]
        cut = [f"... and {len(diff) - _DIFF_LINES} more lines"] * (len(diff) > _DIFF_LINES)
        summary = f"{one.number}. {one.status}: {one.description} ({one.reason})"
        plans.folds.append({"summary": summary, "text": one.plan, "diff": diff[:_DIFF_LINES] + cut})

    finish = standing["finish"]
    if finish and finish["best_commit"] == standing["best_commit"]:
        verdict = f"{standing['verdict']} {finish['verdict']}"
    else:
        verdict = standing["verdict"] + " The gain has not been checked on the test data." * bool(
            standing["kept"]
        )
    title = f"{folder}: research on {task.title}, {workspace.settings.seconds:g} s a run"
    return Chapter(title, verdict, [overview, plans][: 2 * bool(trials)])
