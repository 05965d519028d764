"""A made-up pump, so that every command can be tried with no download."""

from typing import Any

import numpy as np
import polars as pl

from jepalab.arguments import checked
from jepalab.errors import check_seed
from jepalab.folders import AnyPath
from jepalab.outputs import output

ROWS = 12_000
FAULTS = {"pressure": (7300, 7360), "vibration": (9800, 10_000)}


def frame(seed: int = 0, faults: bool = True) -> pl.DataFrame:
    """A reading a minute. One stroke loses its peak, and later a bearing rattles."""
    rng, t = np.random.default_rng([check_seed(seed), 200]), np.arange(ROWS)
    phase = 2 * np.pi * (t / 60 + np.cumsum(rng.normal(0, 0.0005, ROWS)))
    day = np.sin(2 * np.pi * t / 1440)
    stroke, shake = np.sin(phase) + 0.4 * np.sin(2 * phase + 1), rng.normal(0, 0.04, ROWS)
    anomaly = np.zeros(ROWS, int)
    if faults:
        weak, loose = (slice(*rows) for rows in FAULTS.values())
        stroke[weak], shake[loose] = np.minimum(stroke[weak], 0.3), 3 * shake[loose]
        anomaly[weak] = anomaly[loose] = 1
    start = np.datetime64("2026-05-04", "us")
    return pl.DataFrame(
        {
            "time": start + t * np.timedelta64(1, "m"),
            "pressure": (4 + 0.8 * stroke + 0.15 * day + rng.normal(0, 0.04, ROWS)).round(3),
            "vibration": (1 + 0.2 * np.sin(3 * phase) + shake).round(3),
            "temperature": (55 + 4 * day + rng.normal(0, 0.2, ROWS)).round(2),
            "anomaly": anomaly,
        }
    )


@checked
def example(out: AnyPath, *, force: bool = False, seed: int = 0) -> dict[str, Any]:
    """Write the pump's readings as a new CSV file, and say where its faults are."""
    target = output(out, [".csv"], force)
    with target.open() as file:
        frame(seed).write_csv(file, datetime_format="%Y-%m-%d %H:%M")
    faults = [{"channel": name, "start": a, "end": b - 1} for name, (a, b) in FAULTS.items()]
    return {"out": str(target.path), "rows": ROWS, "faults": faults}
