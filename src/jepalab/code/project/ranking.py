"""The default task on real code: rank a shortlist of tokens for each hole."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from jepalab.code.project import scoring
from jepalab.code.project.batches import HoleBatches, Problem
from jepalab.code.project.corpus import Corpus, pack_tokens, unpack_tokens
from jepalab.code.project.files import Document
from jepalab.code.project.ranker import Ranker
from jepalab.code.project.scoring import HeldOutHoles, RankingScore
from jepalab.code.project.task import ProjectTask
from jepalab.code.project.windows import ProjectWindowTask
from jepalab.code.task import Mistake
from jepalab.nn.tree import flatten
from jepalab.runs import under
from jepalab.training.recipe import Predictor, Recipe
from jepalab.training.task import Evaluation, Record, Task, Tensors


class RankingTask(ProjectTask):
    name, rival = "real", ("counts", "counting")
    functions = (*ProjectTask.functions, "rank")

    @classmethod
    def for_recipe(cls, recipe: Recipe) -> type[Task]:
        return cls if hasattr(recipe.module, "rank") else ProjectWindowTask

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus.of([one.source.tokens for one in self.in_split("training")])

    @cached_property
    def _held(self) -> dict[str, HeldOutHoles]:
        return {}

    def held_out(self, split: str) -> HeldOutHoles:
        if split not in self._held:
            tokens = [one.source.tokens for one in self.in_split(split)]
            self._held[split] = HeldOutHoles(self.corpus, tokens)
        return self._held[split]

    def hold(self, documents: Sequence[Document]) -> None:
        self._held = {"validation": HeldOutHoles(self.corpus, [x.source.tokens for x in documents])}

    def problem(self) -> Problem:
        return Problem(self.corpus.lexicon.kinds(), self.corpus.holes)

    def batches(self, recipe: Recipe, seed: int, on_gpu: bool) -> HoleBatches:
        corpus, folds = self.corpus, max(getattr(recipe.settings, "folds", 1), 1)
        sizes = recipe.settings.batch, recipe.shards, folds
        return HoleBatches(corpus.files, corpus.lexicon, lambda: corpus.counts, *sizes, seed)

    def wrap(self, model: Predictor) -> Ranker:
        return Ranker(model, self.corpus)

    def score(self, model: Predictor, split: str, limit: int | None = None) -> RankingScore:
        return self.held_out(split).score(self.wrap(model), limit)

    def baselines(self, split: str) -> dict[str, float]:
        return {name: 100 * hits.mean() for name, hits in self.held_out(split).baselines().items()}

    def details(self, evaluation: Evaluation[RankingScore], tables: bool) -> Record:
        ours, blank = evaluation.score, evaluation.untrained
        return scoring.details(ours, blank, tables) | {"task": "mask"}  # as users ask for it

    def diagnose(self, evaluation: Evaluation[RankingScore]) -> tuple[list[str], list[Mistake]]:
        return scoring.diagnose(evaluation.score)

    def pack(self, folder: Path) -> tuple[Record, Tensors]:
        record, tensors = self.corpus.pack()
        held = flatten({"validation": pack_tokens(self.held_out("validation").files)})
        return record | self.pack_files(folder), tensors | held

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors, folder: Path) -> Self:
        task = cls.unpack_files(record, folder)
        task.corpus, held = Corpus.unpack(record, tensors), under("validation", tensors)
        task._held = {"validation": HeldOutHoles(task.corpus, unpack_tokens(held))}
        return task

    def resumed(self, paths: Sequence[Path], folder: Path) -> Self:
        return super().resumed(paths, folder) if paths else self  # the run keeps the corpus
