"""Chapters on code runs: each by itself and, if there are several, side by side."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jepalab import linear, words
from jepalab.code import meter, stored
from jepalab.code.diagnosis import Diagnosis, diagnose
from jepalab.code.evaluation import evaluate
from jepalab.code.scoring import Scores
from jepalab.drawing import BLUE, GREEN, GREY, RED
from jepalab.reports import results
from jepalab.reports.page import Chapter, Section


def chapters(folders: list[Path], backend: str | None, trust: bool) -> list[Chapter]:
    loaded = [stored.load(folder, backend, trust) for folder in folders]
    scores = list(map(evaluate, loaded))
    own = [_chapter(*pair) for pair in zip(loaded, scores, strict=True)]
    return own if len(own) == 1 else [_comparison(loaded, scores), *own]


def _headline(scores: Scores) -> str:
    """The accuracy that the learning curve follows."""
    return "nonbracket" if "counts_nonbracket_acc_pct" in scores else "class"


def _verdict(scores: Scores) -> str:
    if scores["collapsed"]:
        return (
            "This model has collapsed: its embeddings are nearly alike, so its cosines mean"
            " nothing."
        )
    name = "nonbracket" if scores.get("val_nonbracket_acc_pct") is not None else "class"
    rival = "counts" if f"counts_{name}_acc_pct" in scores else "frequent"
    ours, theirs = scores[f"val_{name}_acc_pct"], scores[f"{rival}_{name}_acc_pct"]
    low, high = scores["intervals"][f"val_{name}_acc_pct"]
    judgement = "is not clearly better than a plain baseline"
    if not low <= theirs <= high:
        judgement = "has learned" if low > theirs else "is worse than a plain baseline"
    what = "values" if scores["task"] == "value" else "hidden tokens"
    what += " other than brackets" * (name != "class")
    baseline = "counting" if rival == "counts" else "the most frequent answer"
    regret = scores["regret_pct"]
    gap = "" if regret is None else f", and is {regret:.1f} points from the ceiling"
    return (
        f"This model {judgement}: it gets {ours:.1f} % of {what} right, against {theirs:.1f} % for"
        f" {baseline}{gap}."
    )


def _chapter(run: stored.Run, scores: Scores) -> Chapter:
    summary = Section("Accuracy in % on held-out data").table(
        words.headline_rows(scores), {"score": "answer"} | words.ACCURACY_COLUMNS
    )
    learning = Section(
        "Learning",
        "The curve uses up to 1,024 of the held-out holes, so it ends near the score above,"
        " not on it.",
    )
    _curves(learning, {"this run": run}, scores)
    found = diagnose(run)
    parts = Section("By family and span length")
    _by_family(parts, scores["by_family"])
    parts.table(scores["by_span_length"], {"length": "span length"} | words.ACCURACY_COLUMNS)
    note = (
        "Where the answer was much less likely than another, by the exact posterior."
        if scores["task"] == "mask" and not run.files
        else "The wrong answers that it was surest of."
    )
    mistakes = Section(
        "The worst mistakes", note if found.mistakes else "None in the holes looked at."
    )
    mistakes.table(
        found.mistakes,
        {"code": "code", "answer": "its answer", "right": "the best answer"},
        code=True,
    )
    reading = meter.code(run)
    noise = results.noise_section(reading)
    noise.note = (
        "Renaming variables is the noise, and another synthetic expression of the same family the"
        f" content. Here {words.VERDICTS[reading['verdict']]}."
    )
    title = (
        f"{run.folder}: recipe {scores['recipe']}, {scores['task']} task, seed {scores['seed']},"
        f" {scores['num_params']:,} weights, {scores['num_steps']:,} steps in"
        f" {scores['training_seconds']:.1f} s"
    )
    return Chapter(
        title + ", unfinished" * (not scores["finished"]),
        _verdict(scores),
        [summary, learning, _embeddings(found), parts, mistakes, noise],
    )


def _curves(section: Section, named: dict[str, stored.Run], scores: Scores | None) -> None:
    def draw(axes: Any, key: str) -> None:
        for name, run in named.items():
            points = [
                (x["seconds"], x[key]) for x in run.training.history if x.get(key) is not None
            ]
            axes.plot(
                *zip(*points, strict=True),
                marker=".",
                ms=3,
                label=name if len(named) > 1 or key == "accuracy_pct" else None,
            )

    if any("accuracy_pct" in point for run in named.values() for point in run.training.history):
        with section.plot("Accuracy on held-out holes", "seconds of training", "%") as axes:
            draw(axes, "accuracy_pct")
            name = _headline(scores or {})
            lines = (
                ("ceiling_pct", "ceiling", GREEN),
                (f"counts_{name}_acc_pct", "counts", "k"),
                (f"frequent_{name}_acc_pct", "most frequent", RED),
                (f"untrained_{name}_acc_pct", "untrained", GREY),
            )
            for key, label, colour in lines:
                if scores and scores.get(key) is not None:
                    axes.axhline(scores[key], color=colour, ls="--", lw=1, label=label)
    with section.plot("Training loss", "seconds of training") as axes:
        draw(axes, "loss")


def _embeddings(found: Diagnosis) -> Section:
    section = Section(
        "Embeddings", "Of the context encoder. A spectrum that drops at once means collapse."
    )
    spectrum, directions = linear.principal_axes(found.embeddings)
    with section.plot("Spectrum", "component", "share of the variance", height=3.8) as axes:
        for variances, label, colour in (
            (spectrum, "trained", BLUE),
            (linear.principal_axes(found.untrained)[0], "untrained", GREY),
        ):
            axes.semilogy(
                1 + np.arange(len(variances)),
                variances / (variances.sum() or 1) + 1e-9,
                color=colour,
                label=label,
            )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    names = sorted(set(found.families))
    with section.plot(
        "The first two principal components, by family", height=3.6 + len(names) / 20
    ) as axes:
        points = found.embeddings @ directions[:, :2]
        for index, name in enumerate(names):
            own = points[np.array(found.families) == name]
            axes.scatter(
                own[:, 0],
                own[:, min(1, own.shape[1] - 1)],
                s=9,
                alpha=0.7,
                lw=0,
                marker="os^"[index // 10 % 3],
                label=name,
            )
        axes.set(xticks=[], yticks=[])
    return section


def _by_family(section: Section, rows: list[Scores]) -> None:
    with section.plot("Accuracy on one-token holes", "%", height=1.4 + 0.2 * len(rows)) as axes:
        places = -np.arange(len(rows))
        axes.hlines(places, *np.transpose([row["interval"] for row in rows]), color=BLUE, lw=1)
        marks = (
            ("acc_pct", "model", "o", BLUE),
            ("ceiling_pct", "ceiling", "|", GREEN),
            ("counts_acc_pct", "counts", "+", "k"),
            ("frequent_acc_pct", "most frequent", "x", RED),
        )
        for key, label, marker, colour in marks:
            values = np.array([row.get(key) for row in rows], float)
            if not np.isnan(values).all():
                axes.plot(
                    values, places, marker, color=colour, ms=9 if marker == "|" else 4, label=label
                )
        axes.set_yticks(places, [row["family"] for row in rows])


def _exam(run: stored.Run, scores: Scores) -> tuple[str, ...]:
    """The same for runs whose scores can be compared."""
    entries = run.files.entries if run.files else []
    held = (entry["digest"] for entry in entries if entry["split"] == "validation")
    return run.model.task, _headline(scores), *held


def _comparison(loaded: list[stored.Run], scores: list[Scores]) -> Chapter:
    paths = [run.folder.resolve() for run in loaded]
    shared = os.path.commonpath([path.parent for path in paths])
    names = [str(path.relative_to(shared)) for path in paths]
    exams = set(map(_exam, loaded, scores))
    key = "val_nonbracket_acc_pct" if loaded[0].files else "regret_pct"
    rows: list[Scores] = [
        one | {"name": name, "interval": one["intervals"].get(key)}
        for name, one in zip(names, scores, strict=True)
    ]
    verdict = "These runs were scored on different tasks or data, so none can be called the best."
    if len(exams) == 1:
        rows.sort(key=lambda row: (row["collapsed"], row[key] * (1 if key == "regret_pct" else -1)))
        (a, b), (c, d) = (row["interval"] for row in rows[:2])
        lead = (
            "its interval overlaps the next one's"
            if a <= d and c <= b
            else "a lead in single runs can still be luck of the seed"
        )
        verdict = (
            f"{rows[0]['name']} is the best of {len(rows)} runs, with {key} {rows[0][key]:.2f}"
            f" against {rows[1][key]:.2f}; {lead}."
        )
    columns = {
        "name": "run",
        "recipe": "recipe",
        "task": "task",
        "training_seconds": "seconds",
        "val_class_acc_pct": "one token, %",
        "frequent_class_acc_pct": "most frequent, %",
        "val_nonbracket_acc_pct": "not a bracket, %",
        "regret_pct": "regret",
        **({"interval": "interval"} if len(exams) == 1 else {}),
        "effective_rank": "effective rank",
        "collapsed": "collapsed",
    }
    section = Section("Side by side").table(rows, columns)
    _curves(
        section,
        {name[-24:].lstrip("_"): run for name, run in zip(names, loaded, strict=True)},
        scores[0] if len(exams) == 1 else None,
    )
    return Chapter(f"{len(rows)} code runs", verdict, [section])
