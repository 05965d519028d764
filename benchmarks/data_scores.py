"""Scores on series and images: `python benchmarks/data_scores.py TRAIN TEST [TRAIN TEST ...]`.

Each seed trains on TRAIN, and `eval` then fits a probe to TRAIN's labels and scores it on TEST.
With `--minirocket` (needs aeon), that method's features get the same probes on the same items.
"""

import argparse
import tempfile

import numpy as np
from measure import command, show, spread

from jepalab.data import probes
from jepalab.data.items import Reading
from jepalab.data.task import task_on

KEYS = ("probe_acc_pct", "probe_50_acc_pct", "probe_5_acc_pct")


def minirocket(training, test, seed):
    from aeon.transformations.collection.convolution_based import MiniRocket

    parts = task_on(training, Reading()).scoring_on(test, None).compared("validation")
    series = [x.items.inputs[x.chosen].transpose(0, 2, 1).astype(np.float32) for x in parts]
    transform = MiniRocket(random_state=seed, n_jobs=2).fit(series[0]).transform
    (x, queries), (labels, right) = map(transform, series), (x.labels for x in parts)
    return {
        "probe_acc_pct": 100 * (probes.Classifier(x, labels)(queries) == right).mean(),
        "probe_5_acc_pct": probes.few_label_accuracy(x, labels, queries, right, 5),
    }


def ours(training, test, seed, options):
    with tempfile.TemporaryDirectory() as run:
        budget = "--seconds", options.seconds, "--recipe", options.recipe, "--seed", seed
        cost = command("train", training, *budget, "--out", run)
        return command("eval", run, test) | {"train": cost}


def report(title, results):
    print(title)
    for who in ("", "untrained_", "statistics_", "pca_", "raw_", "majority_"):
        if keys := [who + key for key in KEYS if who + key in results[0]]:
            show(" ", results, *keys)
    if "train" in results[0]:
        costs = [one["train"] for one in results]
        show(" ", costs, "wall_seconds", "outside_memory_mb", "pairs_per_second")
        show(" ", results, "held_out_items", "near_copies_left_out")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--minirocket", action="store_true")
    options, everything = parser.parse_args(), []
    for pair in zip(options.paths[::2], options.paths[1::2], strict=True):
        if not options.minirocket:
            with tempfile.TemporaryDirectory() as run:  # so that the timed runs are warm
                command("train", pair[0], "--recipe", options.recipe, "--steps", 1, "--out", run)
        results = [
            minirocket(*pair, seed) if options.minirocket else ours(*pair, seed, options)
            for seed in range(options.seeds)
        ]
        report(pair[1], results)
        everything.append(results)
    for key in everything[0][0] if len(everything) > 1 else ():
        if key.endswith(KEYS) and all(key in results[0] for results in everything):
            print(
                "mean", key, spread(np.mean([[x[key] for x in one] for one in everything], axis=0))
            )
