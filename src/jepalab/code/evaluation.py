"""Scoring a stored run, on its own held-out data or on other files."""

import logging
import time

from jepalab.arguments import checked
from jepalab.code import corpus, files, synthetic
from jepalab.code.data import Exam, Pairs
from jepalab.code.model import Model
from jepalab.code.scoring import Scores, score
from jepalab.code.stored import Run, load
from jepalab.errors import InputError
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.machine import peak_memory_mb

log = logging.getLogger(__name__)


def exam_of(run: Run) -> Exam:
    """For a model of windows."""
    held = run.files and run.files.validation
    return (
        Exam(held, corpus.FAMILIES) if isinstance(held, Pairs) else synthetic.exam(run.model.task)
    )


def _score(run: Run, others: list[files.Document] | None, tables: bool) -> Scores:
    model, held = run.model, run.files.validation if run.files else None
    if not isinstance(model, Model):
        from jepalab.code.project import scoring

        assert isinstance(held, list)
        return scoring.score(
            model, [one.source.tokens for one in others] if others else held, tables
        )
    if others:
        return score(model, corpus.exam(others, model.vocabulary), tables)
    return score(model, exam_of(run), tables)


def report(
    run: Run, started: float, tables: bool = False, others: list[files.Document] | None = None
) -> Scores:
    """A run's scores on its held-out data or on `others`, with what its training cost."""
    model, training = run.model, run.training
    return _score(run, others, tables) | {
        "training_seconds": training.seconds,
        "total_seconds": time.perf_counter() - started,
        "num_steps": training.steps,
        "num_params": model.num_params,
        "pairs_per_second": training.steps * model.recipe.settings.batch / (training.seconds or 1),
        "peak_memory_mb": peak_memory_mb(),
        "finished": training.finished,
        "task": model.task,
        "recipe": model.recipe.name,
        "seed": model.seed,
        "backend": model.backend.name,
        "device": model.backend.device,
        "run": str(run.folder),
    }


@checked
def evaluate(
    run: AnyPath | Run,
    paths: Paths = (),
    *,
    backend: str | None = None,
    trust: bool = False,
    started: float | None = None,
) -> Scores:
    """Score a run again, on its own held-out data or on the unseen files under `paths`."""
    started = time.perf_counter() if started is None else started
    run = load(run, backend, trust)
    if not (sources := as_paths(paths)):
        return report(run, started, tables=True)
    if not run.files:
        raise InputError(f"{run.folder} knows only synthetic code; train on a PATH to score one")
    # By path too: a training file that has been edited since is still no fair test.
    closed = [entry for entry in run.files.entries if entry["split"] != "validation"]
    seen = {entry[key] for entry in closed for key in ("path", "digest")}
    found = files.read_documents(sources)
    unseen = {
        d.digest: d for d in found if not {d.digest, d.blank.digest, d.entry()["path"]} & seen
    }
    if not unseen:
        raise InputError(f"{sources[0]}: every file was trained on or is sealed in {run.folder}")
    log.info("files: %d to score on, %d left out", len(unseen), len(found) - len(unseen))
    return report(run, started, tables=True, others=[unseen[key] for key in sorted(unseen)])
