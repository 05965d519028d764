"""Time and memory as files grow: `python benchmarks/signal_size.py [ROWS...]`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import command


def write(path, rows):
    rng, t = np.random.default_rng(0), np.arange(rows)
    x = np.sin(t / 11) + 0.5 * np.sin(t / 47) + rng.normal(0, 0.1, rows)
    x[rows * 3 // 4 :][:100] *= 0.3
    x[rng.integers(rows, size=rows // 1000)] = np.nan
    times = np.datetime64("2026-01-01", "ms") + (t + 50 * (t > rows // 3)) * np.timedelta64(1, "s")
    pl.DataFrame({"time": times, "value": x.round(4)}, nan_to_null=True).write_csv(path)


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or (10_000, 1_000_000, 10_000_000)):
        with tempfile.TemporaryDirectory() as scratch:
            write(path := Path(scratch, "a.csv"), rows)
            for job in (["anomalies"], ["forecast", "--horizon", 96]):
                result = command("signal", *job, path)
                found = [one["peak"] - rows * 3 // 4 for one in result.get("anomalies", [])]
                cost = f"{result['wall_seconds']:.1f} s, {result['outside_memory_mb']:.0f} MB"
                print(f"{rows:,} rows, {job[0]}: {cost}", found or "", flush=True)
