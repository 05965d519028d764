"""A workspace with a task and one editable recipe."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

from jepalab.folders import path_from
from jepalab.research.recipes import rules
from jepalab.research.recipes.harness import RECIPE, Training
from jepalab.research.runners import Job, Runner
from jepalab.research.workspace import SETTINGS, Settings, Workspace
from jepalab.training.finding import shipped_task, task_in
from jepalab.training.scripts import Script
from jepalab.training.task import Metric, Task

PREPARE = "prepare_jepa.py"
TASK = "task_jepa.py"  # only for a task that is not shipped


def budget(settings: Settings) -> str:
    return f"{settings.steps:,} steps" if settings.steps else f"{settings.seconds:g} s"


class RecipeWorkspace(Workspace):
    editable, agent_log, noun = (RECIPE,), "agent.log", "recipe"

    @cached_property
    def fixed(self) -> tuple[str, ...]:
        """The files that no trial may change."""
        has_task = self.git.text("ls-tree", "--name-only", self.root, "--", TASK)
        return (PREPARE, SETTINGS, TASK) if has_task else (PREPARE, SETTINGS)

    @cached_property
    def task_class(self) -> type[Task]:
        if TASK in self.fixed:
            return task_in(Script(TASK, self.git.show(self.root, TASK).decode()))
        return shipped_task(self.settings.task)

    def task(self) -> Task:
        paths = [path_from(self.folder, data)] if (data := self.settings.data) else []
        splits, reading = self.settings.splits, self.settings.reading
        return self.task_class.from_copy(paths, self.folder / "data", splits, **reading)

    @property
    def metric(self) -> Metric:
        return self.task_class.metric

    @property
    def title(self) -> str:
        return f"{self.task_class.title}, {budget(self.settings)} a run"

    @property
    def advice(self) -> str:
        return self.task_class.advice

    @property
    def briefing(self) -> str:
        return (
            "You are improving a JEPA recipe in this folder. To check that an edit runs, use"
            f" exactly this command: `python3 {RECIPE} --seconds 2`."
        )

    def changed_fixed_files(self) -> list[str]:
        # By lines, since a checkout may have changed their ends.
        return [
            name
            for name in self.fixed
            if self.read(name).splitlines() != self.git.show(self.root, name).splitlines()
        ]

    def how_to_undo(self, name: str) -> str:
        return f"git checkout {self.root[:7]} -- {name}"

    def restore_fixed(self, names: Sequence[str]) -> str:
        kept = self.git.commit("Keep a refused edit of fixed files", *names)
        self.git.restore(self.root, names)
        self.git.commit("Restore the fixed files", *names)
        return kept

    def objection(self) -> str | None:
        return super().objection() or self.closed_import()

    def closed_import(self) -> str | None:
        if not (source := self.read(RECIPE)):
            return f"{RECIPE} is missing or empty"
        return rules.closed_import(source, self.task_class.open_modules, self.folder)

    def version(self, commit: str) -> str:
        return self.git.show(commit, RECIPE).decode("utf-8-sig", "replace")

    def experiment(self, split: str) -> AbstractContextManager[Training]:
        return nullcontext(Training(self.settings, self.task().only("training", split), split))

    def baselines(self, experiment: Training, runner: Runner, job: Job) -> dict[str, float]:
        found = {name: float(x) for name, x in experiment.task.baselines("test").items()}
        no_time = replace(experiment, settings=replace(self.settings, seconds=0, steps=None))
        (untrained,) = runner(no_time, [job], math.inf)
        return found | ({} if untrained.score is None else {"untrained": untrained.score})
