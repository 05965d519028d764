"""Chapters on stored meters, signal analyses and models of the cube."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jepalab import runs, words
from jepalab.errors import InputError
from jepalab.reports.page import Chapter, Section
from jepalab.words import BLUE, GREY

Result = dict[str, Any]


def chapter(folder: Path, kind: str) -> Chapter:
    if kind not in _WRITERS:
        raise InputError(f"{folder} holds a {kind} run, which this jepalab cannot report on")
    stored = runs.load(folder, kind)
    with runs.reading(folder):
        verdict, sections = _WRITERS[kind](stored.record)
        if "picture" in stored.tensors:
            sections[0].picture(stored.tensors["picture"].tobytes(), "png", verdict, wide=True)
        result = stored.record.get("result", {})
        source = f" of {result['file']}: {result['input']}" if "file" in result else ""
        return Chapter(f"{folder}: {kind}{source}", verdict, sections)


def noise_section(rows: list[Result], baselines: list[Result]) -> Section:
    section = Section(
        "Noise against content",
        (
            "rel is how much noise moves a code, beside how much other content does. Lower is"
            " better, and the data itself has 1."
        ),
    )
    shown = [row for row in rows + baselines if row.get("k") == rows[0].get("k") or row in rows]
    labels = [row["name"] + (f", k {row['k']}" if "k" in row else "") for row in shown]
    _bars(section, "rel", labels, [row["rel"] or 0 for row in shown], len(rows))
    return section.table(rows + baselines, words.NOISE_COLUMNS)


def _bars(section: Section, title: str, labels: list[str], values: list[float], ours: int) -> None:
    with section.plot(title, height=0.9 + 0.28 * len(labels)) as axes:
        bars = axes.barh(
            range(len(labels)),
            values,
            color=[BLUE] * ours + [GREY] * len(labels),
            tick_label=labels,
        )
        axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=2)
        axes.invert_yaxis()
        axes.margins(x=0.2)


def _errors(title: str, result: Result) -> tuple[str, Section]:
    rows: list[Result] = [result | {"name": "trained net"}, *result["baselines"]]
    section = Section(title, result["method"])
    _bars(
        section,
        "Test MSE (lower is better)",
        [row["name"] for row in rows],
        [row["test_mse"] for row in rows],
        1,
    )
    best = min(rows, key=lambda row: row["test_mse"])
    beaten = "" if best is rows[0] else f"; a baseline, {best['name']}, does better than the net"
    return f"{result['verdict']}, as {words.VERDICTS[result['verdict']]}{beaten}", section.table(
        rows, words.ERROR_COLUMNS
    )


def _meter(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    if "test_mse" in result:
        verdict, section = _errors("Error on test data", result)
        return f"Verdict: {verdict}.", [section]
    rows = [{"name": "reservoir"} | row for row in result.get("rows", [])] or [
        result | {"name": "the run"}
    ]
    verdict = f"Verdict: {rows[0]['verdict']}, as {words.VERDICTS[rows[0]['verdict']]}"
    rivals = [row for row in result["baselines"] if (row["rel"] or 9e9) < (rows[0]["rel"] or 0)]
    beaten = (
        f"; {min(rivals, key=lambda row: row['rel'])['name']} has a lower rel" if rivals else ""
    )
    return f"{verdict}{beaten}.", [noise_section(rows, result["baselines"])]


def _anomalies(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    note = (
        f"Normal is {result['normal']}. A score of {result['threshold']:.2f} or more is"
        " significant. Rows count from 0."
    )
    sections = [
        Section("The signal and its anomalies", note).table(
            result["anomalies"][:200], words.FINDING_COLUMNS
        )
    ]
    if gaps := [gap for gap in result["missing"] if gap["samples"] > 2]:
        sections.append(Section("Missing data, not judged").table(gaps, words.FINDING_COLUMNS))
    if labels := result["labels"]:
        sections.append(
            Section("Against the labels").table(
                [labels], {key: key.replace("_", " ") for key in labels}
            )
        )
    return result["verdict"], sections


def _forecast(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    name = "backtest" if result["backtest"] else "validation"
    table = result[name]
    rival = min(table["baselines"], key=table["baselines"].get)
    errors = {"this forecast": table["mse"]} | table["readouts"] | table["baselines"]
    coverage = (
        ""
        if table["coverage"] is None
        else f"Its intervals held {100 * table['coverage']:.0f} % of the values. "
    )
    section = Section(
        f"Error in the {name}",
        coverage + "The validation stretch chose the method, so only a backtest is a fair score.",
    )
    _bars(
        section,
        "MSE, standardised (lower is better)",
        list(errors),
        list(errors.values()),
        1 + len(table["readouts"]),
    )
    verdict = (
        f"At {result['horizon']} steps the forecast has an MSE of {table['mse']:.3g} in the"
        f" {name}, against {table['baselines'][rival]:.3g} for the best baseline, {rival}."
    )
    return verdict, [Section("What comes next"), section]


def _normal(record: Result) -> tuple[str, list[Section]]:
    scores = record["scores"]
    what = (
        f"A model of normal for {', '.join(scores['columns'])}, from {scores['samples']:,} samples"
    )
    sections = [
        Section("Data").table([{"input": line} for line in scores["inputs"]], {"input": "input"})
    ]
    if not scores["predictor"]:
        return f"{what}: too few for the meters.", sections
    verdict, errors = _errors("Predicting the next code", scores["predictor"])
    return f"{what}; its predictor meter says {verdict}.", [
        *_meter({"result": scores["encoder"]})[1],
        errors,
        *sections,
    ]


def _net(record: Result) -> tuple[str, list[Section]]:
    history, section = record["history"], Section("Learning")
    with section.plot("Mean squared error", "epoch") as axes:
        for name, errors in history.items():
            if errors:
                axes.plot(
                    range(1, len(errors) + 1), errors, label=name, marker="." * (len(errors) < 30)
                )
    if not history["validation"]:
        return (
            (
                "This net was fitted without validation data, so its record cannot say how it"
                " does on unseen data."
            ),
            [section],
        )
    return (
        (
            f"This net's validation error went from {history['validation'][0]:.3g} to"
            f" {min(history['validation']):.3g} at best."
        ),
        [section],
    )


_WRITERS: dict[str, Callable[[Result], tuple[str, list[Section]]]] = {
    "meter": _meter,
    "anomalies": _anomalies,
    "forecast": _forecast,
    "signal": _normal,
    "world model": _net,
    "decoder": _net,
}
