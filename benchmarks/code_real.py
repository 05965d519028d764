"""The default run on real Clojure: `python benchmarks/code_real.py FOLDER`."""

import argparse
import tempfile

from measure import command, show

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    results = []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as run:
            results.append(command("code", "train", options.folder, "--seed", seed, "--out", run))
    for score in ("class", "nonbracket", "span"):
        show(
            score, results, *(f"{who}_{score}_acc_pct" for who in ("val", "untrained", "frequent"))
        )
    show("other", results, "unknown_pct", "wall_seconds", "peak_memory_mb")
