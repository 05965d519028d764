"""The tasks on users' series and images, with labels to score by and without."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from jepalab import measures
from jepalab.data import baselines, examples, probes, scoring, splits, wording
from jepalab.data.base import DataTask
from jepalab.data.batches import Problem, channel_scale, draws, fit_problem
from jepalab.data.copies import Likeness
from jepalab.data.items import Items, Layout, Names, Reading
from jepalab.data.model import Embedder, embedded, encoder
from jepalab.data.reading import read
from jepalab.data.reading.sources import Data, Sources, find, paths_in
from jepalab.data.resident import on_device
from jepalab.data.scoring import ItemScore
from jepalab.data.splits import Part
from jepalab.errors import InputError
from jepalab.folders import path_from
from jepalab.nn.backend import Backend
from jepalab.training.loop import Batches
from jepalab.training.recipe import Predictor, Recipe
from jepalab.training.task import Evaluation, Metric, Record, Review, Task, Tensors

_PCA_SAMPLE, _RANK_SAMPLE = 2000, 1000  # items
_CURVE_SHARE = 4  # a point of the learning curve embeds as many training items, and must be cheap

log = logging.getLogger(__name__)


class ItemTask(DataTask[Part]):
    kind = "data"
    functions = ("embed",)
    form: ClassVar[str]  # "images" or "series"
    open_modules = ("jepalab.nn", "jepalab.data.batches")
    whole_curve = False  # its probe is fitted to fewer items
    most_labels = scoring.QUICK_LABELS
    _fitted: Problem | None

    @classmethod
    def preset(cls) -> str:
        return cls.form

    @cached_property
    def sources(self) -> Sources:
        return find(self.data, self.reading)

    @cached_property
    def items(self) -> Items:
        return self.own_data(lambda: read(self.sources, self.reading))

    @property
    def content(self) -> Items:
        return self.items

    def split(self, held_out: list[str]) -> dict[str, Part]:
        scale = channel_scale(self.items.inputs)
        return splits.split(self.items, Likeness([self.items], scale), held_out)

    def anonymous(self, part: Part) -> Part:
        return splits.whole(part.items.anonymous(part.chosen))

    def problem(self) -> Problem:
        if self._fitted is None:
            part, began = self.parts["training"], time.perf_counter()
            items = part.items
            self._fitted = fit_problem(items.layout, items.inputs, items.inputs_of(part.chosen))
            self.fitting_seconds = time.perf_counter() - began
        return self._fitted

    def model(self, recipe: Recipe, backend: Backend, seed: int) -> Embedder:
        return Embedder(recipe, backend, self.problem(), seed)

    def batches(self, recipe: Recipe, seed: int, on_gpu: bool) -> Batches:
        items, chosen = (part := self.parts["training"]).items, part.chosen
        size = recipe.settings.batch, recipe.shards
        resident = self._resident if on_gpu else None
        return draws(self.problem(), items.inputs, items.inputs_of(chosen), *size, seed, resident)

    @cached_property
    def _resident(self) -> Any:
        """One copy, which all seeds share."""
        return on_device(self.parts["training"].items.inputs, self.problem().standardised)

    # Scores

    def compared(self, split: str) -> tuple[Part, Part]:
        """The items that a probe is fitted to, and those that it is asked about."""
        return self.parts["training"], self.parts[split].sample(2 * scoring.MOST_PAIRS)

    def measure(self, encode: baselines.Encode, known: Part, asked: Part) -> ItemScore:
        return scoring.by_halves(encode, self.problem(), known, asked)

    def guessing(self, split: str) -> dict[str, float]:
        """The score without any embedding, by the name of that baseline."""
        count = len(self.compared(split)[1])
        return {"chance": 100 * -(-count // probes.CANDIDATES) / count}

    def score(self, model: Predictor, split: str, limit: int | None = None) -> ItemScore:
        parts = (x.sample(limit // _CURVE_SHARE) if limit else x for x in self.compared(split))
        return self.measure(encoder(model), *parts)

    @cached_property
    def _plain(self) -> dict[str, dict[str, dict[str, float]]]:
        return {}

    def plain_scores(self, split: str) -> dict[str, dict[str, float]]:
        """All the scores of each baseline."""
        if split not in self._plain:
            (known, asked), name = self.compared(split), self.metric.name
            some = known.sample(_PCA_SAMPLE)
            pca = baselines.pca(embedded(baselines.raw, self.problem(), some.items, some.chosen))
            ways = {"raw": baselines.raw, "pca": pca}
            ways |= {"statistics": baselines.statistics} if self.form == "series" else {}
            found = {who: {name: x} for who, x in self.guessing(split).items()}
            for who, encode in ways.items():
                found[who] = {name: (own := self.measure(encode, known, asked)).value} | own.more()
            self._plain[split] = found
        return self._plain[split]

    def baselines(self, split: str) -> Mapping[str, float]:
        return {who: own[self.metric.name] for who, own in self.plain_scores(split).items()}

    def details(self, evaluation: Evaluation[ItemScore], tables: bool) -> Record:
        name, score, untrained = self.metric.name, evaluation.score, evaluation.untrained
        (known, asked), found = self.compared(evaluation.split), {name: score.value} | score.more()
        rivals = {"untrained": {name: untrained.value} | untrained.more()}
        for who, own in (rivals | self.plain_scores(evaluation.split)).items():
            found |= {f"{who}_{key}": value for key, value in own.items()}
        some = score.embeddings[:: 1 + len(asked) // (_RANK_SAMPLE + 1)]
        result: Record = found | {
            "effective_rank": measures.effective_rank(some),
            "collapsed": score.collapsed,
            "intervals": {name: score.interval},
            "embedding_size": score.embeddings.shape[1],
            "probe_items": len(known),
            "held_out_items": len(asked),
            "near_copies_left_out": asked.left_out,
            "held_out_is_known": asked.is_known,
            "input": asked.items.describe(),
            "skipped_files": len(asked.items.skipped),
        }
        return result | {"verdict": wording.verdict(result)}

    def review(self, evaluation: Evaluation[ItemScore]) -> Review:
        result, score = self.details(evaluation, True), evaluation.score
        asked = self.compared(evaluation.split)[1]
        summary = replace(wording.exhibit(result), note=f"{result['input']}. {self.metric}.")
        gallery = examples.neighbours(self.problem(), asked, score.embeddings)
        if score.guesses is None:
            return Review(result["verdict"], summary, galleries=[gallery])
        mistakes = examples.confusions(asked.labels, score.guesses)
        return Review(result["verdict"], summary, asked.labels.tolist(), [mistakes], [gallery])

    def recalled(self, scores: Record) -> Review:
        return Review(scores["verdict"], wording.exhibit(scores))

    # A stored run

    def pack(self, folder: Path) -> tuple[Record, Tensors]:
        problem = self.problem()
        record, _ = super().pack(folder)
        how = {"layout": asdict(problem.layout), "reading": asdict(self.reading)}
        fitted = {f"data/{key}": getattr(problem, key) for key in ("mean", "scale", "patches")}
        return record | how | {"sealed": self.sealed}, fitted

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors, folder: Path) -> Self:
        paths = [path_from(folder, path) for path in record["paths"]]
        task = cls(paths, Reading(**record["reading"]), record["sealed"])
        fitted = (tensors[f"data/{key}"] for key in ("mean", "scale", "patches"))
        task._fitted, task.trained_on = (
            Problem(Layout(**record["layout"]), *fitted),
            record["digest"],
        )
        return task

    def borrow(self, other: Task) -> None:
        if self.can_borrow(other):
            self.items, self.parts, self._plain = other.items, other.parts, other._plain

    def scoring_on(self, paths: Data, folder: Path) -> Any:
        """The probe is fitted to the run's own data if it can be, and else to a part of this."""
        if self.paths and self.paths == [x.resolve() for x in paths_in(paths)] and self.can_score:
            return self
        layout, scale = self.problem().layout, self.problem().scale
        items = read(sources := find(paths, self.reading, layout), self.reading, layout)
        if items.digest == self.digest:
            self.items = items
            return self
        labels = items.labels[items.labels != ""]
        are_ours = (
            self.can_score and len(labels) and np.isin(labels, self.items.labels).mean() > 0.5
        )
        other = task_for(self.form, (self.items if are_ours else items).labels)(paths, self.reading)
        other._fitted, other.items = self._fitted, items
        if not are_ours and (isinstance(other, Labelled) or not self.can_score):
            log.info("the probe is fitted to most of %s, and scored on the rest", sources.name)
            return other
        likeness, own = Likeness([items, self.items], scale), np.ones(len(items), bool)
        tied = likeness.tied_to(np.append(~own, np.ones(len(self.items), bool)))[: len(items)]
        units = splits.units_of(items, likeness.links[likeness.links.max(axis=1) < len(items)])
        asked = splits.held_out(items, units, own, tied)
        other.most_labels = scoring.MOST_LABELS
        other.parts = {"training": splits.whole(self.items), "validation": asked}
        return other

    # A research workspace

    @classmethod
    def keep_copy(cls, paths: Sequence[Path], folder: Path, **reading: Any) -> dict[str, str]:
        (task := cls(paths, Reading(**reading), sealed=True)).compared("test")
        return {task.digest: "all"}

    def examples(self) -> str:
        part = self.compared("validation")[1].sample(200)
        return "".join(f"{wording.name_of(part.items.origins[index])}\n" for index in part.chosen)


class Labelled(ItemTask):
    metric = Metric(
        scoring.PROBE,
        True,
        "points",
        None,
        "how often a ridge probe names the class of held-out items",
    )

    def compared(self, split: str) -> tuple[Part, Part]:
        known, asked = (
            x.where(x.labels != "") for x in (self.parts["training"], self.parts[split])
        )
        if len(np.unique(known.labels)) < 2 or not len(asked):
            raise InputError(
                "the labels are too few to score by: two classes are needed, with items to hold"
                " out; give more, or leave out `labels=`"
            )
        return known.sample(self.most_labels), asked.sample(scoring.MOST_LABELS)

    def measure(self, encode: baselines.Encode, known: Part, asked: Part) -> ItemScore:
        return scoring.by_labels(encode, self.problem(), known, asked)

    def guessing(self, split: str) -> dict[str, float]:
        known, asked = self.compared(split)
        classes, counts = np.unique(known.labels, return_counts=True)
        return {"majority": 100 * float((asked.labels == classes[counts.argmax()]).mean())}


class Unlabelled(ItemTask):
    metric = Metric(
        scoring.MATCH,
        True,
        "points",
        None,
        "how often one half of a held-out item picks out its other half among up to 100",
    )


def _recipes(form: str) -> dict[str, str]:
    modules = {"fast": f"{form}.fast", "ijepa": "ijepa", "lejepa": "lejepa"}
    return {name: f"jepalab.data.recipes.{module}" for name, module in modules.items()}


class Images(Labelled):
    name = title = form = "images"
    recipes = _recipes(form)


class Series(Labelled):
    name = title = form = "series"
    recipes = _recipes(form)


class UnlabelledImages(Unlabelled):
    name = title = "unlabelled images"
    form, recipes = Images.form, Images.recipes


class UnlabelledSeries(Unlabelled):
    name = title = "unlabelled series"
    form, recipes = Series.form, Series.recipes


def task_for(form: str, labels: Names | None) -> type[ItemTask]:
    """`labels` is None where a column holds them, which is not yet read."""
    counts = (
        np.array([2, 2])
        if labels is None
        else np.unique(labels[labels != ""], return_counts=True)[1]
    )
    if (counts > 1).sum() > 1 and len(counts) <= probes.MAX_CLASSES:
        return Images if form == "images" else Series
    if len(counts) > 1:
        log.warning(
            "the labels are not used: their %d classes are too many or too small", len(counts)
        )
    return UnlabelledImages if form == "images" else UnlabelledSeries


def task_on(data: Data, reading: Reading) -> ItemTask:
    sources = find(data, reading)
    task = task_for(sources.kind, None if reading.labels else sources.labels())(data, reading)
    task.sources = sources
    return task
