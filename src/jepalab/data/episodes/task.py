"""The task on episodes: learn a world model from observations and actions, with no rewards."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab.arrays import Floats32
from jepalab.data.base import DataTask
from jepalab.data.episodes import dynamics, examples, scoring, wording
from jepalab.data.episodes.baselines import Plain
from jepalab.data.episodes.batches import Problem, draws, fit_problem
from jepalab.data.episodes.frames import FrameForm
from jepalab.data.episodes.model import LearnedWorld
from jepalab.data.episodes.reading import Episodes, read
from jepalab.data.episodes.splits import split
from jepalab.data.items import Reading
from jepalab.data.reading.sources import Data
from jepalab.data.resident import on_device
from jepalab.errors import InputError, check_range
from jepalab.folders import path_from
from jepalab.nn.backend import Backend
from jepalab.training.loop import Batches
from jepalab.training.recipe import Predictor, Recipe
from jepalab.training.task import Evaluation, Metric, Record, Review, Score, Task, Tensors

_CURVE_SHARE = 4  # a point of the learning curve embeds several frames for each moment
_CLOSING_RATE = 25_000  # frames a second that an atlas is fitted to, on a slow core
_STORED = ("mean", "scale", "axes", "actions")


class EpisodeTask(DataTask[Episodes]):
    name = title = kind = "episodes"
    metric = Metric(
        wording.METRIC,
        True,
        "points",
        None,
        "how often a prediction some steps ahead picks out the true frame among up to 100",
    )
    functions = ("embed", "predict")
    recipes = {"fast": "jepalab.data.recipes.episodes.fast"}  # noqa: RUF012
    usual_seconds = 30.0
    open_modules = ("jepalab.nn", "jepalab.data.episodes.batches")
    _fitted: Problem | None

    @classmethod
    def for_recipe(cls, recipe: Recipe) -> type[Task]:
        for name, most in (("history", dynamics.MAX_HISTORY), ("horizon", 64)):
            check_range(f"the setting `{name}`", getattr(recipe.settings, name, 0), 1, most)
        return cls

    @cached_property
    def episodes(self) -> Episodes:
        return self.own_data(lambda: read(self.data, self.reading.size))

    @property
    def content(self) -> Episodes:
        return self.episodes

    def split(self, held_out: list[str]) -> dict[str, Episodes]:
        return split(self.episodes, held_out)

    def anonymous(self, part: Episodes) -> Episodes:
        return replace(part, name="", states=None)

    @cached_property
    def plain(self) -> Plain:
        return Plain(self.problem(), self.parts["training"])

    @cached_property
    def components(self) -> Floats32:
        """Of the training frames. A step on them is several times quicker than on pixels."""
        return self.problem().components(self.parts["training"].frames)

    def problem(self) -> Problem:
        if self._fitted is None:
            training, began = self.parts["training"], time.perf_counter()
            self._fitted = fit_problem(training, self.episodes.actions)
            self.components = self._fitted.components(training.frames)
            self.fitting_seconds = time.perf_counter() - began
            self.plain.check_in_step()
        return self._fitted

    def model(self, recipe: Recipe, backend: Backend, seed: int) -> LearnedWorld:
        return LearnedWorld(recipe, backend, self.problem(), seed)

    def batches(self, recipe: Recipe, seed: int, on_gpu: bool) -> Batches:
        s, size = recipe.settings, (recipe.settings.batch, recipe.shards)
        problem, training = self.problem(), self.parts["training"]
        frames = training.frames if (raw := getattr(s, "raw", False)) else self.components
        if on_gpu and raw not in self._resident:
            self._resident[raw] = on_device(frames, np.asarray)
        if on_gpu and self._resident[raw] is not None:
            frames = self._resident[raw]
        return draws(problem, training, frames, s.history, s.horizon, size, seed)

    @cached_property
    def _resident(self) -> dict[bool, Any]:
        """The frames on a GPU, raw or as components: one copy, which all seeds share."""
        return {}

    @property
    def closing_seconds(self) -> float:
        return 1 + len(self.parts["training"].frames) / _CLOSING_RATE

    def close(self, model: Any) -> None:
        with threadpool_limits(1, "blas"):  # its products are too small to share
            model.fit_atlas(self.parts["training"])

    # Scores

    def score(self, model: Predictor, split: str, limit: int | None = None) -> Score:
        own = model.dynamics if isinstance(model, LearnedWorld) else dynamics.of_recipe(model)
        most = limit // _CURVE_SHARE if limit else scoring.MOST_MOMENTS
        return scoring.future_match(own, self.problem(), self.parts[split], most)

    def baselines(self, split: str) -> Mapping[str, float]:
        plain, given = self.plain, (self.problem(), self.parts[split], scoring.MOST_MOMENTS)
        ways = {"copy last": plain.copying(self.problem().standardised)}
        ways |= {"ridge": plain.ridge(plain.components), "reservoir": plain.reservoir}
        return {who: scoring.future_match(way, *given).value for who, way in ways.items()}

    def details(self, evaluation: Evaluation[Score], tables: bool) -> Record:
        known, asked, plain = self.parts["training"], self.parts[evaluation.split], self.plain
        own, untrained = (
            _world(x).dynamics for x in (evaluation.model, evaluation.untrained_model)
        )
        ways = {"model": own, "swapped": own, "copy_last": plain.copying(own.embed)}
        ways |= {"ridge": plain.ridge(own.embed), "reservoir": plain.reservoir}
        errors = {
            who: scoring.errors(way, self.problem(), asked, who == "swapped")
            for who, way in ways.items()
        }
        probed = {"": own, "untrained_": untrained, "ridge_": plain.copying(plain.components)}
        probed |= {"reservoir_": plain.reservoir}
        result = super().details(evaluation, tables) | {
            **{f"{who}states_r2": scoring.states_r2(x, known, asked) for who, x in probed.items()},
            "errors": errors,
            "swapped_error_ratio": sum(errors["swapped"]) / (sum(errors["model"]) + 1e-30),
            "steps_ahead": scoring.steps_ahead(asked),
            "embedding_size": evaluation.score.embeddings.shape[1],
            "training_frames": len(known.frames),
            "held_out_episodes": len(asked.lengths),
        }
        return result | {"verdict": wording.verdict(result)}

    def review(self, evaluation: Evaluation[Score]) -> Review:
        model, asked = _world(evaluation.model), self.parts[evaluation.split]
        return replace(
            self.recalled(self.details(evaluation, True)),
            groups=examples.thirds(asked, scoring.futures(asked, scoring.MOST_MOMENTS)[:, -1]),
            galleries=[examples.plans(model, asked)] if model.fitted else [],
        )

    def recalled(self, scores: Record) -> Review:
        summary, *others = wording.exhibits(scores)
        return Review(scores["verdict"], replace(summary, note=f"{self.metric}."), exhibits=others)

    # A stored run

    def pack(self, folder: Path) -> tuple[Record, Tensors]:
        problem = self.problem()
        how = {"frames": asdict(problem.form), "is_discrete": problem.is_discrete}
        record = super().pack(folder)[0] | how | {"size": self.reading.size, "sealed": self.sealed}
        return record, {f"data/{key}": getattr(problem, key) for key in _STORED}

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors, folder: Path) -> Self:
        paths = [path_from(folder, path) for path in record["paths"]]
        task = cls(paths, Reading(size=record["size"]), record["sealed"])
        fitted = {key: tensors[f"data/{key}"] for key in _STORED}
        form, task.trained_on = FrameForm(**record["frames"]), record["digest"]
        task._fitted = Problem(form, is_discrete=record["is_discrete"], **fitted)
        return task

    def borrow(self, other: Task) -> None:
        if self.can_borrow(other):
            self.episodes, self.parts, self.plain = other.episodes, other.parts, other.plain

    def scoring_on(self, paths: Data, folder: Path) -> Self:
        """The baselines are fitted to the run's own data if they can be, else to most of this."""
        episodes = read(paths, self.reading.size, self.problem().form)
        if episodes.digest == self.digest:
            self.episodes = episodes
            return self
        other = type(self)(paths, self.reading)
        other._fitted, other.episodes = self._fitted, episodes
        if self.can_score:
            is_new = ~np.isin(episodes.hashes, self.episodes.hashes)
            if not is_new.any():
                raise InputError(f"every episode of {episodes.name} is in this run's own data")
            asked = episodes.only(np.flatnonzero(is_new))
            other.parts = {"training": self.parts["training"], "validation": asked}
        return other

    # A research workspace

    @classmethod
    def keep_copy(cls, paths: Sequence[Path], folder: Path, **reading: Any) -> dict[str, str]:
        (task := cls(paths, Reading(**reading), sealed=True)).problem()
        return {task.digest: "all"}


def _world(model: object) -> LearnedWorld:
    assert isinstance(model, LearnedWorld)
    return model
