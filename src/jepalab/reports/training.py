"""Chapters on trained runs: each by itself and, if there are several, side by side."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jepalab import linear, measures
from jepalab.drawing import BLUE, GREEN, GREY, RED
from jepalab.reports.page import Chapter, Section
from jepalab.training.fitting import CURVE_EXAMPLES
from jepalab.training.stored import Run, load
from jepalab.training.task import Evaluation, Score
from jepalab.words import COLLAPSED, Exhibit, decimals

_MAPPED = 2000  # embeddings
_UNPLOTTED = ("seconds", "steps", "effective_rank")


def chapters(folders: Sequence[Path], backend: str | None, trust: bool) -> list[Chapter]:
    runs = [load(folder, backend, trust) for folder in folders]
    evaluations = [Evaluation[Score](run.task, run.model) for run in runs]
    own = list(map(_chapter, runs, evaluations))
    return own if len(own) == 1 else [_comparison(runs, evaluations), *own]


def _chapter(run: Run, evaluation: Evaluation[Score]) -> Chapter:
    review, model, clock = run.task.review(evaluation), run.model, run.clock
    learning = Section(
        "Learning",
        f"The score is {run.task.metric}. Its curve uses up to {CURVE_EXAMPLES:,} held-out"
        " examples, so it ends near the final score, not on it.",
    )
    _curves(learning, {"this run": run}, evaluation)
    title = (
        f"{run.folder}: recipe {model.recipe.name} on {run.task.title}, seed {model.seed},"
        f" {model.num_params:,} weights, {clock.steps:,} steps in {clock.seconds:.1f} s"
    )
    sections = [Section.of(review.summary), learning, _embeddings(evaluation, review.groups)]
    return Chapter(
        title + ", unfinished" * (not clock.finished),
        COLLAPSED if evaluation.score.collapsed else review.verdict,
        sections + list(map(Section.of, review.exhibits)),
    )


def _curves(section: Section, named: Mapping[str, Run], shared: Evaluation[Score] | None) -> None:
    """A plot for each thing recorded. `shared` has the baselines, if they hold for all the runs."""
    keys = {key: None for run in named.values() for point in run.history for key in point}
    for key in sorted(keys.keys() - _UNPLOTTED, key=lambda key: (key == "loss", key)):
        title = "Training loss" if key == "loss" else f"{key} on held-out data"
        with section.plot(title, "seconds of training") as axes:
            for index, (name, run) in enumerate(named.items()):
                points = [(x["seconds"], x[key]) for x in run.history if x.get(key) is not None]
                label = name if len(named) > 1 or key != "loss" else None
                if points:
                    axes.plot(*zip(*points, strict=True), f".-C{index % 10}", ms=3, label=label)
            if shared and key == (metric := shared.task.metric).name:
                if metric.ceiling is not None:
                    axes.axhline(metric.ceiling, color=GREEN, ls="--", lw=1, label="ceiling")
                for index, (name, value) in enumerate(reversed(shared.baselines.items())):
                    if name == "untrained" and len(named) > 1:
                        continue  # each run has its own
                    colour, style = (GREY, RED, "k")[index % 3], ("--", ":")[index // 3 % 2]
                    axes.axhline(value, color=colour, ls=style, lw=1, label=name)


def _embeddings(evaluation: Evaluation[Score], groups: Sequence[str]) -> Section:
    note = "Of held-out examples. A spectrum that drops at once means collapse."
    section, some = Section("Embeddings", note), slice(_MAPPED)
    embeddings = evaluation.score.embeddings[some]
    spectrum, directions = linear.principal_axes(embeddings)
    with section.plot("Spectrum", "component", "share of the variance", height=3.8) as axes:
        for variances, label, colour in (
            (spectrum, "trained", BLUE),
            (linear.principal_axes(evaluation.untrained.embeddings[some])[0], "untrained", GREY),
        ):
            shares = variances / (variances.sum() or 1) + 1e-9
            axes.semilogy(1 + np.arange(len(shares)), shares, color=colour, label=label)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    labels = np.array(groups[some] or ["held out"] * len(embeddings))
    names, points = np.unique(labels), embeddings @ directions[:, :2]
    with section.plot("The first two principal components", height=3.6 + len(names) / 20) as axes:
        for index, name in enumerate(names):
            own, marker = points[labels == name], "os^"[index // 10 % 3]
            axes.scatter(own[:, 0], own[:, -1], s=9, alpha=0.7, lw=0, marker=marker, label=name)
        axes.set(xticks=[], yticks=[])
    return section


def _comparison(runs: Sequence[Run], evaluations: Sequence[Evaluation[Score]]) -> Chapter:
    paths = [run.folder.resolve() for run in runs]
    shared = os.path.commonpath([path.parent for path in paths])
    names = [str(path.relative_to(shared)) for path in paths]
    is_fair, metric = len({run.task.identity for run in runs}) == 1, runs[0].task.metric
    order, scores = list(range(len(runs))), [one.score for one in evaluations]
    verdict = "These runs were scored on different tasks or data, so none can be called the best."
    if is_fair:
        order.sort(key=lambda at: (scores[at].collapsed, -metric.sign * scores[at].value))
        best, second = (scores[at] for at in order[:2])
        lead = "a lead in single runs can still be luck of the seed"
        if (a := best.interval) and (b := second.interval) and a[0] <= b[1] and b[0] <= a[1]:
            lead = "its interval overlaps the next one's"
        verdict = (
            f"{names[order[0]]} is the best of {len(runs)} runs, with {metric.name}"
            f" {decimals(best.value)} against {decimals(second.value)}; {lead}."
        )
    rows = [
        {
            "run": name,
            "recipe": run.model.recipe.name,
            "task": run.task.name,
            "seconds": run.clock.seconds,
            "metric": run.task.metric.name,
            "score": one.score.value,
            "95 % interval": one.score.interval,
            "best baseline": one.baselines[one.best_baseline],
            "effective rank": measures.effective_rank(one.score.embeddings),
            "collapsed": one.score.collapsed,
        }
        for name, run, one in zip(names, runs, evaluations, strict=True)
    ]
    table = Exhibit("Side by side", [rows[at] for at in order], {key: key for key in rows[0]})
    labelled = {name[-24:].lstrip("_"): run for name, run in zip(names, runs, strict=True)}
    _curves(section := Section.of(table), labelled, evaluations[0] if is_fair else None)
    return Chapter(f"{len(runs)} trained runs", verdict, [section])
