"""`train`: choose the data, start or resume a run, train it and score it."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from jepalab import runs
from jepalab.arguments import checked
from jepalab.code import batches, corpus, files, stored, synthetic
from jepalab.code.data import Stream
from jepalab.code.diagnosis import quick_accuracy
from jepalab.code.evaluation import report
from jepalab.code.loop import Batcher, Diverged, Trainee, Watch, run_loop
from jepalab.code.model import Model
from jepalab.code.recipe import Recipe
from jepalab.code.seeds import Stack
from jepalab.code.stored import Files, Run, Training
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.nn.backend import get_backend

DEFAULT_SECONDS, CLASSIC_SECONDS = 15.0, 120.0
MAX_SEEDS = 64
_GPU_STEPS = 128  # in one call
RUNS = Path("runs")
_PATHS = ("run", "recipe")  # among the scores; a run does not store where it was made

log = logging.getLogger(__name__)


@checked
def train(
    paths: Paths = (),
    *,
    task: str | None = None,
    recipe: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int = 1,
    backend: str | None = None,
    out: AnyPath | None = None,
    resume: bool = False,
    force: bool = False,
    trust: bool = False,
    watch: Watch | None = None,
    started: float | None = None,
    documents: list[files.Document] | None = None,
) -> dict[str, Any]:
    """Train on the synthetic stream, or on the Clojure under `paths`, and return the scores.

    A new run defaults to the mask task, the `fast` recipe, seed 0 and a new folder under `runs/`.
    A resumed run keeps its own choices, except that it may be given another budget. After Ctrl-C
    the run is saved and scored, and the result has `finished` false. `started` is the
    `time.perf_counter()` that `total_seconds` counts from. `documents`, already split, can stand
    in for `paths`. With `seeds`, that many train at once, into folders under `out`.
    """
    started = time.perf_counter() if started is None else started
    sources, settings = as_paths(paths), settings or {}
    _check_budget(seconds, steps)
    check_range("--seeds", seeds, 1, MAX_SEEDS)
    if resume and (force or seeds > 1):
        raise InputError("--resume goes on with one run, so it takes no --force or --seeds")
    with ExitStack() as held:
        if resume:
            folder = Path(out) if out else _newest_unfinished()
            runs.read_record(folder)  # only a run can be resumed
            writers = [held.enter_context(runs.claim(folder, force=True))]
            run = stored.load(folder, backend, trust)
            _check_unchanged(run, task, recipe, settings, seed)
            made, batchers = [run], [_reopen(run, sources)]
            if seconds or steps:
                run.training.budget_seconds, run.training.budget_steps = seconds, steps
                run.training.finished = False
        else:
            task, seed, is_real = task or "mask", check_seed(seed or 0), bool(sources or documents)
            if is_real and task != "mask":
                raise InputError("real code has only the mask task: it is never evaluated")
            preset = "real" if is_real else task
            chosen = Recipe.find(recipe or "fast", preset, settings, on_gpu(backend))
            folder = Path(out) if out else _new_folder(chosen.name, task)
            if seeds > 1:
                numbers = range(seed, seed + seeds)
                writers = held.enter_context(runs.claim_seeds(folder, numbers, force))
            else:
                writers = [held.enter_context(runs.claim(folder, force))]
            if not (seconds or steps):
                seconds = CLASSIC_SECONDS if chosen.name == "classic" else DEFAULT_SECONDS
            documents = files.hold_out(files.read_to_keep(sources)) if sources else documents
            documents = [one.blank for one in documents or ()]
            begun = [start(chosen, task, documents, seed + n, backend) for n in range(seeds)]
            read, batchers = _files(sources, documents, begun[0][0]), [x for _, x in begun]
            clock = Training(seconds, steps)  # seeds that train at once share it
            made = [
                Run(writer.folder, model, clock, read)
                for writer, (model, _) in zip(writers, begun, strict=True)
            ]
        if not made[0].training.finished:
            _train(made, writers, batchers, watch)
        results = []
        for run, writer in zip(made, writers, strict=True):
            if not run.training.finished:
                log.warning("stopped early and saved; go on with --resume --out %s", run.folder)
            results.append(report(run, started))
            writer.amend(scores={key: x for key, x in results[-1].items() if key not in _PATHS})
    return results[0] if seeds == 1 else _summary(results)


def _train(
    made: list[Run], writers: list[runs.Writer], batchers: list[Batcher], watch: Watch | None
) -> None:
    def save() -> None:
        for run, writer in zip(made, writers, strict=True):
            run.save(writer)

    first = made[0]
    if len(made) == 1:
        trainee = Trainee(first.model, batchers[0], quick_accuracy(first))
    else:
        trainee = Stack(list(map(Trainee, (run.model for run in made), batchers)))
    try:
        run_loop(trainee, first.training, watch, save)
    except Diverged as error:
        if not first.training.history:
            raise
        raise Diverged(f"{error}; {first.folder} holds an earlier checkpoint") from error


def _summary(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Each score's mean over the seeds, and its standard deviation."""
    summary: dict[str, Any] = {}
    for key, value in results[0].items():
        values = [one[key] for one in results]
        if key.endswith(("_pct", "_cos", "_rank")) and value is not None:
            summary |= {key: fmean(values), f"{key}_sd": stdev(values)}
        elif key not in ("intervals", "seed"):
            summary[key] = values[-1]
    return summary | {
        "collapsed": any(one["collapsed"] for one in results),
        "pairs_per_second": sum(one["pairs_per_second"] for one in results),
        "run": str(Path(results[0]["run"]).parent),
        "seeds": results,
    }


def on_gpu(backend: str | None) -> bool:
    """An Apple GPU does not count: a large batch is not free there."""
    return get_backend(backend).device.startswith("cuda")


def start(
    recipe: Recipe, task: str, documents: list[files.Document], seed: int, backend: str | None
) -> tuple[stored.AnyModel, Batcher]:
    """An untrained model, and the batches it will see."""
    if recipe.ranks:
        from jepalab.code.project.ranker import Ranker

        if not documents:
            raise InputError(f"{recipe.name} is a recipe for real code; give a PATH")
        training = [one.source.tokens for one in documents if one.split == "training"]
        ranker = Ranker.of(recipe, get_backend(backend), training, seed)
        return ranker, ranker.batcher()
    stream, batcher = _windows(recipe, task, documents, seed, backend)
    sizes = stream.vocabulary, stream.width, batcher.bank
    return Model(recipe, get_backend(backend), task, *sizes, seed), batcher


def _windows(
    recipe: Recipe, task: str, documents: list[files.Document], seed: int, backend: str | None
) -> tuple[Stream, batches.Batcher]:
    stream = corpus.stream(documents) if documents else synthetic.stream(task)
    sampling = stream, recipe.settings.batch, recipe.shards, seed
    if on_gpu(backend) and task == "mask" and not documents:
        from jepalab.code import device

        return stream, device.Batcher(*sampling, _GPU_STEPS * recipe.settings.batch)
    return stream, batches.Batcher(*sampling)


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
        _resolved(sources or [one.path for one in documents]),
        [one.entry() for one in documents],
        corpus.exam(held, model.vocabulary).pairs
        if isinstance(model, Model)
        else [one.source.tokens for one in held],
    )


def _resolved(paths: list[Path]) -> list[str]:
    return [str(path.resolve()) for path in paths]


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
        record = runs.read_record(folder) if runs.is_run(folder) else {}
        if record.get("kind") == stored.KIND and not record.get("training", {}).get("finished"):
            log.info("resuming %s", folder)
            return folder
    raise InputError(f"no unfinished run under {RUNS}/; name the one to resume with --out")


def _check_unchanged(
    run: Run,
    task: str | None,
    recipe: AnyPath | None,
    settings: Mapping[str, Any],
    seed: int | None,
) -> None:
    model = run.model
    given = {"task": task, "seed": seed, **settings}
    kept = {"task": model.task, "seed": model.seed, **vars(model.recipe.settings)}
    for key, value in given.items():
        if value is not None and value != kept.get(key):
            raise InputError(f"{run.folder} has {key} {kept.get(key)}; resuming cannot change it")
    preset = "real" if model.recipe.ranks else ""
    if recipe and Recipe.find(recipe, preset, {}).source != model.recipe.source:
        raise InputError(
            f"{run.folder} was made from other code than {recipe} holds now;"
            " leave out --recipe to go on with the stored code"
        )


def _reopen(run: Run, sources: list[Path]) -> Batcher:
    """The batches of a stored run. Its files may have moved, but not changed."""
    model = run.model
    documents: list[files.Document] = []
    if sources and not run.files:
        raise InputError(f"{run.folder} was trained on synthetic code; resume it without a PATH")
    if run.files and (sources or isinstance(model, Model)):
        paths = sources or list(map(Path, run.files.paths))
        if not (sources or all(path.exists() for path in paths)):
            raise InputError(f"{run.folder} does not find its code at {paths[0]}; give the PATH")
        splits = [(one["digest"], one["split"]) for one in run.files.entries]
        documents, new = files.find_again(paths, splits)
        if new or not documents:
            raise InputError(f"the files have changed since {run.folder} began; start a new run")
        run.files = replace(
            run.files, paths=_resolved(paths), entries=[x.entry() for x in documents]
        )
    if not isinstance(model, Model):
        return model.batcher()  # a ranker keeps its corpus
    return _windows(model.recipe, model.task, documents, model.seed, model.backend.name)[1]
