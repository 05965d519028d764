"""`code check` on real projects: `python benchmarks/code_check.py FOLDER`, a subfolder for each.

It prints every finding on the untouched code, beside a plain baseline's, and counts them by the
judgements in `code_check_labels.tsv`. Then it plants slips, and counts those found.
"""

import argparse
import csv
import json
import tempfile
from collections import Counter
from pathlib import Path

import mutants
import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from jepalab import code
from jepalab.code.project import files

LABELS = Path(__file__).with_name("code_check_labels.tsv")
COMMON = 3  # uses


def baseline(folder):
    """A keyword that is used once, and is one edit from a common one."""
    documents = files.read_documents([folder])
    uses = Counter(token for one in documents for token in one.source.tokens if token[0] == ":")
    common = [token for token, count in uses.items() if count >= COMMON]
    for one in documents:
        for at, token in enumerate(one.source.tokens):
            near = uses[token] == 1 and process.extractOne(
                token, common, scorer=OSA.distance, score_cutoff=1
            )
            if near:
                line, column = next(one.source.places([at]))
                place = {"path": str(one.path), "line": line, "column": column}
                yield place | {"token": token, "suggestion": near[0], "kind": "misspelt"}


def untouched(projects, methods):
    with LABELS.open() as file:
        rows = csv.DictReader((x for x in file if x[0] != "#"), delimiter="\t")
        labels = {(row["project"], row["token"]): row["judgement"] for row in rows}
    documents = [one for project in projects for one in files.read_documents([project])]
    print(len(projects), "projects,", sum(x.source.text.count("\n") for x in documents), "lines")
    for name, method in methods.items():
        tally = Counter()
        for project in projects:
            for one in method(project):
                tally[one["kind"], label := labels.get((project.name, one["token"]), "unread")] += 1
                where = "{path}:{line}: {token} for {suggestion}".format(**one)
                print(f"  {name}, {one['kind']}, {label}: {where}")
        print(name, dict(tally), flush=True)


def planted(projects, methods, scratch):
    """One form in 16 gets a slip, where it allows one."""
    rng, slips = np.random.default_rng(0), {}
    for project in projects:
        documents = files.distinct(files.read_documents([project]))
        slips |= mutants.plant(documents, scratch / project.name, rng, mutants.typos, 1 / 16)
    (scratch / "slips.json").write_text(json.dumps(list(slips.items())))
    print("planted", dict(total := Counter(slips.values())))
    for name, method in methods.items():
        found = (one for project in projects for one in method(scratch / project.name))
        hits = Counter(slips.get((one["path"], one["line"], one["column"])) for one in found)
        print(name, {kind: f"{hits[kind] / count:.0%}" for kind, count in total.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder for the copies with slips")
    options = parser.parse_args()
    projects = sorted(path for path in options.folder.iterdir() if path.is_dir())
    methods = {"jepalab": lambda x: code.check(x, project=x), "baseline": baseline}
    untouched(projects, methods)
    with tempfile.TemporaryDirectory() as scratch:
        planted(projects, methods, options.keep or Path(scratch))
