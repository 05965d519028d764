"""Time every command and call: `python benchmarks/everything.py CORPUS [WORD...] [--peers DATA]`.

Each job runs as a command with empty caches (cold), again (warm), and as a warm call in this
process; then as a command on ten times the input. Words pick jobs by name. CORPUS is a folder of
Clojure, and DATA the folder of `signal_scores.py`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import command
from signal_size import write

import jepalab
from jepalab import code, meter, research, signal
from jepalab.code import files


def inputs(folder, corpus, scale):
    """Sizes and contents are drawn afresh, so nothing can be tuned to them."""
    rng, documents = np.random.default_rng(), files.read_documents([corpus])
    (project := folder / "project").mkdir(parents=True)
    tokens = 0
    for number in rng.permutation(len(documents)):
        if tokens < 25_000 * scale and len(documents[number].source.tokens) < 8000:
            (project / f"{number}.clj").write_text(documents[number].source.text)
            tokens += len(documents[number].source.tokens)
    write(folder / "a.csv", int(rng.integers(18_000, 22_000)) * scale)
    (folder / "long.clj").write_text("\n".join(path.read_text() for path in project.iterdir()))
    texts = [" ".join(one["tokens"]) for one in code.sample(100 * scale, masked=True)]
    (folder / "holes.jsonl").write_text("".join(json.dumps({"text": x}) + "\n" for x in texts))
    return texts


def jobs(root, folder, scale, texts):
    """By name: the command's further arguments, and the same job as a call."""
    mask, real, lab = root / "mask", root / "real", root / "lab"
    project, table, run, npy = (folder / x for x in ("project", "a.csv", "run", "a.npy"))
    new, steps, text = {"out": run, "force": True}, 300 * scale, "(let [x 3] (inc MASK))"
    into, dim = ["--out", run, "--force"], 8 if scale == 1 else 11
    encoder = jepalab.Encoder(dim, dim - 1)
    return {
        "code train": (["--steps", steps, *into], lambda: code.train(steps=steps, **new)),
        "code train PATH": (
            [project, "--steps", steps // 3, *into],
            lambda: code.train(project, steps=steps // 3, **new),
        ),
        "code eval": ([mask], lambda: code.evaluate(mask)),
        "code sample": (["-n", 1000 * scale], lambda: code.sample(1000 * scale)),
        "code fill": ([mask, text], lambda: code.fill(mask, text)),
        "code fill BATCH": (
            [mask, "--batch", folder / "holes.jsonl"],
            lambda: code.fill_batch(mask, texts),
        ),
        "code fill REAL": ([real, text], lambda: code.fill(real, text)),
        "code check": ([real, project], lambda: code.check(real, project)),
        "code similar": ([real, project], lambda: code.similar(real, project)),
        "code embed": ([real, project, "--out", npy], lambda: code.embed(real, project)),
        "code tokens": ([folder / "long.clj"], lambda: code.tokens(folder / "long.clj")),
        "meter encoder": (["--dim", dim], lambda: meter.encoder(encoder)),
        "meter predictor": (["--dim", dim], lambda: meter.predictor(encoder)),
        "meter world": (["--steps", steps], lambda: meter.world(steps=steps)),
        "meter compression": (["--dim", dim], lambda: meter.compression(encoder)),
        "meter code": ([mask], lambda: meter.code(mask)),
        "signal anomalies": ([table], lambda: signal.anomalies(table)),
        "signal forecast": ([table, "--horizon", 48], lambda: signal.forecast(table, 48)),
        "signal fit": ([table, *into], lambda: signal.fit(table, **new)),
        "signal encode": ([table, "--out", npy], lambda: signal.encode(table)),
        "research status": ([lab], lambda: research.status(lab)),
        "report": (
            [mask, "--out", folder / "a.html"],
            lambda: jepalab.report(mask, out=folder / "a.html"),
        ),
        "doctor": ([], jepalab.doctor),
    }


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def python(*arguments):
    line = [sys.executable, *map(str, arguments)]
    return np.median([seconds(lambda: subprocess.run(line, capture_output=True)) for _ in range(5)])


def main(root, options):
    small, large = (
        jobs(root, root / str(n), n, inputs(root / str(n), options.corpus, n)) for n in (1, 10)
    )
    code.train(steps=300, out=root / "mask")
    code.train(options.corpus, steps=100, out=root / "real")
    research.init(root / "lab")
    print(
        f"import jax {python('-c', 'import jax'):.2f} s; --help"
        f" {python('-m', 'jepalab', '--help'):.2f} s"
    )
    print("| job | cold, s | warm, s | MB | call, s | ten times, s | MB |\n" + "|---" * 7 + "|")
    for name, (arguments, call) in small.items():
        if not all(word in name for word in options.words):
            continue
        words = [word for word in name.split() if word.islower()]
        os.environ["JEPALAB_CACHE"] = str(root / "cache" / name)
        cold, warm = (command(*words, *arguments) for _ in range(2))
        big = (
            command(*words, *large[name][0])
            if large[name][0][:2] != arguments[:2] or "BATCH" in name
            else None
        )
        call()
        cells = (
            f"{cold['wall_seconds']:.1f} | {warm['wall_seconds']:.2f} |"
            f" {warm['outside_memory_mb']:.0f}"
        )
        more = (
            f"{big['wall_seconds']:.1f} | {big['outside_memory_mb']:.0f}"
            if big and name != "report"
            else " | "
        )
        print(f"| `{name}` | {cells} | {seconds(call):.2f} | {more} |", flush=True)
    for script in (
        ["code_speed.py"],
        ["cube_speed.py"],
        ["signal_scores.py", options.peers, "stumpy"],
    ):
        if options.peers:
            subprocess.run(
                [sys.executable, Path(__file__).with_name(script[0]), *script[1:]], check=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peers", type=Path, metavar="DATA")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args())
