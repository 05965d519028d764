"""What each task selects on, and how the harness marks a model that lives in another process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jepalab.arrays import Floats
from jepalab.code import scoring, synthetic
from jepalab.code.model import Model
from jepalab.code.posterior import posterior
from jepalab.code.vocabulary import Vocabulary, lengths

Call = Callable[[str, Any], list[Floats]]  # a recipe's function by name, and its input
Marker = Callable[[Call], tuple[float, bool]]  # the score, and whether the model has collapsed
Tokens = list[list[str]]

_ELSEWHERE: Any = None  # the recipe and its backend are the other process's


@dataclass(frozen=True)
class Task:
    title: str
    key: str
    explanation: str
    sign: int  # 1 if higher is better
    ceiling: float | None


TASKS = {
    "mask": Task(
        "the mask task", "regret_pct", "points below the exact ceiling; lower is better", -1, 0
    ),
    "value": Task(
        "the value task",
        "val_distinct_acc_pct",
        "accuracy on unseen expressions, each counted once",
        1,
        100,
    ),
    "real": Task(
        "real Clojure",
        "val_nonbracket_acc_pct",
        "accuracy on hidden tokens other than brackets, in held-out files",
        1,
        None,
    ),
}


def marker(task: str, split: str, training: Tokens, held: Tokens) -> Marker:
    """The recipe is sent contexts and candidates. Which candidate is right stays here."""
    if task == "real":
        return _real_marker(training, held)
    exam = synthetic.exam(task, split)
    pairs = exam.holes or exam.pairs[np.unique(exam.pairs.unit, return_index=True)[1]]
    bank = np.zeros((0, int(lengths(exam.pairs.span).max())), np.int32)
    model = Model(_ELSEWHERE, _ELSEWHERE, task, Vocabulary(), pairs.context.shape[1], bank, 0)
    chances = (
        posterior(pairs.context) if exam.holes else np.eye(len(model.vocabulary))[pairs.span[:, 0]]
    )

    def mark(call: Call) -> tuple[float, bool]:
        model.call = call  # type: ignore[method-assign,assignment]
        sitting = scoring.Sitting(model, pairs)
        won = chances[np.arange(len(pairs)), sitting.answer]
        score = chances.max(axis=1) - won if exam.holes else won
        return 100 * float(score.mean()), sitting.is_collapsed()

    return mark


def _real_marker(training: Tokens, held: Tokens) -> Marker:
    from jepalab.code.project.ranker import Ranker
    from jepalab.code.project.scoring import Exam

    model = Ranker.of(_ELSEWHERE, _ELSEWHERE, training, 0)
    exam = Exam(model, held)

    def mark(call: Call) -> tuple[float, bool]:
        model.call = call  # type: ignore[method-assign,assignment]
        hits, scores = exam.sit(model, rivals=False)
        return 100 * float(hits["val"].mean()), scores["collapsed"]

    return mark
