"""What the tasks on windows share: the two synthetic ones, and real code in a fixed vocabulary."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.code.batches import Problem, WindowBatches
from jepalab.code.task import MISTAKES, CodeTask, Mistake
from jepalab.code.vocabulary import Ids, Vocabulary, distinct, lengths
from jepalab.code.windows import scoring
from jepalab.code.windows.masking import MAX_SPAN
from jepalab.code.windows.model import WindowModel
from jepalab.code.windows.pairs import Pairs, Stream
from jepalab.code.windows.scoring import Answers, Hits, WindowScore
from jepalab.measures import percent
from jepalab.training.loop import Batches
from jepalab.training.recipe import Predictor, Recipe
from jepalab.training.task import Evaluation, Record, Tensors


class WindowTask(CodeTask):
    width, span_width = 25, MAX_SPAN  # tokens in a context, and at most in what it hides
    goal: ClassVar[str] = "mask"  # or "value": what recipes and results call it
    families: Sequence[str]

    @property
    @abstractmethod
    def stream(self) -> Stream: ...

    @abstractmethod
    def held_out(self, split: str) -> Pairs: ...

    @abstractmethod
    def scored(self, split: str) -> tuple[Pairs, Any]:
        """The pairs that `score` has answered, and the rows of them that count: one token each."""

    @abstractmethod
    def own_details(
        self, evaluation: Evaluation[WindowScore], scores: Record, hits: dict[str, Hits]
    ) -> None:
        """Add this task's scores, given who is right on which held-out pair."""

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.stream.vocabulary

    @cached_property
    def bank(self) -> Ids:
        return self.stream.bank

    def problem(self) -> Problem:
        return Problem(self.goal, len(self.vocabulary), self.width + 1)

    def batches(self, recipe: Recipe, seed: int, on_gpu: bool) -> Batches:
        return WindowBatches(self.stream, recipe.settings.batch, recipe.shards, seed)

    def wrap(self, model: Predictor) -> WindowModel:
        return WindowModel(model, self)

    def score(self, model: Predictor, split: str, limit: int | None = None) -> WindowScore:
        pairs, rows = self.scored(split)
        if limit:
            pairs, rows = pairs[rows][:limit], slice(None)
        answers = Answers(self.wrap(model), pairs)
        value, interval = self.measure(pairs[rows], answers.answer[rows])
        return WindowScore(value, interval, answers.embedding, answers)

    def measure(self, pairs: Pairs, answer: Any) -> tuple[float, list[float] | None]:
        """The metric and its interval, for these tokens as the answers."""
        hits = answer == pairs.span[:, 0]
        return percent(hits) or 0.0, scoring.interval(hits, pairs)

    def commonest(self) -> int:
        """The baseline's answer."""
        return int(self.bank[(lengths(self.bank) == 1) & scoring.is_known(self.bank)][0, 0])

    def baselines(self, split: str) -> dict[str, float]:
        pairs, rows = self.scored(split)
        return {"most frequent": self.measure(pairs[rows], self.commonest())[0]}

    def ceilings(self, pairs: Pairs, span: int) -> Floats | None:
        """The best chance that any model has of each of these spans of one length, if known."""
        return None

    def details(self, evaluation: Evaluation[WindowScore], tables: bool) -> Record:
        """The scores of docs/scores.md."""
        pairs, (ours, blank) = self.held_out(evaluation.split), self._answers(evaluation)
        told, blind = scoring.commonest(self.bank, pairs)
        hits = {"val": ours.told, "untrained": blank.told, "frequent": told}
        unaided = {"val": ours.blind, "untrained": blank.blind, "frequent": blind}
        length, model = lengths(pairs.span), self.wrap(evaluation.model)
        cosine = (ours.prediction * model.embed(pairs.span)).sum(axis=1).mean(dtype=float)
        scores: Record = {"val_mean_cos": float(cosine), "intervals": {}, "task": self.goal}
        scoring.add_accuracy(scores, "class", hits, pairs, length == 1)
        scores |= {"ceiling_pct": self._ceiling(pairs[length == 1], 1), "regret_pct": None}
        self.own_details(evaluation, scores, hits)
        scoring.add_accuracy(scores, "span", unaided, pairs, slice(None))
        scores["probe_acc_pct"] = None
        if probed := self.probe_pairs():
            named, guessed = (
                measures.linear_probe(
                    self.wrap(who).predict(probed.context)[0], probed.family, answers.embedding
                )
                == pairs.family
                for who, answers in ((evaluation.model, ours), (evaluation.untrained_model, blank))
            )
            scores |= {"probe_acc_pct": percent(named), "untrained_probe_acc_pct": percent(guessed)}
            scores["intervals"]["probe_acc_pct"] = scoring.interval(named, pairs)
        scores["effective_rank"] = measures.effective_rank(ours.embedding)
        scores["untrained_effective_rank"] = measures.effective_rank(blank.embedding)
        scores["collapsed"] = evaluation.score.collapsed
        if tables:
            scores["by_family"] = self.by_family(evaluation)
            scores["by_span_length"] = [
                {"length": k}
                | scoring.table_row(pairs, hits, length == k)
                | {"ceiling_pct": self._ceiling(pairs[length == k], k)}
                | {"length_unknown_acc_pct": percent(ours.blind[length == k])}
                for k in np.unique(length).tolist()
            ]
        return scores

    def probe_pairs(self) -> Pairs | None:
        """Training pairs from which a linear probe learns the families."""
        return None

    def by_family(self, evaluation: Evaluation[WindowScore]) -> list[Record]:
        ours, blank = evaluation.score.answers, evaluation.untrained.answers
        pairs, single = ours.pairs, lengths(ours.pairs.span) == 1
        hits = {"val": ours.told, "untrained": blank.told}
        hits["frequent"] = scoring.commonest(self.bank, pairs)[0]
        return [
            {"family": self.families[family]}
            | scoring.table_row(pairs, hits, rows := single & (pairs.family == family))
            | {"ceiling_pct": self._ceiling(pairs[rows], 1)}
            | self.family_details(pairs[rows], ours.answer[rows])
            for family in np.unique(pairs.family[single])
        ]

    def family_details(self, pairs: Pairs, answer: Any) -> Record:
        return {}

    def diagnose(self, evaluation: Evaluation[WindowScore]) -> tuple[list[str], list[Mistake]]:
        answers, words = evaluation.score.answers, self.vocabulary
        pairs = answers.pairs
        rows = np.unique(distinct(pairs.context)[1], return_index=True)[1]
        rows = rows[lengths(pairs.span[rows]) == 1]
        best, cost = self.costs(answers, rows)
        mistakes = [
            Mistake(
                words.decode(pairs.context[rows[at]]),
                words.tokens[answers.answer[rows[at]]],
                words.tokens[best[at]],
            )
            for at in np.argsort(-cost)[:MISTAKES]
            if cost[at] > 1e-6
        ]
        return [self.families[family] for family in pairs.family], mistakes

    def costs(self, answers: Answers, rows: Any) -> tuple[Any, Floats]:
        """For these one-token holes, the best answer and how much worse the model's is."""
        best = answers.pairs.span[rows, 0]
        apart = answers.prototypes[answers.answer[rows]] - answers.prototypes[best]
        return best, (answers.prediction[rows] * apart).sum(axis=1)

    def pack(self, folder: Path) -> tuple[Record, Tensors]:
        record = {"width": self.width, "vocabulary": self.vocabulary.tokens, "files": None}
        return record, {"bank": self.bank}

    def restore(self, record: Record, tensors: Tensors) -> Self:
        """Take what `pack` kept."""
        self.vocabulary, self.bank = Vocabulary(tuple(record["vocabulary"])), tensors["bank"]
        return self

    def _answers(self, evaluation: Evaluation[WindowScore]) -> tuple[Answers, Answers]:
        """The model's and the untrained one's to the held-out pairs, which may be those scored."""
        pairs = self.held_out(evaluation.split)
        if self.scored(evaluation.split)[0] is pairs:
            return evaluation.score.answers, evaluation.untrained.answers
        ours, blank = self.wrap(evaluation.model), self.wrap(evaluation.untrained_model)
        return Answers(ours, pairs), Answers(blank, pairs)

    def _ceiling(self, pairs: Pairs, span: int) -> float | None:
        return None if (best := self.ceilings(pairs, span)) is None else percent(best)
