"""Store one of each kind of thing with the installed jepalab: `python make.py FOLDER`.

Run it once for each release, with that release. `answers` is also what the tests ask of later ones.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import jepalab
from jepalab import code, meter, research, signal

TINY = {"batch": 32, "width": 8, "hidden": 8, "token_size": 4, "predictor_depth": 1}
TRAINED = {
    "mask": {},
    "value": {"task": "value"},
    "own-recipe": {"recipe": "mine.py"},
    "seeds": {"seeds": 2},
}
WAVE = np.sin(np.arange(400) / 3) + np.random.default_rng(0).normal(0, 0.05, 400)
WAVE[300:305] += 3


def train(name, out):
    return code.train(steps=40, settings=TINY, out=out, **TRAINED[name])


def answers(run):
    """What a user can get from a stored run."""
    with tempfile.TemporaryDirectory() as folder:
        found = {"verdict": jepalab.report(run, out=f"{folder}/a.html", trust=True)["verdict"]}
        kind = json.loads(Path(run, "run.json").read_text())["kind"]
        if kind == "signal":
            found["scores"] = signal.anomalies(WAVE, model=run)["scores"][::10].tolist()
        if kind == "code":
            found["eval"] = code.evaluate(run, trust=True)
            text = "(+ 1 2)" if found["eval"]["task"] == "value" else "(inc MASK)"
            found["fill"] = code.fill(run, text, top=3, trust=True)
            copy = shutil.copytree(run, f"{folder}/copy")
            found["resumed"] = code.train(out=copy, resume=True, steps=50, trust=True)
    return found


def main():
    shipped = Path(jepalab.__file__).parent / "code" / "recipes" / "fast.py"
    Path("mine.py").write_text(shipped.read_text().replace("tau: float = 0.9", "tau: float = 0.8"))
    for name in TRAINED:
        train(name, name)
    Path("mine.py").unlink()
    small = jepalab.Encoder(3, 2, passes=2)
    meter.encoder(small, out="encoder-meter")
    meter.predictor(small, epochs=2, out="predictor-meter")
    meter.world(small, recipe="classic", epochs=2, out="world-meter")
    meter.compression(small, recipe="classic", epochs=2, out="compression-meter")
    meter.code("mask", out="code-meter")
    signal.anomalies(WAVE, train=250, out="anomalies")
    signal.forecast(WAVE[:280], 5, backtest=True, out="forecast")
    signal.fit(WAVE[:280], out="normal")
    fields = WAVE.reshape(-1, 8)
    codes = small.encode(fields)
    pairs = codes[:-1], codes[1:]
    jepalab.WorldModel(small).fit(*pairs, epochs=3, validation=pairs).save("world-model")
    jepalab.Decoder(small).fit(codes, fields, epochs=3).save("decoder")
    found = {str(x.parent): answers(x.parent) for x in sorted(Path().glob("**/run.json"))}

    research.init("lab", seconds=0.3)
    Path("lab/plan.md").write_text("Stop learning\n")
    with Path("lab/train_jepa.py").open("a") as recipe:
        recipe.write('PRESETS["value"]["warmup"] = 1e6\n')
    research.try_edit("lab", seed=0)
    research.finish("lab", seed=0)
    status = research.status("lab")
    subprocess.run(["git", "-C", "lab", "bundle", "create", "../lab.bundle", "main"], check=True)
    shutil.rmtree("lab")
    Path("answers.json").write_text(json.dumps({"runs": found, "status": status}))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    main()
