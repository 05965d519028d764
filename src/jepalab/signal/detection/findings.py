"""`signal anomalies`: read, search, and say where, when and in which channel."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats32
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import AnyPath
from jepalab.outputs import MAKER, Output, output
from jepalab.signal.detection import normal, stored
from jepalab.signal.detection.checks import check_sensitivity
from jepalab.signal.detection.labels import tally
from jepalab.signal.detection.search import Detections, Finding, search
from jepalab.tables.roles import Columns
from jepalab.tables.series import Channel, Series, load
from jepalab.tables.sources import Source

PICTURES = (".png", ".svg", ".pdf")
_TABLES = (".csv", ".npy", ".parquet")
MAX_TOP = 10_000
_OF_LEVEL, _NEARLY_ALL = ("range", "calendar", "relation"), 0.9


@checked
def anomalies(
    data: Source,
    *,
    columns: Columns = (),
    train: Any = None,
    model: AnyPath | None = None,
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
    """The stretches least like normal, worst first, and `scores`, an array with one for each row.

    Normal is the first `train` rows (or those before that date), a stored `model`, or else the rest
    of the data. All scores are multiplied by `sensitivity`.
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
        series = (kept.open if kept else load)(data, columns, labels, dates)
        known = None if train is None else series.normal_samples(train, leave=8)
        encode = (kept.encoder if kept else normal.reservoir(check_seed(seed))).encode
        found = search(series, encode, kept, known, top, sensitivity, watch)
        result = _result(series, found, kept, known)
        if picture or run:
            from jepalab.signal import pictures

            references = _normal_data(series, kept, known)
            figure = pictures.anomalies(series, found, result["verdict"], references, known)
            pictures.save(figure, picture, run, "anomalies", result)
        if table:
            _write_scores(table, series, found.scores, found.blame)
    return result | {"scores": series.timeline.by_row(found.scores)}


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
    return f"{how_many} rows {one['start']} to {one['end']}{when}, in {one['channel']}."


def _write_scores(table: Output, series: Series, worst: Floats32, blame: Any) -> None:
    """Numbers alone, since a spreadsheet would run a column name such as =1+1."""
    line = series.timeline
    with table.open() as file:
        if table.kind == "npy":
            np.save(file, line.by_row(worst))
            return
        columns = {"row": np.arange(len(series)) if line.rows is None else line.rows}
        columns |= {} if line.times is None else {"time": line.times}
        filled = np.logical_or.reduce([one.filled for one in series.channels])
        frame = pl.DataFrame(columns | {"score": worst, "channel": blame, "filled": filled})
        frame = (
            frame.filter(pl.col("row") >= 0)
            .sort("row")
            .with_columns(pl.col("score").fill_nan(None))
        )
        if table.kind == "csv":
            frame.write_csv(file)
        else:  # through memory, since Polars reports a full disk as an error of its own
            frame.write_parquet(packed := io.BytesIO(), metadata={"creator": MAKER})
            file.write(packed.getbuffer())
