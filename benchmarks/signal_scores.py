"""Anomalies and forecasts on public data: `python benchmarks/signal_scores.py FOLDER [PART...]`.

FOLDER holds ucr/ (series.npz by id, index.csv) and ett/.
The parts are ucr, significance, stumpy (needs `stumpy`) and ett.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, spread

from jepalab import signal
from jepalab.signal.detection.search import search
from jepalab.signal.prediction.forecasts import forecast_series
from jepalab.tables.series import load


def archive(folder):
    series = np.load(folder / "ucr/series.npz")
    with (folder / "ucr/index.csv").open() as index:
        return [
            (
                series[row["id"]].astype(float),
                *(int(row[k]) for k in ("train_end", "start", "end")),
            )
            for row in csv.DictReader(index)
        ]


def top_1(cases, peak):
    began = time.perf_counter()
    hits = [start - 100 <= peak(x, n) <= end + 100 for x, n, start, end in cases]
    return np.array(hits), time.perf_counter() - began


def ours(**options):
    return lambda x, n: signal.anomalies(x, train=n, top=1, **options)["anomalies"][0]["peak"]


def raw_windows(x, n):
    return search(load(x), lambda fields: fields, None, n, 1).findings[0].peak


def ucr(folder):
    cases = archive(folder)
    print("codes, five seeds:", spread([top_1(cases, ours(seed=s))[0].mean() for s in range(5)]))
    print("raw windows:", top_1(cases, raw_windows)[0].mean())


def significance(folder):
    cases = archive(folder)
    found = [(signal.anomalies(x, train=n)["anomalies"], a, b) for x, n, a, b in cases]
    near = [[a - 100 <= one["end"] and one["start"] <= b + 100 for one in f] for f, a, b in found]
    print("anomaly significant:", np.mean([any(marks) for marks in near]))
    print("series with another significant stretch:", np.mean([not all(marks) for marks in near]))
    alone = top_1(cases, lambda x, _: signal.anomalies(x, top=1)["anomalies"][0]["peak"])
    print("top-1 without --train:", alone[0].mean())
    quiet = [not signal.anomalies(x[:n])["anomalies"] for x, n, *_ in cases]
    print("normal parts alone reported clean:", np.mean(quiet))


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


def ett(folder):
    """The usual 12, 4 and 4 months are 60, 20 and 20 % of the first 14,400 rows."""
    frame = pl.read_csv(folder / "ett/ETTh1.csv").head(14_400)
    with tempfile.TemporaryDirectory() as scratch:
        frame.write_csv(path := Path(scratch, "ett.csv"))
        result = command("signal", "forecast", path, "--horizon", 96, "--backtest")
    print(result["backtest"], f"{result['wall_seconds']:.1f} s")
    print(
        "fitted on 12 months only:",
        forecast_series(load(frame), None, 96, True, 0.9, 0, refit=False)[0]["backtest"],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["ucr", "significance", "stumpy", "ett"],
    )
    options = parser.parse_args()
    for part in options.parts:
        print(part.upper(), flush=True)
        globals()[part](options.folder)
