"""Chapters on trained runs: each by itself and, if there are several, side by side."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jepalab import linear, measures
from jepalab.drawing import BLUE, GREEN, GREY, RED, plain_text
from jepalab.errors import InputError
from jepalab.reports.comparing import Standing, compare
from jepalab.reports.page import Chapter, Section
from jepalab.reports.rendering import drawn, helpers
from jepalab.runs import read_record
from jepalab.training.fitting import CURVE_EXAMPLES
from jepalab.training.stored import Run, load
from jepalab.training.task import Evaluation, Gallery, Record, Score
from jepalab.words import COLLAPSED, Exhibit

_MAPPED, _COLOURED = 2000, 29  # embeddings, and groups of them
_UNPLOTTED = ("seconds", "steps", "effective_rank")


def chapters(folders: Sequence[Path], backend: str | None, trust: bool) -> list[Chapter]:
    opened = [load(folder, backend, trust) for folder in folders]
    for earlier, run in pairwise(opened):
        run.task.borrow(earlier.task)
        run.model.borrow(earlier.model)
    if len(opened) == 1:  # starting a helper would take as long as the drawing
        return [_chapter(opened[0])[0]]
    with helpers():
        own, standings = zip(*map(_chapter, opened), strict=True)
        return [_comparison(opened, standings), *own]


def _chapter(run: Run) -> tuple[Chapter, Standing]:
    model, clock, task = run.model, run.clock, run.task
    title = (
        f"{run.folder}: recipe {model.recipe.name} on {task.title}, seed {model.seed},"
        f" {model.num_params:,} weights, {clock.steps:,} steps in {clock.seconds:.1f} s"
    ) + ", unfinished" * (not clock.finished)
    if task.can_score:
        review = task.review(evaluation := Evaluation[Score](task, model))
        score, pictures = evaluation.score, [_embeddings(evaluation, review.groups)]
        rank = measures.effective_rank(score.embeddings[_some(score)])
        standing = Standing(
            run, score.value, score.interval, evaluation.baselines, rank, score.collapsed
        )
    else:
        review, pictures = task.recalled(stored := _stored_scores(run)), []
        title += ". Its data is gone or has changed, so these are the scores that training gave"
        standing = Standing.recalled(run, stored)
    learning = Section(
        "Learning",
        f"The score is {task.metric}. Its curve is a quick estimate from up to {CURVE_EXAMPLES:,}"
        " held-out examples, so it may differ from the final score.",
    )
    _curves(learning, {"this run": run}, standing.baselines if task.whole_curve else {})
    settings = [{"setting": key, "value": str(x)} for key, x in vars(model.recipe.settings).items()]
    exhibits = [*review.exhibits, Exhibit("Settings", settings, {x: x for x in settings[0]})]
    sections = [Section.of(review.summary), learning, *pictures, *map(_gallery, review.galleries)]
    verdict = COLLAPSED if standing.collapsed else review.verdict
    return Chapter(title, verdict, sections + list(map(Section.of, exhibits))), standing


def _stored_scores(run: Run) -> Record:
    if not (scores := read_record(run.folder)["scores"]):
        raise InputError(f"{run.folder} was never scored, and its data is gone; use `jepalab eval`")
    return dict(scores)


def _gallery(gallery: Gallery) -> Section:
    """All on one pair of axes, since Matplotlib takes seconds to set up a pair for each cell."""
    section, rows, columns = (
        Section(gallery.title, gallery.note),
        len(gallery.rows),
        len(gallery.rows[0]),
    )
    with plain_text():
        axes = (figure := Figure(figsize=(0.9 * columns, rows))).add_axes((0, 0, 1, 1))
        for at, (caption, shown) in enumerate(chain(*gallery.rows)):
            row, column = divmod(at, columns)
            left, right, top, bottom = column + 0.04, column + 0.96, row + 0.16, row + 0.97
            if shown.ndim == 3:
                axes.imshow(shown, aspect="auto", extent=(left, right, bottom, top))
            else:
                heights = (shown - shown.min(axis=0)) / (np.ptp(shown, axis=0) + 1e-30)
                lanes = (np.arange(shown.shape[1]) + 0.9 - 0.8 * heights) / shown.shape[1]
                along = np.linspace(left + 0.04, right - 0.04, len(shown))
                axes.plot(
                    along, top + (bottom - top) * lanes, color=BLUE if column else RED, lw=0.6
                )
            colour = "k" if column else RED
            axes.text(column + 0.5, top - 0.04, caption[:16], size=7, ha="center", color=colour)
        axes.set(xlim=(0, columns), ylim=(rows, 0))
        axes.set_axis_off()
        section.picture(drawn(figure, 140), gallery.title)
    return section


def _curves(section: Section, named: Mapping[str, Run], baselines: Mapping[str, float]) -> None:
    """A plot for each thing recorded. Any `baselines` hold for all the runs."""
    metric = next(iter(named.values())).task.metric
    keys = {key: None for run in named.values() for point in run.curves for key in point}
    for key in sorted(keys.keys() - _UNPLOTTED, key=lambda key: (key[:4] == "loss", key)):
        is_loss = key.partition("_")[0] == "loss"
        title = f"Training {key.replace('_', ': ', 1)}" if is_loss else f"{key} on held-out data"
        with section.plot(title, "seconds of training") as axes:
            for index, (name, run) in enumerate(named.items()):
                points = [(x["seconds"], x[key]) for x in run.curves if x.get(key) is not None]
                label = name if len(named) > 1 or not is_loss else None
                if points:
                    axes.plot(*zip(*points, strict=True), f".-C{index % 10}", ms=3, label=label)
            if baselines and key == metric.name:
                if metric.ceiling is not None:
                    axes.axhline(metric.ceiling, color=GREEN, ls="--", lw=1, label="ceiling")
                for index, (name, value) in enumerate(reversed([*baselines.items()])):
                    if name == "untrained" and len(named) > 1:
                        continue  # each run has its own
                    colour, style = (GREY, RED, "k")[index % 3], ("--", ":")[index // 3 % 2]
                    axes.axhline(value, color=colour, ls=style, lw=1, label=name)


def _some(score: Score) -> slice:
    """Evenly spread, since examples may come class by class. Wide embeddings cost more."""
    count, size = score.embeddings.shape
    return slice(None, None, math.ceil(count / (_MAPPED if size <= 512 else _MAPPED // 2)))


def _embeddings(evaluation: Evaluation[Score], groups: Sequence[str]) -> Section:
    note = "Of held-out examples. A spectrum that drops at once means collapse."
    section, some = Section("Embeddings", note), _some(evaluation.score)
    embeddings = evaluation.score.embeddings[some]
    spectrum, directions = linear.principal_axes(embeddings)
    with section.plot("Spectrum", "component", "share of the variance", height=3.8) as axes:
        for variances, label, colour in (
            (spectrum, "trained", BLUE),
            (linear.principal_axes(evaluation.untrained.embeddings[some])[0], "untrained", GREY),
        ):
            # n examples span only n - 1 directions, and a last share of 0 would look like collapse.
            shares = variances[: max(len(embeddings) - 1, 1)] / (variances.sum() or 1) + 1e-9
            axes.semilogy(1 + np.arange(len(shares)), shares, color=colour, label=label)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    labels = np.array(groups[some] or ["held out"] * len(embeddings))
    common = [name for name, _ in Counter(labels).most_common(_COLOURED)]
    labels = np.where(np.isin(labels, common), labels, "others")
    names, points = np.unique(labels), embeddings @ directions[:, :2]
    with section.plot("The first two principal components", height=3.6 + len(names) / 20) as axes:
        for index, name in enumerate(names):
            own, marker = points[labels == name], "os^"[index // 10 % 3]
            axes.scatter(
                own[:, 0], own[:, -1], s=9, alpha=0.7, lw=0, marker=marker, label=name[:30]
            )
        axes.set(xticks=[], yticks=[])
    return section


def _comparison(runs: Sequence[Run], standings: Sequence[Standing]) -> Chapter:
    paths = [run.folder.resolve() for run in runs]
    shared = os.path.commonpath([path.parent for path in paths])
    names = [str(path.relative_to(shared)) for path in paths]
    verdict, exhibits = compare(dict(zip(names, standings, strict=True)))
    sections = list(map(Section.of, exhibits))
    short = [name[-24:].lstrip("_") for name in names]  # a legend leaves out what starts with _
    if len(set(short)) < len(short):
        short = [f"{number}: {name}" for number, name in enumerate(short, 1)]
    labelled = dict(zip(short, runs, strict=True))
    if len({run.task.identity for run in runs}) == 1:  # or the curves cannot be compared
        _curves(sections[-1], labelled, standings[0].baselines if runs[0].task.whole_curve else {})
    return Chapter(f"{len(runs)} trained runs", verdict, sections)
