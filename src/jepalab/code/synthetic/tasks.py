"""The two synthetic tasks: name a hidden span, and name an expression's value."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.code.synthetic.grammar import grammar
from jepalab.code.synthetic.posterior import best_chance, posterior
from jepalab.code.synthetic.sampling import mask_pairs, value_pairs
from jepalab.code.vocabulary import Vocabulary
from jepalab.code.windows import scoring
from jepalab.code.windows.model import ValueModel
from jepalab.code.windows.pairs import VALIDATION_SEED, Pairs, Stream
from jepalab.code.windows.scoring import Answers, Hits, WindowScore
from jepalab.code.windows.task import WindowTask
from jepalab.errors import InputError
from jepalab.training.loop import Batches
from jepalab.training.recipe import Predictor, Recipe
from jepalab.training.task import Evaluation, Metric, Record, Task, Tensors

_MASK_PAIRS, _REGRET_HOLES, _VALUE_PAIRS, _PROBE_PAIRS = 2_000, 20_000, 10_000, 2_000
_GPU_STEPS = 128  # in one call


class SyntheticTask(WindowTask):
    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self.families = [f"{letter} {name}" for letter, name in grammar().families.items()]
        self.vocabulary = Vocabulary()

    @classmethod
    def for_recipe(cls, recipe: Recipe) -> type[Task]:
        if hasattr(recipe.module, "rank"):
            raise InputError(f"{recipe.name} is a recipe for real code; give a PATH")
        return cls

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors, folder: Path) -> Self:
        return cls().restore(record, tensors)

    def resumed(self, paths: Sequence[Path], folder: Path) -> Self:
        if paths:
            raise InputError(f"{folder} was trained on synthetic code; resume it without a PATH")
        return self

    def scoring_on(self, paths: Sequence[Path], folder: Path) -> Self:
        raise InputError(f"{folder} knows only synthetic code; train on a PATH to score one")

    def examples(self) -> str:
        pairs, words = self.held_out("validation"), self.vocabulary.decode
        return "".join(
            f"{self.families[family][0]}\t{' '.join(words(context))}\t{' '.join(words(span))}\n"
            for family, context, span in zip(pairs.family, pairs.context, pairs.span, strict=True)
        )


class MaskTask(SyntheticTask):
    name, title = "mask", "the mask task"
    metric = Metric("regret_pct", False, "points", 0, "points below the exact ceiling", 0.5)
    advice = "The default recipe is at this task's ceiling within seconds, which leaves no room."
    mistakes_note = "Where the answer was much less likely than another, by the exact posterior."

    @cached_property
    def stream(self) -> Stream:
        return Stream(self.vocabulary, mask_pairs)

    def batches(self, recipe: Recipe, seed: int, on_gpu: bool) -> Batches:
        if not on_gpu:
            return super().batches(recipe, seed, on_gpu)
        from jepalab.code.synthetic.device import DeviceBatches

        batch = recipe.settings.batch
        return DeviceBatches(self.stream, batch, recipe.shards, seed, _GPU_STEPS * batch)

    def probe_pairs(self) -> Pairs:
        return _mask_sets("validation")[0]

    def held_out(self, split: str) -> Pairs:
        return _mask_sets(split)[1]

    def scored(self, split: str) -> tuple[Pairs, Any]:
        return _mask_sets(split)[2], slice(None)

    def measure(self, pairs: Pairs, answer: Any) -> tuple[float, list[float]]:
        regret = 100 * _regret(pairs, answer)[1]
        return float(regret.mean()), [max(end, 0) for end in measures.mean_interval(regret)]

    def costs(self, answers: Answers, rows: Any) -> tuple[Any, Floats]:
        return _regret(answers.pairs[rows], answers.answer[rows])

    def ceilings(self, pairs: Pairs, span: int) -> Floats:
        chances = _chances(pairs, span)
        return chances.max(axis=1) if span == 1 else chances

    def own_details(
        self, evaluation: Evaluation[WindowScore], scores: Record, hits: dict[str, Hits]
    ) -> None:
        scores["regret_pct"] = evaluation.score.value
        scores["intervals"]["regret_pct"] = evaluation.score.interval

    def family_details(self, pairs: Pairs, answer: Any) -> Record:
        return {"regret_pct": self.measure(pairs, answer)[0]}


class ValueTask(SyntheticTask):
    name = goal = "value"
    title, span_width, headline = "the value task", 1, ("class", "values")
    metric: ClassVar[Metric] = Metric(
        "val_distinct_acc_pct",
        True,
        "points",
        100,
        "accuracy on unseen expressions, each counted once",
        0.5,
    )

    @cached_property
    def stream(self) -> Stream:
        return Stream(self.vocabulary, partial(value_pairs, split="training"), census=2**14)

    def wrap(self, model: Predictor) -> ValueModel:
        return ValueModel(model, self)

    def probe_pairs(self) -> Pairs:
        return _value_sets("validation")[0]

    def held_out(self, split: str) -> Pairs:
        return _value_sets(split)[1]

    def scored(self, split: str) -> tuple[Pairs, Any]:
        return (pairs := self.held_out(split)), np.unique(pairs.unit, return_index=True)[1]

    def ceilings(self, pairs: Pairs, span: int) -> Floats:
        return np.ones(len(pairs))

    def own_details(
        self, evaluation: Evaluation[WindowScore], scores: Record, hits: dict[str, Hits]
    ) -> None:
        pairs, rows = self.scored(evaluation.split)
        scores["regret_pct"] = measures.percent(~hits["val"])
        scores["intervals"]["regret_pct"] = scoring.interval(~hits["val"], pairs)
        scoring.add_accuracy(scores, "distinct", hits, pairs, rows)


def _chances(pairs: Pairs, span: int) -> Floats:
    """Of every token, or for longer spans of the likeliest. Every model is asked the same holes."""
    return _kept_chances(pairs.context.tobytes(), pairs.context.shape, span)


@lru_cache(maxsize=32)
def _kept_chances(data: bytes, shape: tuple[int, ...], span: int) -> Floats:
    contexts = np.frombuffer(data, np.int32).reshape(shape)
    return posterior(contexts) if span == 1 else best_chance(contexts, span)


def _regret(pairs: Pairs, answer: Any) -> tuple[Any, Floats]:
    """The likeliest token for each hole, and how much less likely the answer is."""
    chances = _chances(pairs, 1)
    return chances.argmax(axis=1), chances.max(axis=1) - chances[np.arange(len(pairs)), answer]


@cache
def _mask_sets(split: str) -> tuple[Pairs, Pairs, Pairs]:
    """Pairs for the probe, held-out pairs, and many one-token holes: the same for every run."""
    rng = np.random.default_rng([VALIDATION_SEED, 1])
    probe = mask_pairs(rng, _PROBE_PAIRS)
    if split == "test":  # the stream has no end, so other draws are unseen
        rng = np.random.default_rng([VALIDATION_SEED, 2])
    pairs = mask_pairs(
        rng if split == "test" else np.random.default_rng(VALIDATION_SEED), _MASK_PAIRS
    )
    return probe, pairs, mask_pairs(rng, _REGRET_HOLES, single=True)


@cache
def _value_sets(split: str) -> tuple[Pairs, Pairs]:
    rng = np.random.default_rng([VALIDATION_SEED, 1])
    return value_pairs(rng, _PROBE_PAIRS, "training"), value_pairs(rng, _VALUE_PAIRS, split)
