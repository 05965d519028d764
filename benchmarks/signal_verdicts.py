"""Anomaly verdicts on public data: `python benchmarks/signal_verdicts.py FOLDER [PART...]`.

FOLDER holds nab/ (CSV files, windows.json, and report.txt with the files to report on), skab/,
tep/runs.npz, and ops/ and ucr/ (series.npz by id, index.csv). `--tune` takes the design's data.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import signal_scores

from jepalab import signal
from jepalab.tables.series import runs_of


def flags(result, rows):
    found = np.zeros(rows, bool)
    for one in result["anomalies"]:
        found[one["start"] : one["end"] + 1] = True
    return found


def t_squared(normal, rows, unseen=None):
    """Flags, cut where 2 % of `unseen` healthy rows are flagged, or else of the normal ones."""
    mean, scale = normal.mean(axis=0), normal.std(axis=0) + 1e-12
    z = (normal - mean) / scale
    precision = np.linalg.inv(z.T @ z / len(z) + 0.01 * np.eye(z.shape[1]))

    def distances(x):
        return (((x - mean) / scale @ precision) * ((x - mean) / scale)).sum(axis=1)

    return distances(rows) > np.quantile(distances(normal if unseen is None else unseen), 0.98)


def by_rows(title, flagged, truth):
    flagged, truth = np.concatenate(flagged), np.concatenate(truth)
    f1 = 2 * (flagged & truth).sum() / (flagged.sum() + truth.sum())
    found, false = flagged[truth].mean(), flagged[~truth].mean()
    print(f"{title}: F1 {f1:.3f}, faulty rows {found:.1%}, healthy rows {false:.1%}", flush=True)


def nab(folder, tune):
    reported, totals = (folder / "nab/report.txt").read_text().split(), {}
    for name, windows in json.loads((folder / "nab/windows.json").read_text()).items():
        if (name in reported) == tune:
            continue
        frame = pl.read_csv(folder / "nab" / name)
        times, x = frame["timestamp"].to_numpy(), frame.select("value").to_numpy().astype(float)
        events = [(times >= a[:19]) & (times <= b[:19]) for a, b in windows]
        truth = np.any([np.zeros(len(x), bool), *events], axis=0)
        ways = {"jepalab": flags(signal.anomalies(frame), len(x))}
        ways["4 deviations"] = np.abs(x[:, 0] - x.mean()) > 4 * x.std()
        for who, own in ways.items():
            real = [truth[a:b].any() for a, b in runs_of(own)]
            counts = sum(own[one].any() for one in events), len(events), sum(real), len(real)
            totals[who] = np.add(totals.get(who, 0), [*counts, own[~truth].sum(), (~truth).sum()])
    for who, (found, events, real, alarms, false, quiet) in totals.items():
        print(
            f"NAB, {who}: {found} of {events} found, {real} of {alarms} real,",
            f"{false / quiet:.2%} of quiet rows flagged",
        )


def skab(folder, tune):
    ours, plain, truth = [], [], []
    for path in sorted(folder.glob("skab/[vo]*.csv")):
        kind, number = path.stem.split("-")
        if (int(number) <= (3 if kind == "valve1" else 7)) == tune:
            frame = pl.read_csv(path, separator=";")
            result = signal.anomalies(frame, train=400)
            x = frame.select(result["columns"]).to_numpy()
            ours.append(flags(result, len(x))[400:])
            plain.append(t_squared(x[:400], x[400:]))
            truth.append(frame["anomaly"].to_numpy()[400:] > 0)
    by_rows("SKAB", ours, truth)
    by_rows("SKAB, T²", plain, truth)


def tep(folder, tune):
    runs = np.load(folder / "tep/runs.npz")
    faults = [runs[key] for key in runs if key != "normal" and (int(key[5:]) <= 11) == tune]
    truth, healthy = (
        [np.arange(len(x)) >= 160 for x in faults],
        np.vstack([x[:160] for x in faults]),
    )
    with tempfile.TemporaryDirectory() as run:
        signal.fit(runs["normal"], out=run)
        by_rows("TEP", [flags(signal.anomalies(x, model=run), len(x)) for x in faults], truth)
        live = [signal.Monitor(run).update(x)["scores"] > 1 for x in faults]
        by_rows("TEP, Monitor", live, truth)
    by_rows("TEP, T²", [t_squared(runs["normal"], x, healthy) for x in faults], truth)


def indexed(folder):
    with (folder / "index.csv").open() as index:
        return np.load(folder / "series.npz"), list(csv.DictReader(index))


def ops(folder, tune):
    """It needs TSB-AD."""
    from TSB_AD.evaluation.basic_metrics import generate_curve

    (series, rows), ours, plain = indexed(folder / "ops"), [], []
    for row in (row for row in rows if (row["use"] == "tune") == tune):
        x, known = series[row["id"]].astype(float), int(row["train_end"])
        labels, scores = (
            series[f"{row['id']}-labels"][known:],
            signal.anomalies(x, train=known)["scores"],
        )
        for found, own in ((ours, scores), (plain, np.abs(x - np.median(x[:known])))):
            if labels.any():
                found.append(
                    generate_curve(labels.astype(int), np.nan_to_num(own[known:]), 100, "opt", 100)[
                        -1
                    ]
                )
    print(f"ops: VUS-PR {np.mean(ours):.3f}; distance from the median {np.mean(plain):.3f}")


def ucr(folder, _):
    cases = signal_scores.archive(folder)
    signal.anomalies(cases[0][0], train=5000)  # compiles
    hits, seconds = signal_scores.top_1(cases, signal_scores.ours())
    print(f"UCR: top-1 {hits.sum()} of {len(hits)}, in {seconds:.1f} s")


def monitor(*_):
    rows = np.random.default_rng(0).normal(size=(200_000, 8))
    with tempfile.TemporaryDirectory() as run:
        signal.fit(rows[:5000], out=run)
        (watching := signal.Monitor(run)).update(rows[:10])
        for size, count in ((1, 2000), (1000, len(rows))):
            began = time.perf_counter()
            for first in range(0, count, size):
                watching.update(rows[first : first + size])
            print(f"Monitor, blocks of {size}: {count / (time.perf_counter() - began):,.0f} rows/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["nab", "skab", "tep", "ops", "ucr", "monitor"])
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    for part in options.parts:
        globals()[part](options.folder, options.tune)
