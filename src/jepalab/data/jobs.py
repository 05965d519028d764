"""`jepalab.train` and `jepalab.evaluate`: they recognise the data and call the trainer."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jepalab import runs
from jepalab.arguments import checked, plain_arguments
from jepalab.data import wording
from jepalab.data.base import DataTask
from jepalab.data.episodes import wording as episode_wording
from jepalab.data.episodes.reading import holds_episodes
from jepalab.data.episodes.task import EpisodeTask
from jepalab.data.items import Reading
from jepalab.data.reading.sources import Data, is_code, paths_in
from jepalab.data.task import task_on
from jepalab.errors import InputError
from jepalab.folders import AnyPath
from jepalab.training import results, trainer
from jepalab.training.fitting import Watch
from jepalab.training.stored import Run, load
from jepalab.training.task import Record, Task


@checked
def train(
    data: Data = None,
    *,
    recipe: AnyPath | None = None,
    task: AnyPath | Task | None = None,
    settings: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int = 1,
    out: AnyPath | None = None,
    resume: bool = False,
    force: bool = False,
    kind: str | None = None,
    size: int | None = None,
    window: int | None = None,
    hop: int | None = None,
    labels: str | None = None,
    groups: str | None = None,
    columns: Sequence[str] | None = None,
    dates: str | None = None,
    backend: str | None = None,
    trust: bool = False,
    watch: Watch | None = None,
) -> Record:
    """Train on series, images, episodes or Clojure, store the run, and return its scores.

    `data` is paths, an array, or a dict with the keys of an .npz file. `labels` and `groups` name
    columns of signal files. With `task`, the paths are that task's to read.
    """
    started, data = time.perf_counter(), [] if data is None else data
    reading = Reading(kind, size, window, hop, labels, groups, tuple(columns or ()), dates)
    paths, in_memory = paths_in(data), _is_in_memory(data)
    if in_memory and task:
        raise InputError("a task reads its own data; give it paths, not arrays")
    if reading != Reading() and not (in_memory or paths or resume):
        raise InputError("the options for reading series and images need data to read")
    if reading != Reading() and resume:
        _check_unchanged(out := trainer.run_to_resume(out), reading)
    if in_memory or (paths and not resume and _is_for_items(paths, task, reading)):
        task, paths = _task_on(data, reading), []
    budget: Record = {"seconds": seconds, "steps": steps, "seed": seed, "seeds": seeds}
    stored: Record = {"out": out, "resume": resume, "force": force, "trust": trust}
    model: Record = {"recipe": recipe, "settings": settings, "backend": backend}
    found = trainer.train(paths, task=task, watch=watch, **budget, **stored, **model)
    if "seeds" in found and "held_out_items" in found:
        found["verdict"] = wording.verdict(found)
    if "seeds" in found and "held_out_episodes" in found:
        found["verdict"] = episode_wording.verdict(found)
    return found | {"total_seconds": time.perf_counter() - started}


def task_class(
    paths: Sequence[Path], task: object, options: Mapping[str, Any]
) -> type[Task] | None:
    """For a research workspace, with the `options` of `Reading`. None leaves it to `task`."""
    if unknown := options.keys() - vars(Reading()).keys():
        raise InputError(f"there is no option `{min(unknown)}`")
    reading = Reading(**plain_arguments(train, options))
    if options and not paths:
        raise InputError(f"`{min(options)}=` is for series and images; give them as `data=`")
    return type(_task_on(paths, reading)) if paths and _is_for_items(paths, task, reading) else None


def _check_unchanged(folder: Path, reading: Reading) -> None:
    record = runs.read_record(folder)
    kept = Reading(**record.get("reading", {"size": record.get("size")}))
    for key, value in vars(reading).items():
        if value and value != getattr(kept, key):
            raise InputError(f"{folder} began without this `{key}=`; resuming cannot change it")


def _task_on(data: Data, reading: Reading) -> Task:
    if not holds_episodes(data):
        return task_on(data, reading)
    if reading != Reading(size=reading.size):
        raise InputError("of the options for reading data, episodes take only `size=`")
    return EpisodeTask(data, reading)


def _is_for_items(paths: Sequence[Path], task: object, reading: Reading) -> bool:
    """Whether paths are to be read as series, images or episodes."""
    if task and reading != Reading():
        raise InputError("a task reads its own data, so it takes no options for series or images")
    return not task and (reading != Reading() or not is_code(paths))


@checked
def evaluate(
    run: AnyPath | Run, data: Data = None, *, backend: str | None = None, trust: bool = False
) -> Record:
    """Score a run again, on its own held-out data or on other data of its kind."""
    started, data = time.perf_counter(), [] if data is None else data
    if not _is_in_memory(data):
        return results.evaluate(run, paths_in(data), backend=backend, trust=trust)
    run = load(run, backend, trust)
    if not isinstance(run.task, DataTask):
        raise InputError(f"{run.folder} reads its data from files; give paths, not arrays")
    return results.result(replace(run, task=run.task.scoring_on(data, run.folder)), started, True)


def _is_in_memory(data: Data) -> bool:
    return not paths_in(data) and not (isinstance(data, list | tuple) and not data)
