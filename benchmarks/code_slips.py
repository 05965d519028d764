"""Fit the weights of `code check`: `python benchmarks/code_slips.py RUN PROJECT...`.

It plants slips in the run's training and validation files and in the projects, which must not be
those that `code_real.py` reports on, and prints `WEIGHTS` for `unlikely.py`.
Needs scikit-learn.
"""

import sys
from pathlib import Path

import mutants
import numpy as np
from sklearn.linear_model import LogisticRegression

from jepalab import code
from jepalab.code.checking import unlikely
from jepalab.code.project import files
from jepalab.code.project.text import atoms, lay_out

SHARED = ["base", "judged by one model"]
SHARED += ["its chance", "its count", "rival's chance", "rival's count", "doubt of rival"]
CLUES = {
    "local": [*SHARED, "rival left unused", "used elsewhere", "among bindings"],
    "operator": SHARED,
}


def examples(model, sources, rng):
    """The pairs of untouched code, or with `rng` those at planted slips."""
    words, edited, planted = model.corpus.lexicon.copy(), [], []
    for number, source in enumerate(sources):
        edited.append(list(source.tokens))
        for start, form in zip(source.forms, source.form_tokens(), strict=True):
            if rng and rng.random() < 1 / 8 and (options := mutants.slips(form, rng)):
                at, edited[-1][start + at] = options[rng.choice(sorted(options))]
                planted.append((number, start + at))
    text = lay_out(list(map(words.encode, edited)))
    places = np.array([text.starts[number] + at for number, at in planted]) if rng else atoms(text)
    return list(unlikely.suspects(model, words, text, places))


if __name__ == "__main__":
    run, rng = code.load(sys.argv[1]), np.random.default_rng(0)
    held = [entry.path for entry in run.task.entries if entry.split != "test"]
    sources = [
        one.source
        for one in files.distinct(files.read_documents([*map(Path, held + sys.argv[2:])]))
    ]
    clean = examples(run.task.wrap(run.model), sources, None)
    flawed = [pair for _ in range(4) for pair in examples(run.task.wrap(run.model), sources, rng)]
    for kind, names in CLUES.items():
        rows = [(p, y) for y, side in enumerate((clean, flawed)) for p in side if p.kind == kind]
        x, y = [[pair.clues[name] for name in names] for pair, _ in rows], [y for _, y in rows]
        weights = LogisticRegression(fit_intercept=False, max_iter=1000).fit(x, y).coef_[0]
        print(f'"{kind}": {dict(zip(names, weights.round(2).tolist(), strict=True))},')
