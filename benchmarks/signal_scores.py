"""Anomalies and forecasts on public data: `python benchmarks/signal_scores.py FOLDER [PART...]`.

FOLDER holds ucr/ (series.npz by id, index.csv), nab/ (CSV files, windows.json), skab/ and ett/.
The parts are ucr, significance, sources, stumpy (needs `stumpy`), nab, skab and ett.
"""

import argparse
import csv
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, spread

from jepalab import signal
from jepalab.signal.detection import normal
from jepalab.signal.detection.search import search
from jepalab.signal.prediction.forecasts import forecast_series
from jepalab.tables.series import load

READINGS = {
    "shape": ["shape"],
    "texture": ["texture"],
    "shape, surprise": ["shape", "surprise"],
    "shape, texture": ["shape", "texture"],
    "shape, contour, texture": ["shape", "contour", "texture"],
    "all but level": ["shape", "contour", "texture", "surprise"],
    "all five": ["shape", "contour", "texture", "level", "surprise"],
}


def archive(folder):
    series = np.load(folder / "ucr/series.npz")
    with (folder / "ucr/index.csv").open() as index:
        return [
            (
                series[row["id"]].astype(float),
                *(int(row[k]) for k in ("train_end", "start", "end")),
                re.sub(r"^(DISTORTED|NOISE)?\d?", "", row["name"])[:4],
            )
            for row in csv.DictReader(index)
        ]


def top_1(cases, peak):
    began = time.perf_counter()
    hits = [start - 100 <= peak(x, n) <= end + 100 for x, n, start, end, _ in cases]
    return np.array(hits), time.perf_counter() - began


def ours(**options):
    return lambda x, n: signal.anomalies(x, train=n, top=1, **options)["anomalies"][0]["peak"]


def altered(encode=None, readings=normal.READINGS):
    """With another encoder, or with only some of the readings."""
    encode = encode or normal.reservoir(0).encode
    return lambda x, n: search(load(x), encode, None, n, 1, readings).findings[0].peak


def ucr(folder):
    cases = archive(folder)
    print("codes, five seeds:", spread([top_1(cases, ours(seed=s))[0].mean() for s in range(5)]))
    print("raw windows:", top_1(cases, altered(encode=lambda fields: fields))[0].mean())


def significance(folder):
    cases = archive(folder)
    found = [(signal.anomalies(x, train=n)["anomalies"], a, b) for x, n, a, b, _ in cases]
    near = [[a - 100 <= one["end"] and one["start"] <= b + 100 for one in f] for f, a, b in found]
    print("anomaly significant:", np.mean([any(marks) for marks in near]))
    print("series with another significant stretch:", np.mean([not all(marks) for marks in near]))
    alone = top_1(cases, lambda x, _: signal.anomalies(x, top=1)["anomalies"][0]["peak"])
    print("top-1 without --train:", alone[0].mean())
    quiet = [not signal.anomalies(x[:n])["anomalies"] for x, n, *_ in cases]
    print("normal parts alone reported clean:", np.mean(quiet))


def sources(folder):
    """Choose the readings on all sources but one, and score that one."""
    cases = archive(folder)
    source = np.array([case[-1] for case in cases])
    hits = np.array([top_1(cases, altered(readings=used))[0] for used in READINGS.values()])
    for name, row in zip(READINGS, hits, strict=True):
        print(f"{name}: {row.mean():.3f}")
    held = {s: hits[hits[:, source != s].mean(axis=1).argmax(), source == s] for s in set(source)}
    print(f"each of {len(held)} sources left out: {np.concatenate(list(held.values())).mean():.3f}")
    print(f"the same, by source: {np.mean([one.mean() for one in held.values()]):.3f}")


def stumpy(folder):
    """The test part's matrix profile against the normal part: less work than a self-join."""
    import stumpy

    def profile(window):
        def peak(x, n):
            distances = stumpy.stump(x[n:], window, x[:n], ignore_trivial=False)[:, 0].astype(float)
            return n + np.nan_to_num(distances, posinf=0).argmax() + window // 2

        return peak

    cases = archive(folder)
    for name, peak in {
        "jepalab": ours(),
        "STUMPY, 100": profile(100),
        "STUMPY, 50": profile(50),
    }.items():
        top_1(cases[3:4], peak)  # compiles
        hits, seconds = top_1(cases, peak)
        print(f"{name}: top-1 {hits.mean():.3f} in {seconds:.1f} s", flush=True)


def labelled(frames, train):
    """Beside the rows farthest from the median, as many as jepalab lists."""
    totals = []
    for frame in frames:
        known = train(frame)
        result = signal.anomalies(frame, labels="anomaly", train=known)
        marks = frame["anomaly"].to_numpy() > 0
        events = np.cumsum(np.diff(marks, prepend=False) & marks) * marks
        x = frame.select(result["columns"]).to_numpy().astype(float)
        far = (np.abs(x - np.median(x[:known], axis=0)) / x[:known].std(axis=0)).max(axis=1)
        far[: known or 0], picks = 0, []
        for _ in range(max(len(result["anomalies"]), result["labels"]["labelled"])):
            picks.append(at := far.argmax())
            far[max(at - 100, 0) : at + 100] = 0
        count = result["labels"]["labelled"]
        best = signal.anomalies(frame, labels="anomaly", train=known, top=count)["labels"]["hits"]
        totals.append([*result["labels"].values(), best, len(set(events[picks[:count]]) - {0})])
    names = "labelled", "hits", "misses", "false alarms", "hits with --top", "farthest rows' hits"
    print(dict(zip(names, np.sum(totals, axis=0).tolist(), strict=True)))


def nab(folder):
    frames = []
    for name, windows in json.loads((folder / "nab/windows.json").read_text()).items():
        inside = [
            pl.col("timestamp").is_between(pl.lit(a[:19]), pl.lit(b[:19])) for a, b in windows
        ]
        frames.append(
            pl.read_csv(folder / "nab" / name).with_columns(anomaly=pl.any_horizontal(inside))
        )
    labelled(frames, lambda frame: None)


def skab(folder):
    frames = [pl.read_csv(path, separator=";") for path in sorted(folder.glob("skab/*.csv"))]
    labelled(frames, lambda frame: 400)


def ett(folder):
    """The usual 12, 4 and 4 months are 60, 20 and 20 % of the first 14,400 rows."""
    frame = pl.read_csv(folder / "ett/ETTh1.csv").head(14_400)
    with tempfile.TemporaryDirectory() as scratch:
        frame.write_csv(path := Path(scratch, "ett.csv"))
        result = command("signal", "forecast", path, "--horizon", 96, "--backtest")
    print(result["backtest"], f"{result['wall_seconds']:.1f} s")
    print(
        "fitted on 12 months only:",
        forecast_series(load(frame), None, 96, True, 0.9, 0, refit=False)["backtest"],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["ucr", "significance", "sources", "stumpy", "nab", "skab", "ett"],
    )
    options = parser.parse_args()
    for part in options.parts:
        print(part.upper(), flush=True)
        globals()[part](options.folder)
