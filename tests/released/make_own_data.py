"""Store a run on each kind of data with the installed jepalab: `python make_own_data.py FOLDER`.

Releases before 0.2.0 have no such runs. `answers` is also what the tests ask of later ones.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

import jepalab

_rng = np.random.default_rng(0)
_moves = _rng.uniform(-1, 1, (20, 20, 2))
_places = np.pad(_moves, [(0, 0), (1, 0), (0, 0)]).cumsum(axis=1)
DATA = {
    "series": _rng.normal(size=(40, 32, 2)).cumsum(axis=1),
    "images": _rng.integers(256, size=(40, 16, 16, 3), dtype=np.uint8),
    "episodes": {"observations": _places, "actions": _moves},
}
_SMALL = {"batch": 16, "hidden": 8, "target_size": 8}
SETTINGS = {
    "series": _SMALL | {"widths": [16] * 4, "last_width": 8},
    "images": _SMALL | {"widths": [16, 16, 8, 8]},
    "episodes": {"batch": 16, "width": 8, "hidden": 8, "size": 4},
}


def answers(run):
    """A shipped recipe's run is opened without `trust`, as a user would."""
    if (name := Path(run).name) == "own-task":
        return {"miss_rate": jepalab.evaluate(run, trust=True)["miss_rate"]}
    model = jepalab.load(run)
    if name == "episodes":
        found = {"rollout": model.rollout(_places[:2, :2], _moves[:2, 1:4]).tolist()}
        return found | {"steps": model.atlas.steps[0, :8].tolist()}
    return {"embedding": model.embed(DATA[name])[0, ::8].tolist()}


def main(examples):
    for name, data in DATA.items():
        jepalab.train(data, steps=20, settings=SETTINGS[name], out=name)
    files = {part: shutil.copy(examples / f"tones_{part}.py", ".") for part in ("task", "recipe")}
    jepalab.train(**files, steps=100, settings={"width": 16}, out="own-task")
    for path in files.values():
        Path(path).unlink()
    Path("answers.json").write_text(json.dumps({x: answers(x) for x in (*DATA, "own-task")}))


if __name__ == "__main__":
    folder = Path(__file__).resolve().parents[2] / "examples"
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    main(folder)
