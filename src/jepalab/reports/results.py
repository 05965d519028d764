"""Chapters on stored meters, signal analyses and models of the cube."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jepalab import runs, words
from jepalab.drawing import BLUE, GREY
from jepalab.errors import InputError
from jepalab.reports.page import Chapter, Section

Result = dict[str, Any]


def chapter(folder: Path, kind: str) -> Chapter:
    if kind not in _WRITERS:
        raise InputError(f"{folder} holds a {kind} run, which this jepalab cannot report on")
    stored = runs.load(folder, kind)
    with runs.reading(folder):
        verdict, sections = _WRITERS[kind](stored.record)
        if "picture" in stored.tensors:
            sections[0].picture(stored.tensors["picture"].tobytes(), verdict, wide=True)
        result = stored.record.get("result", {})
        source = f" of {result['file']}: {result['input']}" if "file" in result else ""
        return Chapter(f"{folder}: {kind}{source}", verdict, sections)


def noise_section(result: Result) -> Section:
    note = (
        "rel is how much noise moves a code, beside how much other content does. Lower is better,"
        " and the data itself has 1."
    )
    section = Section("Noise against content", note)
    rows, baselines = words.noise_rows(result), result["baselines"]
    shown = [row for row in rows + baselines if row.get("k") == rows[0].get("k") or row in rows]
    labels = [row["name"] + (f", k {row['k']}" if "k" in row else "") for row in shown]
    values = {label: row["rel"] or 0 for label, row in zip(labels, shown, strict=True)}
    _bars(section, "rel", values, len(rows))
    return section.table(rows + baselines, words.NOISE_COLUMNS)


def _bars(section: Section, title: str, values: dict[str, float], ours: int) -> None:
    """The first `ours` are drawn in colour, and the baselines after them in grey."""
    with section.plot(title, height=0.9 + 0.28 * len(values)) as axes:
        colours = [BLUE] * ours + [GREY] * len(values)
        bars = axes.barh(list(values), list(values.values()), color=colours)
        axes.bar_label(bars, [f"{value:.3g}" for value in values.values()], padding=2)
        axes.invert_yaxis()
        axes.margins(x=0.2)


def _errors(title: str, result: Result) -> tuple[str, Section]:
    rows, section = words.error_rows(result), Section(title, result["method"])
    _bars(section, "Test MSE (lower is better)", {x["name"]: x["test_mse"] for x in rows}, 1)
    best = min(rows, key=lambda row: row["test_mse"])
    beaten = "" if best is rows[0] else f"; a baseline, {best['name']}, does better than the net"
    return words.explained(result["verdict"]) + beaten, section.table(rows, words.ERROR_COLUMNS)


def _meter(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    if "test_mse" in result:
        verdict, section = _errors("Error on test data", result)
        name = "world" if "identity" in result else "compression"
        name = "predictor" if "hop" in result else name
        return f"The {name} meter says: {verdict}.", [section]
    first = words.noise_rows(result)[0]
    name = "encoder" if "rows" in result else "code"
    verdict = f"The {name} meter says: {words.explained(first['verdict'])}"
    if rivals := [row for row in result["baselines"] if (row["rel"] or 9e9) < (first["rel"] or 0)]:
        verdict += f"; {min(rivals, key=lambda row: row['rel'])['name']} has a lower rel"
    return f"{verdict}.", [noise_section(result)]


def _anomalies(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    note = (
        f"Normal is {result['normal']}. A score of {result['threshold']:.2f} or more is"
        " significant. Rows count from 0."
    )
    sections = [Section("The signal and its anomalies", note)]
    sections[0].table(result["anomalies"][:200], words.FINDING_COLUMNS)
    if gaps := words.unjudged(result):
        sections.append(Section("Missing data, not judged").table(gaps, words.FINDING_COLUMNS))
    if labels := result["labels"]:
        columns = {key: key.replace("_", " ") for key in labels}
        sections.append(Section("Against the labels").table([labels], columns))
    return result["verdict"], sections


def _forecast(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    name = "backtest" if result["backtest"] else "validation"
    table = result[name]
    rival = min(table["baselines"], key=table["baselines"].get)
    note = "The validation stretch chose the method, so only a backtest is a fair score."
    if table["coverage"] is not None:
        note = f"Its intervals held {100 * table['coverage']:.0f} % of the values. {note}"
    section, errors = Section(f"Error in the {name}", note), words.forecast_errors(table)
    _bars(section, "MSE, standardised (lower is better)", errors, 1 + len(table["readouts"]))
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
    sections = [noise_section(scores["encoder"]), errors, *sections]
    return f"{what}; its predictor meter says: {verdict}.", sections


def _net(record: Result) -> tuple[str, list[Section]]:
    history, section = record["history"], Section("Learning")
    with section.plot("Mean squared error", "epoch") as axes:
        for name, errors in history.items():
            if errors:
                axes.plot(
                    range(1, len(errors) + 1), errors, label=name, marker="." * (len(errors) < 30)
                )
    if held := history["validation"]:
        verdict = f"This net's validation error went from {held[0]:.3g} to {min(held):.3g} at best."
    else:
        verdict = (
            "This net was fitted without validation data, so its record cannot say how it does on"
            " unseen data."
        )
    return verdict, [section]


_WRITERS: dict[str, Callable[[Result], tuple[str, list[Section]]]] = {
    "meter": _meter,
    "anomalies": _anomalies,
    "forecast": _forecast,
    "signal": _normal,
    "world model": _net,
    "decoder": _net,
}
