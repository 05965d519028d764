"""The model for a project that was given no run: trained once, and kept in the cache."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jepalab.caches import cache_folder
from jepalab.code.project.files import Document
from jepalab.code.project.ranking import RankingTask
from jepalab.code.project.splits import hold_out
from jepalab.code.project.task import ProjectTask
from jepalab.errors import InputError
from jepalab.runs import sha256
from jepalab.training.stored import Run, load
from jepalab.training.trainer import train

STEPS = 1000  # not seconds, so that a project gets the same findings on every machine
_STALE = 0.25  # the share of the files that may change before the model is trained again
_KEPT = 8  # projects

log = logging.getLogger(__name__)


def cached_run(roots: Sequence[Path], documents: Sequence[Document], backend: str | None) -> Run:
    documents = [one for one in documents if not one.source.ends_in_string]
    with tempfile.TemporaryDirectory() as scratch:
        models = cache_folder("models") or Path(scratch)
        folder = models / sha256(repr(sorted(root.resolve() for root in roots)).encode())[:16]
        with suppress(InputError):  # there is none, or another release made it
            run = load(folder, backend)
            if isinstance(run.task, ProjectTask) and run.clock.finished:
                seen = {entry.digest for entry in run.task.entries}
                changed = sum(one.blank.digest not in seen for one in documents)
                if changed <= _STALE * len(documents):
                    return run
        log.info("training a model of this project, which is then kept in %s", models)
        task = RankingTask(roots, hold_out(documents))
        if not train(task=task, steps=STEPS, backend=backend, out=folder, force=True)["finished"]:
            raise KeyboardInterrupt
        for old in sorted(models.iterdir(), key=lambda path: -path.stat().st_mtime)[_KEPT:]:
            shutil.rmtree(old, ignore_errors=True)
        return load(folder, backend)
