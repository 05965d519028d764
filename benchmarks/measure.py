"""What the benchmarks share."""

import json
import subprocess
import sys
import time

import numpy as np

_WATCH = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def command(*arguments):
    """Run jepalab in a new process; its JSON, with the time and memory seen from outside."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "jepalab", *map(str, arguments), "--json"]
    # A child's peak starts at its parent's, so a small process stands between.
    output = subprocess.run(
        [sys.executable, "-c", _WATCH, *line], check=True, stdout=subprocess.PIPE
    ).stdout
    *result, peak = output.splitlines()
    cost = {"wall_seconds": time.perf_counter() - start, "outside_memory_mb": float(peak)}
    return json.loads(result[0]) | cost


def spread(values):
    """Mean and standard deviation."""
    return f"{np.mean(values):.4g} ± {np.std(values, ddof=len(values) > 1):.2g}"


def show(title, results, *keys):
    print(title, *(f"{key} {spread([r[key] for r in results])}" for key in keys), sep=" | ")
    sys.stdout.flush()
