"""A task owns the data: its splits, batches, metric and baselines, and the one way to score."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.folders import content_hash, path_from, relative_path
from jepalab.nn.backend import Array, Backend
from jepalab.training.loop import Batches
from jepalab.training.recipe import Model, Predictor, Recipe
from jepalab.training.scripts import Script
from jepalab.words import COLLAPSED, Exhibit, decimals

Record = dict[str, Any]  # JSON: entries of a run's record, or of a command's result
Tensors = dict[str, Array]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Metric:
    """A task's one number. `unit` is that of a difference, and `ceiling` the best value."""

    name: str
    higher_is_better: bool
    unit: str = ""  # of a difference, such as "points"
    ceiling: float | None = None  # the best value there can be
    explanation: str = ""
    negligible: float = 0  # this close to the ceiling, research has no room left

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def amount(self, difference: float, sign: str = "") -> str:
        return f"{decimals(difference, sign)} {self.unit}".rstrip()

    def __str__(self) -> str:
        direction = "higher" if self.higher_is_better else "lower"
        return (
            f"{self.name}{f': {self.explanation}' * bool(self.explanation)}; {direction} is better"
        )


@dataclass(frozen=True)
class Score:
    """The metric's `value`, its 95 % `interval` or None, and the examples' embeddings [n, size]."""

    value: float
    interval: Sequence[float] | None  # holds 95 %
    embeddings: Floats  # [n, size], of the held-out examples

    def __post_init__(self) -> None:
        embeddings, ends = np.asarray(self.embeddings), self.interval
        if np.ndim(self.value) or (ends is not None and np.shape(ends) != (2,)):
            raise TypeError("a Score has one number as its value, and two or None as its interval")
        if embeddings.ndim != 2:
            raise TypeError(f"a Score's embeddings must be [n, size], not {embeddings.shape}")
        interval = None if ends is None else list(map(float, ends))
        vars(self).update(value=float(self.value), interval=interval, embeddings=embeddings)

    @staticmethod
    def mean(values: Floats, embeddings: Floats) -> Score:
        """From the metric's value for each of many independent examples."""
        return Score(float(np.mean(values)), measures.mean_interval(np.asarray(values)), embeddings)

    @property
    def collapsed(self) -> bool:
        return measures.is_collapsed(self.embeddings)


@dataclass(frozen=True)
class Evaluation[OwnScore: Score]:  # a task may keep more in its scores
    """A model's score and its rivals', each worked out once, when it is asked for."""

    task: Task
    model: Model
    split: str = "validation"

    @cached_property
    def score(self) -> OwnScore:
        return cast(OwnScore, self.task.score(self.model, self.split, None))

    @cached_property
    def untrained_model(self) -> Model:
        return self.model.untrained()

    @cached_property
    def untrained(self) -> OwnScore:
        return cast(OwnScore, self.task.score(self.untrained_model, self.split, None))

    @cached_property
    def baselines(self) -> dict[str, float]:
        plain = {name: float(x) for name, x in self.task.baselines(self.split).items()}
        return plain | {"untrained": self.untrained.value}

    @property
    def best_baseline(self) -> str:
        return max(self.baselines, key=lambda name: self.task.metric.sign * self.baselines[name])

    @property
    def verdict(self) -> str:
        score, metric, theirs = self.score, self.task.metric, self.baselines[self.best_baseline]
        said = judgement(score.interval or [score.value], theirs, metric.sign)
        return (
            COLLAPSED
            if score.collapsed
            else (
                f"This model {said}: it has {metric.name} {score.value:.4g}, against"
                f" {theirs:.4g} for the best baseline, {self.best_baseline}."
            )
        )


def judgement(ours: Sequence[float], theirs: float, sign: int = 1) -> str:
    """Of a model's interval against a baseline's value."""
    if min(ours) <= theirs <= max(ours):
        return "is not clearly better than a plain baseline"
    return "has learned" if sign * (ours[0] - theirs) > 0 else "is worse than a plain baseline"


@dataclass(frozen=True)
class Review:
    """What a report says of a model, beside its learning curve and its embeddings."""

    verdict: str
    summary: Exhibit
    groups: Sequence[str] = ()  # of the score's embeddings, for colouring their map
    exhibits: Sequence[Exhibit] = ()
    galleries: Sequence[Gallery] = ()


@dataclass(frozen=True)
class Gallery:
    """Rows of examples with captions: pictures [height, width, 3] or curves [time, channels]."""

    title: str
    note: str
    rows: Sequence[Sequence[tuple[str, Array]]]


class Task(ABC):
    """Data, its splits, and how a model of it is scored.

    Define `metric` and the three abstract methods. docs/tasks.md has an example.
    """

    metric: ClassVar[Metric]
    name: ClassVar[str]
    title: ClassVar[str]  # in sentences
    kind: ClassVar[str] = "task"  # of its runs
    functions: ClassVar[tuple[str, ...]] = ()  # that a recipe must define for `score` to call
    recipes: ClassVar[Mapping[str, str]] = {}  # the shipped ones: the module for each name
    retired_recipes: ClassVar[frozenset[str]] = frozenset()  # hashes of their earlier versions
    usual_seconds: ClassVar[float] = 15.0  # of training, if no budget is given
    default_seconds: ClassVar[Mapping[str, float]] = {}  # for recipes that need more than usual
    whole_curve: ClassVar[bool] = True  # whether a score with a `limit` is on the final one's scale
    script: ClassVar[Script | None] = None  # the file of a task that is not shipped
    paths: Sequence[Path] = ()  # of the user's data
    trained_on: str  # if it is unpacked: the `digest` that its data had
    fitting_seconds = 0.0  # that `problem` spent on fitting to the data; they go on the clock

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self.paths = [path.resolve() for path in paths]

    @cached_property
    def digest(self) -> str:
        """Of what is at `paths`, whatever that is called."""
        return content_hash(self.paths)

    def check_data(self, digest: str) -> Self:
        if digest != self.digest:
            raise InputError(f"{self.paths[0]} is not the data that this task began with")
        return self

    @abstractmethod
    def batches(self, recipe: Recipe, seed: int, on_gpu: bool) -> Batches:
        """The training split."""

    @abstractmethod
    def score(self, model: Predictor, split: str, limit: int | None = None) -> Score:
        """On the split "validation" or "test". The learning curve gives a `limit` of examples."""

    @abstractmethod
    def baselines(self, split: str) -> Mapping[str, float]:
        """The metric for plain methods, by name. The untrained model is added to them."""

    def problem(self) -> Any:
        """What a recipe's `init` is told of the data, such as its sizes."""
        return None

    def model(self, recipe: Recipe, backend: Backend, seed: int) -> Model:
        """An untrained one."""
        return Model(recipe, backend, self.problem(), seed)

    @property
    def closing_seconds(self) -> float:
        """Of the budget, kept back for `close`."""
        return 0

    def close(self, model: Model) -> None:  # noqa: B027
        """Put in `model.fitted` what needs the trained state. This is on the clock."""

    @classmethod
    def preset(cls) -> str:
        """Its key in a recipe's `PRESETS`."""
        return cls.name

    @classmethod
    def for_recipe(cls, recipe: Recipe) -> type[Task]:
        """The form of the task that suits a recipe."""
        return cls

    def details(self, evaluation: Evaluation[Any], tables: bool) -> Record:
        """The scores that `train` gives, and with `tables` those of `evaluate`."""
        score, name = evaluation.score, self.metric.name
        return {
            name: score.value,
            **{f"{'_'.join(who.split())}_{name}": x for who, x in evaluation.baselines.items()},
            "effective_rank": measures.effective_rank(score.embeddings),
            "collapsed": score.collapsed,
            "intervals": {name: score.interval},
            "verdict": evaluation.verdict,
        }

    def review(self, evaluation: Evaluation[Any]) -> Review:
        score, baselines, metric = evaluation.score, evaluation.baselines, self.metric
        rows: list[Record] = [
            {"name": "this run", "value": score.value, "interval": score.interval}
        ]
        rows += [{"name": name, "value": value} for name, value in baselines.items()]
        columns = {"name": "model", "value": metric.name, "interval": "95 % interval"}
        return Review(
            evaluation.verdict, Exhibit("Score on held-out data", rows, columns, str(metric))
        )

    def recalled(self, scores: Record) -> Review:
        """From the scores that training gave, for a task that cannot score now."""
        raise NotImplementedError

    # A stored run. By default it names the data, and reads it again.

    def pack(self, folder: Path) -> tuple[Record, Tensors]:
        """What a run in this folder must keep of the task."""
        return {"paths": [relative_path(x, folder) for x in self.paths], "digest": self.digest}, {}

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors, folder: Path) -> Self:
        """The record has `data` if the user has said where that is now."""
        paths = record.get("data") or [path_from(folder, path) for path in record["paths"]]
        if gone := [path for path in paths if not path.exists()]:
            raise InputError(f"{folder} does not find its data at {gone[0]}; give the PATH")
        (task := cls(paths)).trained_on = record["digest"]
        if not record.get("data") and task.digest != task.trained_on:
            log.warning("%s has changed since %s was trained on it", paths[0], folder)
        return task

    @property
    def can_score(self) -> bool:
        """False for an unpacked task that opens without its data, if that is gone."""
        return True

    def borrow(self, other: Task) -> None:  # noqa: B027
        """Take what another unpacked task has read or will work out, if it is the same."""

    def shareable(self) -> Self:
        """Without whatever must not reach a stored run."""
        return self

    def resumed(self, paths: Sequence[Path], folder: Path) -> Self:
        """An unpacked task, ready to train again. `paths` has its data, if that has moved."""
        return self.check_data(self.trained_on)

    def scoring_on(self, paths: Sequence[Path], folder: Path) -> Self:
        """An unpacked task, with other data as its validation split."""
        return type(self)(paths)

    @property
    def identity(self) -> object:
        """The same for tasks whose scores can be compared."""
        return self.script.source if self.script else self.name, self.digest

    # A research workspace. By default it too names the data.

    open_modules: ClassVar[tuple[str, ...]] = ("jepalab.nn",)  # that lead a recipe to no answers
    advice: ClassVar[str] = ""  # before the first trial

    @classmethod
    def keep_copy(cls, paths: Sequence[Path], folder: Path, **reading: Any) -> dict[str, str]:
        """Fix the data for good, by its digest or by a copy. Returns its splits.

        `reading` has the user's options, for a task that takes any.
        """
        return {cls(paths).digest: "all"} if paths else {}

    @classmethod
    def from_copy(
        cls, paths: Sequence[Path], folder: Path, splits: Mapping[str, str], **reading: Any
    ) -> Self:
        return cls(paths).check_data(*splits) if paths else cls(paths)

    def only(self, *splits: str) -> Self:
        """Without the other splits' data, to be sent to another process."""
        return self

    def examples(self) -> str:
        """Some held-out examples, for people to read."""
        return "This task shows no examples.\n"
