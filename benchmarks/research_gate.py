"""How often the gate errs, and what it costs: `python benchmarks/research_gate.py [PART...]`.

`noise` measures run-to-run noise with real runs, `simulate` draws from that noise (or from a normal
distribution), and `real` tries edits that change nothing in a real workspace.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import spread

from jepalab import research
from jepalab.research import gate, harness, trial
from jepalab.research.workspace import Workspace


def judge(draw, gain, earlier):
    ours, theirs, decision = [], [], None
    while not decision:
        if len(ours) > len(theirs):
            theirs.append(draw())
        else:
            ours.append(draw() + gain)
            if len(ours) % 2 == 0:
                theirs.append(draw())
        decision = gate.Evidence(ours, theirs, earlier).decision()
    return decision == "keep", len(ours), len(theirs), theirs


def simulate(scores, trials):
    """A night: each edit follows 0 to 7 failed ones since the last that was kept."""
    rng = np.random.default_rng(0)
    shapes = {"normal": rng.normal, "heavy tails": lambda: rng.standard_t(4) / 2**0.5}
    if scores:
        z = (np.array(scores) - np.mean(scores)) / np.std(scores)
        shapes["measured"] = lambda: 0.95 * z[rng.integers(len(z))] + 0.31 * rng.normal()
    for name, draw in shapes.items():
        histories = []
        for _ in range(trials // 8):
            histories.append([])
            for _ in range(7):
                histories.append(histories[-1] + judge(draw, 0, histories[-1])[3])
        for gain in (-2, 0, 1, 2, 3):
            results = np.array([judge(draw, gain, earlier)[:3] for earlier in histories])
            kept, ours, theirs = results.mean(axis=0)
            once = np.mean([draw() + gain > draw() for _ in histories])
            print(
                f"{name}, gain {gain:2}: kept {kept:.1%} (first trial {results[::8, 0].mean():.1%};"
                f" keep-if-better {once:.0%}), runs {ours:.2f} + {theirs:.2f} of the incumbent"
            )


def noise(lab, runs):
    workspace = Workspace(lab)
    experiment, source = (
        trial.experiment_of(workspace, "validation"),
        trial.source_at(workspace, "HEAD"),
    )
    scores = [harness.run(experiment, source, seed).score for seed in range(runs)]
    print("scores:", spread(scores), np.round(scores, 2).tolist(), flush=True)
    return scores


def real(lab, edits):
    results = []
    for number in range(edits):
        (lab / "plan.md").write_text(f"Change nothing, number {number}\n")
        with (lab / "train_jepa.py").open("a") as recipe:
            recipe.write(f"UNUSED = {number}\n")
        results.append(research.try_edit(lab))
    print(f"kept {sum(one['status'] == 'keep' for one in results)} of {edits} idle edits")
    for key in ("runs", "incumbent_runs"):
        print(key, np.mean([one[key] for one in results]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["noise", "simulate", "real"])
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--trials", type=int, default=8000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        research.init(lab := Path(folder, "lab"), seconds=options.seconds)
        scores = noise(lab, options.runs) if "noise" in options.parts else []
        if "simulate" in options.parts:
            simulate(scores, options.trials)
        if "real" in options.parts:
            real(lab, options.runs)
