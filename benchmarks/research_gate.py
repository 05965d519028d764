"""A night under the gate, beside keep-if-better: `python benchmarks/research_gate.py [PART...]`.

A night has 240 units of time; a run costs 1, and so does thinking of an edit. With g the typical
gain in deviations of the noise, 60 % of edits lose an exponential draw of mean 1.5 g, 20 % do
nothing and 20 % gain one of mean g. `simulate` draws the noise. `real` tries the edits in a
repository, on a script that adds their true effect to the loss of a real training run.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, product
from pathlib import Path

import numpy as np

from jepalab import research
from jepalab.machine import usable_cores
from jepalab.research.gate import Gate

NIGHT = 240
NOISES = {"normal": lambda rng: rng.normal(), "heavy": lambda rng: rng.standard_t(3) / 3**0.5}
TRAINING = """import os, random
random.seed(int(os.environ["JEPALAB_SEED"]) + hash(EFFECTS) % 2**31)
slope = offset = 0
for _ in range(300):
    x = random.gauss(0, 1)
    error = slope * x + offset - 2 * x - random.gauss(0, 1)
    slope, offset = slope - 0.05 * error * x, offset - 0.05 * error
print("loss:", 1 + (slope - 2) ** 2 + offset**2 - sum(EFFECTS))
"""


def edits(g, night):
    rng = np.random.default_rng([3, night])
    while True:
        yield float(g * rng.exponential() * rng.choice([-1.5, 0, 1], p=[0.6, 0.2, 0.2]))


def keep_if_better(effects, run):
    """The true effects that it keeps. `run` gives a score for some effects."""
    kept, best = [], run([])
    for _, effect in zip(range(NIGHT // 2 - 1), effects, strict=False):
        if (score := run([*kept, effect])) > best:
            kept, best = [*kept, effect], score
    return kept


def gated(effects, run, strict=False):
    gate, kept, spent = Gate(strict), [], 0
    while True:
        effect, ours, theirs = next(effects), [], []
        while (step := gate.step(ours, theirs)) in ("candidate", "incumbent"):
            if spent + 2 + len(ours) + len(theirs) > NIGHT:
                return kept
            is_ours = step == "candidate"
            (ours if is_ours else theirs).append(run(kept + [effect] * is_ours))
        gate.learn(ours, theirs, step == "keep")
        kept, spent = kept + [effect] * (step == "keep"), spent + 1 + len(ours) + len(theirs)


def simulated(g, noise, night):
    rng = np.random.default_rng([4, night])

    def run(effects):
        return sum(effects) + NOISES[noise](rng)

    rules = keep_if_better, gated, partial(gated, strict=True)
    return [rule(edits(g, night), run) for rule in rules]


def real(g, noise, night):
    """The script's noise is skewed, with a deviation of about 0.06."""
    with tempfile.TemporaryDirectory() as folder:
        script, seeds = Path(folder, "train.py"), count(1000 * night)
        command = f"{sys.executable} -S train.py"

        def write(effects):
            script.write_text(f"EFFECTS = {tuple(0.06 * x for x in effects)}\n{TRAINING}")

        def run(effects):
            write(effects)
            line = f"JEPALAB_SEED={next(seeds)} {command}"
            return -float(subprocess.check_output(line, shell=True, cwd=folder).split()[1])

        plain = keep_if_better(edits(g, night), run)
        write(kept := [])
        start = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm Start"
        subprocess.run(start, shell=True, cwd=folder, check=True)
        research.init(folder, run=command, metric="loss", minimize=True, edit=["train.py"])
        spent = 0
        for effect in edits(g, night):
            write([*kept, effect])
            Path(folder, "plan.md").write_text(f"Edit at {spent}")
            result = research.try_edit(folder)
            if (spent := spent + 1 + result["runs"] + result["incumbent_runs"]) > NIGHT:
                return plain, kept
            kept += [effect] * (result["status"] == "keep")


def show(pool, night, g, noise, nights):
    results = pool.map(partial(night, g, noise), range(nights), chunksize=nights // 20 + 1)
    cells = []
    for name, kept in zip(
        ("keep-if-better", "gate", "strict"), zip(*results, strict=True), strict=False
    ):
        gains, useless = list(map(sum, kept)), np.mean([sum(x <= 0 for x in one) for one in kept])
        cells.append(
            f"{name} {np.mean(gains):.2f} ± {np.std(gains) / nights**0.5:.2f}; {useless:.2f}"
        )
    print(f"g = {g}, {noise}:", " | ".join(cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["simulate", "real"])
    parser.add_argument("--nights", type=int, default=2000)
    parser.add_argument("--real-nights", type=int, default=8)
    options = parser.parse_args()
    with ProcessPoolExecutor(usable_cores()) as workers:
        for shape, gain in product(NOISES if "simulate" in options.parts else (), (0.3, 1, 3, 10)):
            show(workers, simulated, gain, shape, options.nights)
        if "real" in options.parts:
            show(workers, real, 3, "real", options.real_nights)
