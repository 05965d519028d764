"""What each recipe reaches in a given time: `python benchmarks/code_scores.py [PART...]`.

The parts are fast, classic, head and value; each takes about 12 minutes with five seeds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import command, show

from jepalab import code
from jepalab.training.task import Evaluation

HEAD = Path(__file__).with_name("token_head.py")
MASK_KEYS = "regret_pct", "val_class_acc_pct", "val_span_acc_pct", "probe_acc_pct"
COST_KEYS = "pairs_per_second", "wall_seconds", "peak_memory_mb"
BASELINES = "untrained_class_acc_pct", "frequent_class_acc_pct"


def train(seeds, recipe, task, seconds):
    results = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as run:
            options = "--recipe", recipe, "--task", task, "--seconds", seconds, "--seed", seed
            results.append(command("code", "train", *options, "--out", run))
            if task == "value":  # settings were chosen on validation, so report the sealed test
                opened = code.load(run)
                test = opened.task.details(Evaluation(opened.task, opened.model, "test"), False)
                results[-1] |= {f"test:{key}": value for key, value in test.items()}
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["fast", "classic", "head", "value"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budgets", type=float, nargs="+", default=[5, 120])
    options = parser.parse_args()
    for part in options.parts:
        if part == "classic":
            race(options.seeds, max(options.budgets))
            continue
        recipe, task = HEAD if part == "head" else "fast", "value" if part == "value" else "mask"
        train(1, recipe, task, 0.1)  # fills the compilation cache
        keys = (*MASK_KEYS, "ceiling_pct", "untrained_probe_acc_pct", *BASELINES)
        if task == "value":
            names = "val_class_acc_pct", "val_distinct_acc_pct", *BASELINES
            keys = (*names, *(f"test:{name}" for name in names))
        for seconds in options.budgets:
            results = train(options.seeds, recipe, task, seconds)
            show(f"{part}, {seconds:g} s", results, *keys, *COST_KEYS)


def race(seeds, budget):
    """Train classic, then double fast's time until its worst seed beats classic's mean."""
    classic = train(seeds, "classic", "mask", budget)
    keys = *MASK_KEYS, "untrained_probe_acc_pct", *BASELINES, *COST_KEYS
    show(f"classic, {budget:g} s", classic, *keys)
    for seconds in budget / 2.0 ** np.arange(10, -1, -1):
        fast = train(seeds, "fast", "mask", seconds)
        show(f"fast, {seconds:.3g} s", fast, "regret_pct", "training_seconds")
        if max(r["regret_pct"] for r in fast) <= np.mean([r["regret_pct"] for r in classic]):
            print(f"fast needs at most 1/{budget / seconds:.0f} of classic's time")
            break


if __name__ == "__main__":
    main()
