"""`check`: tokens that look wrong, with their places."""

import logging
from collections import defaultdict
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.code.project import files, slips
from jepalab.code.project.ranker import Ranker
from jepalab.code.project.text import file_of, lay_out
from jepalab.code.task import code_model
from jepalab.errors import InputError, check_range
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.training.stored import Run, load

THRESHOLD = 1.0

log = logging.getLogger(__name__)


@checked
def check(
    run: AnyPath | Run,
    paths: Paths,
    *,
    threshold: float = THRESHOLD,
    backend: str | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """Findings in the order of the files. A `score` is like the log odds of a slip."""
    check_range("`threshold=`", threshold, -10, 100)
    run = load(run, backend, trust)
    if not isinstance(model := code_model(run), Ranker):
        raise InputError(
            f"{run.folder} cannot judge a file's own names; train on a PATH with the default recipe"
        )
    documents, words = files.read_documents(as_paths(paths)), model.corpus.lexicon.copy()
    text = lay_out([words.encode(one.source.tokens) for one in documents])
    by_file = defaultdict(list)
    for slip in sorted(slips.find(model, words, text, threshold), key=lambda slip: slip.place):
        by_file[int(file_of(text, np.array(slip.place)))].append(slip)
    findings = []
    for file, found in by_file.items():
        places = documents[file].source.places([slip.place - text.starts[file] for slip in found])
        for slip, (line, column) in zip(found, places, strict=True):
            place = {"path": str(documents[file].path), "line": line, "column": column}
            what = {
                key: getattr(slip, key)
                for key in ("token", "suggestion", "score", "kind", "message")
            }
            findings.append(place | what)
    tokens = sum(len(one.source.tokens) for one in documents)
    log.info("%d findings in %d files (%d tokens)", len(findings), len(documents), tokens)
    return findings
