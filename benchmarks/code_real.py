"""The default on real Clojure: `python benchmarks/code_real.py CORPUS PROJECT [PART...]`.

It trains on CORPUS and scores on its sealed files and on PROJECT, which it never sees. The parts
are fill, check, memory (slips in the training files), similar and speed.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import mutants
import numpy as np
from measure import command, show

from jepalab import code
from jepalab.code import reader
from jepalab.code.project import files
from jepalab.code.tools.check import THRESHOLD
from jepalab.code.tools.similar import JEPA_WEIGHT, Forms

THRESHOLDS = (-2, -1, 0, 0.5, 1, 1.5, 2, 3)
RIVALS = ("val", "jepa", "counts", "untrained", "frequent")


def train(corpus, out, seed=0):
    return command(
        "code", "train", corpus, "--seconds", OPTIONS.seconds, "--seed", seed, "--out", out
    )


def fill(run, sets, scratch):
    results = {name: [] for name in sets}
    for seed in range(OPTIONS.seeds):
        if seed:
            train(OPTIONS.corpus, run := scratch / f"seed{seed}", seed)
        for name, documents in sets.items():
            (opened := code.load(run)).task.hold(documents)
            results[name].append(code.evaluate(opened))
    for name, found in results.items():
        show(name, found, *(f"{who}_nonbracket_acc_pct" for who in RIVALS))
        keys = "val_bracket_acc_pct", "val_span_acc_pct", "frequent_span_acc_pct", "unknown_pct"
        show(name, found, *keys, "shortlist_pct")


def curve(title, run, folders, planted, documents):
    found = code.check(run, folders, kinds="all", threshold=-2)
    scores = {(one["path"], one["line"], one["column"]): one["score"] for one in found}
    alarms = [
        one["score"]
        for one in code.check(run, [d.path for d in documents], kinds="all", threshold=-2)
    ]
    lines, kinds = sum(one.source.text.count("\n") for one in documents), Counter(planted.values())
    print(f"{title}: {lines:,} lines, {dict(kinds)}; the default is {THRESHOLD}")
    for threshold in THRESHOLDS:
        hits = Counter(kind for at, kind in planted.items() if scores.get(at, -9) >= threshold)
        shares = ", ".join(f"{kind} {hits[kind] / kinds[kind]:.0%}" for kind in sorted(kinds))
        rate = 1000 * sum(score >= threshold for score in alarms) / lines
        print(
            f"  {threshold}: found {hits.total() / len(planted):.1%} ({shares}); {rate:.2f} alarms"
        )


def check(run, sets, scratch):
    for name, documents in sets.items():
        folders, rng = [scratch / f"{name} {n}" for n in range(4)], np.random.default_rng(0)
        planted = {
            k: v for folder in folders for k, v in mutants.plant(documents, folder, rng).items()
        }
        curve(name, run, folders, planted, documents)


def memory(run, sets, scratch):
    """Train on files with slips in them, and look for those slips."""
    documents = files.distinct(files.read_documents([OPTIONS.corpus]))
    planted = mutants.plant(documents, scratch / "flawed", np.random.default_rng(0))
    train(scratch / "flawed", flawed := scratch / "flawed run")
    taught = {str(x.path) for x in code.load(flawed).task.entries if x.split == "training"}
    planted = {at: kind for at, kind in planted.items() if at[0] in taught}
    clean = [documents[int(Path(path).stem)] for path in taught]
    curve("trained on the slips", flawed, sorted(taught), planted, clean)


def similar(run, sets, scratch):
    for name, documents in sets.items():
        forms = {tuple(f) for one in documents for f in one.source.form_tokens() if len(f) >= 12}
        forms, rng = sorted(forms), np.random.default_rng(0)
        copies = [
            (n, copy) for n, form in enumerate(forms) if (copy := mutants.disguise(form, rng))
        ]
        copies = [copies[n] for n in rng.permutation(len(copies))[:500]]
        compared = Forms(code.load(run), forms + [copy for _, copy in copies])
        hits, everyone, bags = Counter(), np.arange(len(forms)), [set(form) for form in forms]
        for at, (original, copy) in enumerate(copies, len(forms)):
            for label, weight in (("default", JEPA_WEIGHT), ("JEPA", 1), ("runs", 0)):
                scores = compared.scores(np.full_like(everyone, at), everyone, weight)
                hits[label] += scores.argmax() == original
            overlaps = [len(bag & set(copy)) / len(bag | set(copy)) for bag in bags]
            hits["token sets"] += np.argmax(overlaps) == original
        shares = {label: f"{count / len(copies):.1%}" for label, count in hits.items()}
        print(f"{name}: {len(copies)} copies among {len(forms)} forms: {shares}")


def speed(run, sets, scratch):
    documents = files.read_documents([OPTIONS.corpus, OPTIONS.project])
    texts, began = [one.source.text for one in documents], time.perf_counter()
    count = sum(len(reader.read(text).tokens) for text in texts)
    print(f"reader: {sum(map(len, texts)) / (time.perf_counter() - began) / 1e6:.0f} MB/s")
    for wanted in (100_000, 1_000_000):
        (folder := scratch / str(wanted)).mkdir()
        count = number = 0
        while count < wanted:
            one, number = documents[number % len(documents)], number + 1
            (folder / f"{number}.clj").write_text(one.source.text)
            count += len(one.source.tokens)
        for job in ("check", "similar"):
            result = command("code", job, run, folder)
            cost = f"{result['wall_seconds']:.1f} s, {result['outside_memory_mb']:.0f} MB"
            print(f"{job}, {count:,} tokens: {cost}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("project", type=Path)
    parser.add_argument("parts", nargs="*", default=["fill", "check", "memory", "similar", "speed"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--run", type=Path, help="a run trained on CORPUS, to use as seed 0")
    parser.add_argument("--split", default="test", help="validation, while choosing settings")
    OPTIONS = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        if not (run := OPTIONS.run):
            show(
                "training",
                [train(OPTIONS.corpus, run := scratch / "run")],
                "wall_seconds",
                "outside_memory_mb",
            )
        held = [x.path for x in code.load(run).task.entries if x.split == OPTIONS.split]
        sets = {
            "held-out files": files.read_documents(list(map(Path, held))),
            "other project": files.distinct(files.read_documents([OPTIONS.project])),
        }
        for part in OPTIONS.parts:
            globals()[part](run, sets, scratch)
