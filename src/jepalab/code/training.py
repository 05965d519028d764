"""`train`: choose the data, start or resume a run, train it and score it."""

import logging
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jepalab import runs
from jepalab.code import batches, corpus, files, stored, synthetic
from jepalab.code.evaluation import report
from jepalab.code.loop import Batcher, Progress, run_loop
from jepalab.code.model import Model
from jepalab.code.recipe import Recipe
from jepalab.code.stored import Files, Run, Training
from jepalab.errors import InputError, check_range, check_seed
from jepalab.nn.backend import get_backend

DEFAULT_SECONDS, CLASSIC_SECONDS = 15.0, 120.0
RUNS = Path("runs")

log = logging.getLogger(__name__)


def train(
    paths: files.Paths = (),
    *,
    task: str | None = None,
    recipe: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    backend: str = "jax",
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    trust: bool = False,
    watch: Callable[[Progress], None] | None = None,
    started: float | None = None,
) -> dict[str, Any]:
    """Train on the synthetic stream, or on the Clojure under `paths`, and return the scores.

    A new run defaults to the mask task, the `fast` recipe, seed 0 and a new folder under `runs/`.
    A resumed run keeps its own choices, except that it may be given another budget. After Ctrl-C
    the run is saved and scored, and the result has `finished` false. `started` is the
    `time.perf_counter()` that `total_seconds` counts from.
    """
    started = time.perf_counter() if started is None else started
    sources, settings = files.as_paths(paths), settings or {}
    _check_budget(seconds, steps)
    if resume:
        if force:
            raise InputError("--resume goes on with a run and --force replaces it; give one")
        run = stored.load(out or _newest_unfinished(), backend, trust)
        _check_unchanged(run, task, recipe, settings, seed)
        batcher = _reopen(run, sources)
        if seconds or steps:
            run.training.budget_seconds, run.training.budget_steps = seconds, steps
            run.training.finished = False
    else:
        task, seed = task or "mask", check_seed(seed or 0)
        if sources and task != "mask":
            raise InputError("real code has only the mask task: it is never evaluated")
        chosen = Recipe.find(recipe or "fast", "real" if sources else task, settings)
        folder = Path(out) if out else _new_folder(chosen.name, task)
        runs.check_destination(folder, force)
        if not (seconds or steps):
            seconds = CLASSIC_SECONDS if chosen.name == "classic" else DEFAULT_SECONDS
        documents = files.hold_out(files.read_documents(sources)) if sources else []
        model, batcher = start(chosen, task, documents, seed, backend)
        run = Run(folder, model, Training(seconds, steps), _files(sources, documents, model))
        run.may_replace = force
    if not run.training.finished:
        run_loop(run, batcher, watch)
    if not run.training.finished:
        log.warning("stopped early and saved; go on with --resume --out %s", run.folder)
    scores = report(run, started)
    runs.amend(run.folder, scores=scores)
    return scores


def start(
    recipe: Recipe, task: str, documents: list[files.Document], seed: int, backend: str
) -> tuple[stored.AnyModel, Batcher]:
    """An untrained model, and the batches it will see."""
    if recipe.ranks:
        from jepalab.code.project.ranker import Ranker

        if not documents:
            raise InputError(f"{recipe.name} is a recipe for real code; give a PATH")
        training = [one.source.tokens for one in documents if one.split == "training"]
        ranker = Ranker.of(recipe, get_backend(backend), training, seed)
        return ranker, ranker.batcher()
    stream = corpus.stream(documents) if documents else synthetic.stream(task)
    batcher = batches.Batcher(stream, recipe.settings.batch, recipe.shards, seed)
    sizes = stream.vocabulary, stream.width, batcher.bank
    return Model(recipe, get_backend(backend), task, *sizes, seed), batcher


def _files(
    sources: list[Path], documents: list[files.Document], model: stored.AnyModel
) -> Files | None:
    if not documents:
        return None
    splits = Counter(one.split for one in documents)
    counts = splits["training"], splits["validation"], splits["test"]
    log.info("files: %d to train on, %d to score on, %d sealed", *counts)
    held = [one for one in documents if one.split == "validation"]
    return Files(
        [str(path.resolve()) for path in sources],
        [one.entry() for one in documents],
        corpus.exam(held, model.vocabulary).pairs
        if isinstance(model, Model)
        else [one.source.tokens for one in held],
    )


def _check_budget(seconds: float | None, steps: int | None) -> None:
    if seconds is not None and steps is not None:
        raise InputError("give --seconds or --steps, not both")
    if seconds is not None:
        check_range("--seconds", seconds, 0.001, 10**7)
    if steps is not None:
        check_range("--steps", steps, 1, 2**31 - 1)


def _new_folder(recipe: str, task: str) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    return RUNS / f"{stamp}-{Path(recipe).stem}-{task}-{secrets.token_hex(2)}"


def _newest_unfinished() -> Path:
    records = sorted(RUNS.glob(f"*/{runs.RECORD}"), key=lambda path: -path.stat().st_mtime)
    for folder in (path.parent for path in records if not path.parent.name.startswith(".")):
        record = runs.read_record(folder)
        if record.get("kind") == stored.KIND and not record.get("training", {}).get("finished"):
            log.info("resuming %s", folder)
            return folder
    raise InputError(f"no unfinished run under {RUNS}/; name the one to resume with --out")


def _check_unchanged(
    run: Run,
    task: str | None,
    recipe: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    seed: int | None,
) -> None:
    model = run.model
    given = {"task": task, "seed": seed, **settings}
    kept = {"task": model.task, "seed": model.seed, **vars(model.recipe.settings)}
    for key, value in given.items():
        if value is not None and value != kept.get(key):
            raise InputError(f"{run.folder} has {key} {kept.get(key)}; resuming cannot change it")
    if (
        recipe
        and Recipe.find(recipe, "real" * model.recipe.ranks, {}).source != model.recipe.source
    ):
        raise InputError(
            f"{run.folder} was made from other code than {recipe} holds now;"
            " leave out --recipe to go on with the stored code"
        )


def _reopen(run: Run, sources: list[Path]) -> Batcher:
    """The batches of a stored run. Its files may have moved, but not changed."""
    model, documents = run.model, []
    if sources and not run.files:
        raise InputError(f"{run.folder} was trained on synthetic code; resume it without a PATH")
    if run.files and (sources or isinstance(model, Model)):
        found = files.distinct(files.read_documents(sources or list(map(Path, run.files.paths))))
        splits = {one["digest"]: one["split"] for one in run.files.entries}
        if [one.digest for one in found] != list(splits):
            raise InputError(f"the files have changed since {run.folder} began; start a new run")
        documents = [replace(one, split=splits[one.digest]) for one in found]
    if not isinstance(model, Model):
        return model.batcher()  # a ranker keeps its corpus
    return start(model.recipe, model.task, documents, model.seed, model.backend.name)[1]
