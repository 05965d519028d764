"""`signal anomalies`: judge each channel, and say where, when and which."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from jepalab import runs
from jepalab.arguments import checked
from jepalab.arrays import Floats32
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import AnyPath
from jepalab.outputs import MAKER, Output, output
from jepalab.signal import normal, stored, stretches
from jepalab.signal.gauges import Encode
from jepalab.signal.roles import Columns
from jepalab.signal.series import Channel, Series, load, runs_of
from jepalab.signal.sources import Source

PICTURES = (".png", ".svg", ".pdf")
_TABLES = (".csv", ".npy", ".parquet")
MAX_TOP = 10_000

Found = tuple[dict[str, Any], int, int, int]  # a finding, and its start, stop and peak as samples


@checked
def anomalies(
    data: Source,
    *,
    columns: Columns = (),
    train: Any = None,
    model: AnyPath | None = None,
    top: int | None = None,
    labels: str | int | None = None,
    plot: AnyPath | None = None,
    scores: AnyPath | None = None,
    out: AnyPath | None = None,
    force: bool = False,
    dates: str | None = None,
    seed: int = 0,
    watch: Callable[[float, str], None] | None = None,
    encode: Encode | None = None,
    meters: Sequence[str] = normal.METERS,
) -> dict[str, Any]:
    """The stretches least like normal, worst first, and `scores`, an array with one for each row.

    Normal is the first `train` rows (or those before that date), a stored `model`, or else the rest
    of the data. For experiments, `encode` replaces the reservoir and `meters` picks the readings.
    """
    if train is not None and model is not None:
        raise InputError("--train and --model both say what is normal; give one")
    if top is not None:
        check_range("--top", top, 1, MAX_TOP)
    with runs.claim_any(out, force, model) as run:  # first: other outputs may go in its folder
        picture = None if plot is None else output(plot, PICTURES, force, data)
        table = None if scores is None else output(scores, _TABLES, force, data)
        kept = None if model is None else stored.load(model)
        series = (kept.open if kept else load)(data, columns, labels, dates)
        known = None if train is None else series.normal_samples(train, leave=8)
        encode = encode or (kept.encoder if kept else normal.reservoir(check_seed(seed))).encode
        result, found, worst, blame = _search(series, kept, known, top, encode, meters, watch)
        if picture or run:
            from jepalab.signal import pictures

            references = kept.channels if kept else [one[:known] for one in series.channels]
            figure = pictures.anomalies(series, worst, found, result, references, known)
            pictures.save(figure, picture, run, "anomalies", result)
        if table:
            _write_scores(table, series, worst, blame)
    return result | {"scores": series.timeline.by_row(worst)}


def _search(
    series: Series,
    kept: stored.Model | None,
    known: int | None,
    top: int | None,
    encode: Encode,
    meters: Sequence[str],
    watch: Callable[[float, str], None] | None,
) -> tuple[dict[str, Any], list[Found], Floats32, Any]:
    """The result, its findings, and each sample's worst score and the channel that has it."""

    def judge(channel: Channel) -> tuple[normal.Normal, normal.Verdicts]:
        if kept:
            return (learned := kept.normals[channel.name]), learned.judge(channel, encode)
        if known:
            return normal.fit_start(channel, encode, known, meters)
        return normal.fit(channel, encode, False, meters)

    worst, blame = np.full(len(series), np.nan, np.float32), np.zeros(len(series), np.uint8)
    flats, windows = [], set()
    with threadpool_limits(1, "blas"):  # its idle threads would spin on the kernels' cores
        for index, channel in enumerate(series.channels):
            if watch:
                watch(index / len(series.channels), f"channel {index + 1}")
            learned, verdicts = judge(channel)
            blame[(verdicts.scores > worst) | np.isnan(worst)] = index
            np.fmax(worst, verdicts.scores, out=worst)
            flats += [
                (max(a, known or 0), b, index)
                for a, b in runs_of(verdicts.flat).tolist()
                if b > (known or 0)
            ]
            windows |= {gauge.window for gauge in learned.gauges}

    # The more there is to look at, the higher chance alone reaches.
    looks = (len(series) - (known or 0)) * len(series.channels) / min(learned.samples, 10_000)
    threshold = 1 + 0.04 * math.log2(max(looks, 1))
    found = _findings(series, worst, blame, flats, known or 0, threshold, top)
    normal_part = f"the first {known:,} samples" if known else "the rest"
    result = series.describe() | {
        "anomalies": [one | series.stretch(a, b, peak=peak) for one, a, b, peak in found],
        "threshold": threshold,
        "normal": str(kept.folder) if kept else normal_part,
        "windows": sorted(windows),
        "labels": _tally(series, found, known or 0),
    }
    return result | {"verdict": _verdict(result)}, found, worst, blame


def _findings(
    series: Series,
    worst: Floats32,
    blame: Any,
    flats: list[tuple[int, int, int]],
    first: int,
    threshold: float,
    top: int | None,
) -> list[Found]:
    def finding(score: float, channel: int, kind: str) -> dict[str, Any]:
        name = series.channels[channel].name
        return {"score": score, "significant": score >= threshold, "channel": name, "kind": kind}

    hills = (
        np.array(stretches.above(worst[first:], threshold, top or 0), int).reshape(-1, 3) + first
    )
    found = [
        (finding(float(worst[at]), blame[at], "unusual"), a, b, at) for a, b, at in hills.tolist()
    ]
    # A stuck sensor has no windows to score. It is certain but plain to see, so it comes last.
    found += [(finding(threshold, channel, "flat"), a, b, a) for a, b, channel in flats]
    found.sort(key=lambda one: -one[0]["score"])
    if top and len(found) < top:
        raise InputError(
            f"--top {top}: {series.name} has only {len(found)} rows that can be judged"
        )
    return found[:top]


def _tally(series: Series, found: list[Found], first: int) -> dict[str, int] | None:
    """A hit is a labelled stretch that a listed one overlaps."""
    if series.labels is None:
        return None
    listed = np.zeros(len(series), bool)
    for _, start, stop, _ in found:
        listed[start:stop] = True
    events = [(start, stop) for start, stop in runs_of(series.labels) if stop > first]
    hits = sum(bool(listed[start:stop].any()) for start, stop in events)
    false = sum(not series.labels[start:stop].any() for _, start, stop, _ in found)
    return {
        "labelled": len(events),
        "hits": hits,
        "misses": len(events) - hits,
        "false_alarms": false,
    }


def _verdict(result: dict[str, Any]) -> str:
    count = sum(one["significant"] for one in result["anomalies"])
    if not count:
        return "Nothing is significantly unlike normal."
    one = result["anomalies"][0]
    when = f" ({one['start_time']})" if isinstance(one.get("start_time"), str) else ""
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
