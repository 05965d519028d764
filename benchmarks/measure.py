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


def python(*arguments, quiet=False):
    """Run Python in a new process; its output's lines, and its time and memory from outside."""
    start = time.perf_counter()
    # A child's peak starts at its parent's, so a small process stands between.
    line = [sys.executable, "-S", "-c", _WATCH, sys.executable, *map(str, arguments)]
    done = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE if quiet else None)
    if done.returncode:
        raise RuntimeError(f"{arguments} ended with {done.returncode}: {done.stderr or ''}")
    *lines, peak = done.stdout.splitlines()
    return lines, {"wall_seconds": time.perf_counter() - start, "outside_memory_mb": float(peak)}


def command(*arguments):
    """Run jepalab; its JSON, with its time and memory."""
    lines, cost = python("-m", "jepalab", *arguments, "--json")
    return json.loads(lines[0]) | cost


def train_for(seconds, name, seed=0, task=None):
    """Train a shipped recipe, by default on the mask task, and neither store nor score it."""
    from jepalab.code.synthetic.tasks import MaskTask
    from jepalab.nn.backend import get_backend
    from jepalab.training.learner import Learner
    from jepalab.training.loop import Clock
    from jepalab.training.recipe import Recipe, find_recipe

    task, be = task or MaskTask(), get_backend("jax")
    recipe = Recipe(find_recipe(name, task.recipes), task.preset(), {}, be.is_cuda)
    model = task.model(recipe, be, seed)
    learner = Learner([model], [task.batches(recipe, seed, be.is_cuda)], Clock(seconds, None))
    for _ in learner:
        pass
    learner.hand_back()
    return model, learner.loop


def rate(work, seconds, wait=lambda: None):
    """Items a second. `work` gives how many it took on, and `wait` returns once they are done."""
    began, items = time.perf_counter(), 0
    while time.perf_counter() - began < seconds or not items:
        items += work()
    wait()
    return items / (time.perf_counter() - began)


def spread(values):
    """Mean and standard deviation."""
    return f"{np.mean(values):.4g} ± {np.std(values, ddof=len(values) > 1):.2g}"


def show(title, results, *keys):
    print(title, *(f"{key} {spread([r[key] for r in results])}" for key in keys), sep=" | ")
    sys.stdout.flush()
