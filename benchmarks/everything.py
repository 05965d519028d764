"""Time every command and call: `python benchmarks/everything.py CORPUS [WORD...] [--peers DATA]`.

Each job runs in a new process with empty caches (cold), in another (warm), and as a second call
within one process; then warm on ten times the input. Words pick jobs by the start of their name.
CORPUS is a folder of Clojure, and DATA that of `signal_scores.py`, with which peers are timed too.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measure import python
from PIL import Image
from signal_size import write

import jepalab
from jepalab import code, research
from jepalab.code.project import files
from jepalab.research.ledger import RunResult


@dataclass(frozen=True)
class Job:
    """It runs in the folder of its inputs. `{n}` is 1 or 10, and `{dim}` 8 or 11."""

    command: str  # empty for a class, whose new process makes the call
    call: str
    given: str = ""  # Python that makes the call's arguments
    reset: str = ""  # Python that must run, off the clock, before each go
    grows: bool = True


TEXT, NEW = "(let [x 3] (inc MASK))", "out='new', force=True"
ENCODER = "encoder = jepalab.Encoder({dim}, {dim} - 1)"
CUBE = "x = dict(np.load('cube.npz')); model = jepalab.WorldModel.load('../world')"
PAIRS = "x['codes'][:-1], x['codes'][1:], x['actions'][1:]"
CLEAR = "shutil.rmtree('lab', ignore_errors=True)"
FRESH = f"{CLEAR}; research.init('lab', seconds={{n}})"
# An edit that plainly loses, so that the gate needs the same number of runs every time.
AGENT = "echo Idea $$ >> plan.md; echo 'PRESETS.update(value=dict(rate=0.0))' >> train_jepa.py"
EDITED = f"{FRESH}; subprocess.run({AGENT!r}, shell=True, cwd='lab')"
SCRIPT = (
    "shutil.rmtree('script', ignore_errors=True); shutil.copytree('../script', 'script');"
    " research.init('script', run='sh loss.sh', metric='loss', minimize=True, edit=['loss.sh']);"
    " Path('script/loss.sh').write_text('echo loss: 2'); Path('script/plan.md').write_text('More')"
)


def batch(run, name):
    return Job(
        f"../{run} --batch {name}",
        f"code.fill_batch('../{run}', texts)",
        f"texts = [json.loads(line)['text'] for line in open('{name}')]",
    )


def trained_on(name):
    return Job(
        f"{name} --steps 100 --out new --force", f"jepalab.train('{name}', steps=100, {NEW})"
    )


JOBS = {
    "train SERIES": trained_on("series.npz"),
    "train IMAGES": trained_on("photos"),
    "train EPISODES": trained_on("walks.npz"),
    "eval": Job("../images photos", "jepalab.evaluate('../images', 'photos')"),
    "embed": Job("../images photos --out a.npy --force", "jepalab.embed('../images', 'photos')"),
    "classify": Job(
        "../images photos --examples ../1/photos",
        "jepalab.classify('../images', 'photos', examples='../1/photos')",
    ),
    "similar": Job("../images photos", "jepalab.similar('../images', 'photos')"),
    "record": Job(
        "maze --episodes {n}00 --out b.npz", "jepalab.record('maze', episodes={n}00, out='b.npz')"
    ),
    "play": Job("../walker maze --trials {n}0", "jepalab.play('../walker', 'maze', trials={n}0)"),
    "code train": Job("--steps {n}00 --out new --force", f"code.train(steps={{n}}00, {NEW})"),
    "code train PATH": Job(
        "project --steps {n}00 --out new --force", f"code.train('project', steps={{n}}00, {NEW})"
    ),
    "code eval": Job("../mask", "code.evaluate('../mask')", grows=False),
    "code eval REAL": Job("../real", "code.evaluate('../real')", grows=False),
    "code sample": Job("-n {n}000", "code.sample({n}000)"),
    "code fill": Job(f"../mask '{TEXT}'", f"code.fill('../mask', '{TEXT}')", grows=False),
    "code fill BATCH": batch("mask", "holes.jsonl"),
    "code fill REAL": Job(f"../real '{TEXT}'", f"code.fill('../real', '{TEXT}')", grows=False),
    "code fill REAL BATCH": batch("real", "files.jsonl"),
    "code check": Job("project", "code.check('project')"),
    "code check ALL": Job(
        "../real project --kind all", "code.check('../real', 'project', kinds='all')"
    ),
    "code similar": Job("../real project", "code.similar('../real', 'project')"),
    "code embed": Job("../real project --out a.npy --force", "code.embed('../real', 'project')"),
    "code tokens": Job("long.clj", "code.tokens('long.clj')"),
    "meter encoder": Job("--dim {dim}", "meter.encoder(encoder)", ENCODER),
    "meter predictor": Job("--dim {dim}", "meter.predictor(encoder)", ENCODER),
    "meter world": Job("--steps {n}00", "meter.world(steps={n}00)"),
    "meter compression": Job("--dim {dim}", "meter.compression(encoder)", ENCODER),
    "meter code": Job("../mask", "meter.code('../mask')", grows=False),
    "signal example": Job(
        "b.csv", "signal.example('b.csv')", reset="Path('b.csv').unlink(True)", grows=False
    ),
    "signal anomalies": Job("a.csv", "signal.anomalies('a.csv')"),
    "signal forecast": Job("a.csv --horizon 48", "signal.forecast('a.csv', 48)"),
    "signal fit": Job("a.csv --out new --force", f"signal.fit('a.csv', {NEW})"),
    "signal encode": Job("a.csv --out a.npy --force", "signal.encode('a.csv')"),
    "signal watch": Job(
        "a.csv --model ../normal", "list(signal.watch('a.csv', model='../normal'))"
    ),
    "research init": Job("lab --data project", "research.init('lab', data='project')", reset=CLEAR),
    "research try": Job("lab", "research.try_edit('lab')", reset=EDITED),
    "research loop": Job(
        f"lab --trials 2 --agent {shlex.quote(AGENT)}",
        f"research.loop('lab', trials=2, agent={AGENT!r})",
        reset=FRESH,
    ),
    "research try SCRIPT": Job("script", "research.try_edit('script')", reset=SCRIPT, grows=False),
    "research status": Job("ledger", "research.status('ledger')"),
    "research finish": Job("lab", "research.finish('lab')", reset=FRESH),
    "report": Job("runs", "jepalab.report('runs')"),
    "report WORKSPACE": Job("ledger", "jepalab.report('ledger')"),
    "doctor": Job("--json", "jepalab.doctor()", grows=False),
    "Encoder.encode": Job("", "model.encoder.encode(x['fields'])", CUBE),
    "WorldModel.encode_action": Job("", "model.encode_action(x['moves'])", CUBE),
    "WorldModel.fit": Job("", f"model.fit({PAIRS}, epochs=5)", CUBE),
    "WorldModel.predict": Job("", "model.predict(x['codes'], x['actions'])", CUBE),
    "WorldModel.rollout": Job("", "model.rollout(x['codes'][0], x['actions'])", CUBE),
    "WorldModel.plan": Job("", "model.plan(x['codes'][:{n}], x['codes'][-1], -1, 1)", CUBE),
    "WorldModel.save, load": Job(
        "", "model.save('new', force=True); model.load('new')", CUBE, grows=False
    ),
    "Decoder.fit, decode": Job(
        "",
        "jepalab.Decoder(model.encoder).fit(x['codes'], x['fields'], epochs=5).decode(x['codes'])",
        CUBE,
    ),
}

IMPORTS = """import json, shutil, subprocess, time
from pathlib import Path
import numpy as np
import jepalab
from jepalab import code, meter, research, signal
"""
TWICE = """{given}
for _ in range(2):
    {reset}
    began = time.perf_counter()
    {call}
print(time.perf_counter() - began)
"""


class Idle:
    """A runner that fills a ledger without training anything."""

    at_once = 1

    def __call__(self, experiment, jobs, deadline):
        return [RunResult(seed, 80 - len(source) / 10 + seed % 3) for source, seed in jobs]


def make_inputs(folder, documents, n):
    """Sizes and contents are drawn afresh, so nothing can be tuned to them."""
    rng, sources = np.random.default_rng(), []
    (folder / "project").mkdir(parents=True)
    for number in rng.permutation(len(documents)):
        source = documents[number].source
        if sum(len(one.tokens) for one in sources) < 25_000 * n and len(source.tokens) < 8000:
            (folder / "project" / f"{number}.clj").write_text(source.text)
            sources.append(source)
    (folder / "long.clj").write_text("\n".join(one.text for one in sources))

    def with_hole(tokens):
        at = rng.integers(len(tokens))
        return [*tokens[:at], "MASK", *tokens[at + 1 :]]

    plain = [one.tokens for one in sources if "MASK" not in one.tokens]
    batches = {
        "holes.jsonl": [one["tokens"] for one in code.sample(100 * n, masked=True)],
        "files.jsonl": [with_hole(plain[i]) for i in rng.integers(len(plain), size=100 * n)],
    }
    for name, texts in batches.items():
        (folder / name).write_text("".join(json.dumps({"text": " ".join(x)}) + "\n" for x in texts))

    write(folder / "a.csv", int(rng.integers(18_000, 22_000)) * n)
    model, rows = jepalab.WorldModel(jepalab.Encoder()), int(rng.integers(1800, 2200)) * n
    fields, moves = (rng.uniform(-1, 1, (rows, size)).astype(np.float32) for size in (256, 1))
    codes, actions = model.encode(fields), model.encode_action(moves)
    np.savez(folder / "cube.npz", fields=fields, moves=moves, codes=codes, actions=actions)
    model.fit(codes[:99], codes[1:100], actions[:99]).save(folder.parent / "world", force=True)

    series = rng.normal(size=(int(rng.integers(900, 1100)) * n, int(rng.integers(100, 160))))
    np.savez(folder / "series.npz", series=series.cumsum(1), labels=series.sum(1) > 0)
    for number in range(int(rng.integers(450, 550)) * n):
        (home := folder / "photos" / str(number % 5)).mkdir(parents=True, exist_ok=True)
        blots = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
        blots.resize((160, 120)).save(home / f"{number}.jpg")
    jepalab.record("maze", out=folder / "walks.npz", episodes=50 * n, size=32, seed=rows)

    for seed in range(n):
        code.train(steps=100, seed=seed, out=folder / "runs" / str(seed))
    research.init(folder / "ledger")
    research.loop(folder / "ledger", agent=AGENT, trials=10 * n, runner=Idle())


def measure(name, job, n, goes):
    """The costs of `goes` new processes, and the seconds of a second call."""
    sizes = {"n": n, "dim": 8 if n == 1 else 11}
    parts = {key: getattr(job, key).format(**sizes) for key in ("given", "reset", "call")}
    line = ["-c", IMPORTS + "{given}\n{call}".format(**parts)]
    if job.command:
        words = [word for word in name.split() if word.islower()]
        line = ["-m", "jepalab", *words, *shlex.split(job.command.format(**sizes))]
    costs = []
    for _ in range(goes):
        if job.reset:
            python("-c", IMPORTS + parts["reset"], quiet=True)
        costs.append(python(*line, quiet=True)[1])
    return costs, float(python("-c", IMPORTS + TWICE.format(**parts), quiet=True)[0][-1])


def main(root, options):
    documents = files.read_documents([options.corpus])
    for n in (1, 10):
        make_inputs(root / str(n), documents, n)
    code.train(steps=300, out=root / "mask")
    code.train(options.corpus, steps=100, out=root / "real")
    jepalab.train(root / "1/photos", steps=20, out=root / "images")
    jepalab.train(root / "1/walks.npz", steps=500, out=root / "walker")
    jepalab.signal.fit(root / "1/a.csv", out=root / "normal")
    (root / "script").mkdir()
    (root / "script/loss.sh").write_text("echo loss: 1")
    for step in ("init -q", "add .", "-c user.name=x -c user.email=x@localhost commit -qm Start"):
        subprocess.run(["git", *step.split()], cwd=root / "script", check=True)
    for line in (["-c", "import jax"], ["-m", "jepalab", "--help"]):
        print(*line[1:], f"{np.median([python(*line)[1]['wall_seconds'] for _ in range(5)]):.2f} s")

    def cells(costs, call):
        warm = costs[-1]
        return f"{warm['wall_seconds']:.1f} | {warm['outside_memory_mb']:.0f} | {call:.2g}"

    print("| job | cold | warm | MB | call | ten times: warm | MB | call |\n" + "|---" * 8 + "|")
    os.environ["JEPALAB_CACHE"] = str(cache := root / "cache")
    for name, job in JOBS.items():
        if not options.words or any(name.startswith(word) for word in options.words):
            shutil.rmtree(cache, ignore_errors=True)
            os.chdir(root / "1")
            small = measure(name, job, 1, 2)
            os.chdir(root / "10")
            large = cells(*measure(name, job, 10, 1)) if job.grows else "| |"
            cold = small[0][0]["wall_seconds"]
            print(f"| `{name}` | {cold:.1f} | {cells(*small)} | {large} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peers", type=lambda text: Path(text).resolve(), metavar="DATA")
    options, here = parser.parse_args(), Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options)
        os.chdir(here)
    del os.environ["JEPALAB_CACHE"]
    if options.peers:
        peers = ["code_speed.py"], ["cube_speed.py"], ["signal_scores.py", options.peers, "stumpy"]
        for script in peers:
            subprocess.run([sys.executable, *script], check=True)
