"""Chapters on stored meters, signal analyses and models of the cube."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from jepalab import runs, words
from jepalab.errors import InputError
from jepalab.reports.page import Chapter, Section

Result = dict[str, Any]


def chapter(folder: Path, kind: str) -> Chapter:
    if kind not in _WRITERS:
        raise InputError(f"{folder} holds a {kind} run, which this jepalab cannot report on")
    stored = runs.load(folder, kind)
    with runs.reading(folder):
        is_of_several = "results" in stored.record.get("result", {})
        verdict, sections = (_several if is_of_several else _WRITERS[kind])(stored.record)
        if "picture" in stored.tensors:
            sections[0].picture(stored.tensors["picture"].tobytes(), verdict, wide=True)
        result = stored.record.get("result", {})
        source = f" of {result['file']}: {result['input']}" if "file" in result else ""
        return Chapter(f"{folder}: {kind}{source}", verdict, sections)


def _errors(result: Result, title: str) -> tuple[str, Section]:
    rival = words.better_baseline(result)
    beaten = f"; a baseline, {rival}, does better than the net" if rival else ""
    section = Section.of(words.error_exhibit(result, title))
    return words.explained(result["verdict"]) + beaten, section


def _noise(result: Result) -> tuple[str, Section]:
    first, note = words.noise_rows(result)[0], "How much noise moves a code, over other content."
    verdict = words.explained(first["verdict"])
    alike = (row for row in result["baselines"] if row.get("k") == first.get("k"))
    if rivals := [row for row in alike if (row["rel"] or 9e9) < (first["rel"] or 0)]:
        verdict += f"; {min(rivals, key=lambda row: row['rel'])['name']} has a lower rel"
    return verdict, Section.of(words.noise_exhibit(result, note))


def _meter(record: Result) -> tuple[str, list[Section]]:
    name, result = record["meter"], record["result"]
    is_noise = name in ("encoder", "code")
    verdict, section = _noise(result) if is_noise else _errors(result, "Error on test data")
    return f"The {name} meter says: {verdict}.", [section]


def _anomalies(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    exhibits = words.anomaly_exhibits(result)
    return result["verdict"], [Section.of(replace(x, rows=x.rows[:200])) for x in exhibits]


def _forecast(record: Result) -> tuple[str, list[Section]]:
    result = record["result"]
    name = "backtest" if result["backtest"] else "validation"
    if not (table := result[name]):
        return "The series is too short to test a forecast on.", [Section("What comes next")]
    rival = min(table["baselines"], key=table["baselines"].get)
    note = "The validation stretch weighed the methods, so only a backtest is a fair score."
    if table["coverage"] is not None:
        note = f"Its intervals held {100 * table['coverage']:.0f} % of the values. {note}"
    title = f"Error in the {name} (standardised; lower is better)"
    section = Section.of(words.forecast_exhibit(table, title, note))
    verdict = (
        f"At {result['horizon']} steps the forecast has an MSE of {table['mse']:.3g} in the"
        f" {name}, against {table['baselines'][rival]:.3g} for the best baseline, {rival}."
    )
    return verdict, [Section("What comes next"), section]


def _several(record: Result) -> tuple[str, list[Section]]:
    """Anomalies or forecasts for a file of several series."""
    results = record["result"]["results"]
    rows = [
        {"series": one["series"]}
        | {"verdict": one.get("error") or one.get("verdict") or _forecast({"result": one})[0]}
        for one in results[:200]
    ]
    exhibit = words.Exhibit("Each series", rows, {"series": "series", "verdict": "result"})
    return f"{results[0]['file']} holds {len(results):,} series.", [Section.of(exhibit)]


def _normal(record: Result) -> tuple[str, list[Section]]:
    scores = record["scores"]
    what = (
        f"A model of normal for {', '.join(scores['columns'])}, from {scores['samples']:,} samples"
    )
    inputs = [{"input": line} for line in scores["inputs"]]
    sections = [Section.of(words.Exhibit("Data", inputs, {"input": "input"}))]
    if not scores["predictor"]:
        return f"{what}: too few for the meters.", sections
    verdict, errors = _errors(scores["predictor"], "Predicting the next code")
    sections = [_noise(scores["encoder"])[1], errors, *sections]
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
