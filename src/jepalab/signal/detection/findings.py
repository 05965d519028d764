"""`signal anomalies`: read, search, and say where, when and in which channel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from jepalab import runs
from jepalab.arguments import checked
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import AnyPath
from jepalab.outputs import PICTURES, output
from jepalab.signal import frames, several
from jepalab.signal.detection import normal, stored
from jepalab.signal.detection.checks import check_sensitivity
from jepalab.signal.detection.labels import tally
from jepalab.signal.detection.search import Detections, Finding, search
from jepalab.tables import stacks
from jepalab.tables.series import Channel, Series, of_table
from jepalab.tables.sources import Source
from jepalab.tables.table import Columns, Table

_TABLES = (".csv", ".npy", ".parquet")
MAX_TOP = 10_000
_OF_LEVEL, _NEARLY_ALL = ("range", "calendar", "relation"), 0.9


@checked
def anomalies(
    data: Source,
    *,
    columns: Columns = (),
    by: Columns = None,
    time: str | int | None = None,
    train: Any = None,
    model: AnyPath | stored.NormalModel | None = None,
    top: int | None = None,
    sensitivity: float = 1,
    labels: str | int | None = None,
    plot: AnyPath | None = None,
    scores: AnyPath | None = None,
    out: AnyPath | None = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
    watch: Callable[[float, str], None] | None = None,
) -> dict[str, Any]:
    """Find where a signal is unlike normal.

    The stretches least like normal, worst first, and `scores`, an array with one for each row.

    Normal is the first `train` rows (or those before that date), a stored `model`, or else the rest
    of the data. All scores are multiplied by `sensitivity`. Data of several series gives `results`,
    with such a dict for each, and `scores` for all rows.
    """
    if train is not None and model is not None:
        raise InputError("`train=` and `model=` both say what is normal; give one")
    if top is not None:
        check_range("`top=`", top, 1, MAX_TOP)
    check_sensitivity(sensitivity)
    with runs.claim_any(out, force, model) as run:  # first: other outputs may go in its folder
        picture = None if plot is None else output(plot, PICTURES, force, data)
        table = None if scores is None else output(scores, _TABLES, force, data)
        kept = None if model is None else stored.load(model)
        encode = (kept.encoder if kept else normal.reservoir(check_seed(seed))).encode
        judged: list[tuple[Series, Detections, int | None, dict[str, Any]]] = []

        def job(part: Table) -> dict[str, Any]:
            series = (kept.of_table if kept else of_table)(part, columns, labels)
            known = None if train is None else series.normal_samples(train, leave=8)
            found = search(series, encode, kept, known, top, sensitivity, watch)
            judged.append((series, found, known, result := _result(series, found, kept, known)))
            return result

        parts = stacks.read(data, dates, by, time)
        each_row = np.full(parts[0].rows or parts[0].height, np.nan, np.float32)
        result = several.results(parts, job)
        for series, found, *_ in judged:
            rows = series.timeline.file_rows
            each_row[slice(None) if rows is None else rows] = series.timeline.by_row(found.scores)
        if picture or run:
            from jepalab.signal import pictures

            series, found, known, worst = max(judged, key=lambda one: np.fmax.reduce(one[1].scores))
            verdict = (f"{worst['series']}: " if "series" in worst else "") + worst["verdict"]
            references = _normal_data(series, kept, known)
            figure = pictures.anomalies(series, found, verdict, references, known)
            pictures.save(figure, picture, run, "anomalies", result)
        if table and table.kind == "npy":
            table.write_array(each_row)
        elif table:
            frames.write(pl.concat(_score_rows(*one[:2]) for one in judged).sort("row"), table)
    return result | {"scores": each_row}


def _result(
    series: Series, found: Detections, kept: stored.NormalModel | None, known: int | None
) -> dict[str, Any]:
    def described(one: Finding) -> dict[str, Any]:
        keys = "score", "significant", "channel", "kind", "check"
        where = series.timeline.stretch(one.start, one.stop, peak=one.peak)
        return (
            {key: getattr(one, key) for key in keys}
            | where
            | {"channel_scores": one.channel_scores}
        )

    first, listed = known or 0, [(one.start, one.stop) for one in found.findings]
    normal_part = f"the first {known:,} samples" if known else "the rest"
    away = [one for one in found.findings if one.significant and one.check in _OF_LEVEL]
    is_elsewhere = sum(one.stop - one.start for one in away) >= _NEARLY_ALL * (len(series) - first)
    result = series.describe() | {
        "anomalies": list(map(described, found.findings)),
        "near_misses": list(map(described, found.near_misses)),
        "other_operating_point": bool(kept or known) and is_elsewhere,
        "threshold": found.threshold,
        "normal": str(kept.folder) if kept else normal_part,
        "windows": found.windows,
        "labels": tally(series, listed, _normal_data(series, kept, known), first),
    }
    return result | {"verdict": _verdict(result)}


def _normal_data(
    series: Series, kept: stored.NormalModel | None, known: int | None
) -> list[Channel]:
    return kept.channels if kept else [one[:known] for one in series.channels]


def _verdict(result: dict[str, Any]) -> str:
    count = sum(one["significant"] for one in result["anomalies"])
    if not count:
        return "Nothing is significantly unlike normal."
    one = result["anomalies"][0]
    if result["other_operating_point"]:
        longest = max(result["anomalies"], key=lambda one: one["end"] - one["start"])
        return (
            "Nearly all of it is at another operating point than normal, most of all in"
            f" {longest['channel']}. If that is no fault, learn normal from data like this too."
        )
    when = f" (peak at {one['peak_time']})" if isinstance(one.get("peak_time"), str) else ""
    how_many = (
        "One stretch is unlike normal:"
        if count == 1
        else f"{count:,} stretches are unlike normal; the worst is"
    )
    rows = "rows {start} to {end}" if one["start"] < one["end"] else "row {start}"
    return f"{how_many} {rows.format(**one)}{when}, in {one['channel']}."


def _score_rows(series: Series, found: Detections) -> pl.DataFrame:
    line = series.timeline
    rows = np.arange(len(series)) if line.rows is None else line.rows
    columns = {"row": rows if line.file_rows is None else line.file_rows[rows]}
    columns |= {} if line.times is None else {"time": line.times}
    filled = np.logical_or.reduce([one.filled for one in series.channels])
    frame = pl.DataFrame(
        columns | {"score": found.scores, "channel": found.blame, "filled": filled}
    )
    return frame.filter(rows >= 0).with_columns(pl.col("score").fill_nan(None))
