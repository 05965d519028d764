"""What the benchmarks share."""

import json
import subprocess
import sys
import time

import numpy as np


def command(*arguments):
    """Run jepalab in a new process; its JSON, with the wall time seen from outside."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "jepalab", *map(str, arguments), "--json"]
    output = subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output) | {"wall_seconds": time.perf_counter() - start}


def spread(values):
    """Mean and standard deviation."""
    return f"{np.mean(values):.4g} ± {np.std(values, ddof=len(values) > 1):.2g}"


def show(title, results, *keys):
    print(title, *(f"{key} {spread([r[key] for r in results])}" for key in keys), sep=" | ")
    sys.stdout.flush()
