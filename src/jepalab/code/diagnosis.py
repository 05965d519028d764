"""A closer look at a run on its held-out data: a quick accuracy, its embeddings, its mistakes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jepalab.arrays import Floats
from jepalab.code import reader
from jepalab.code.evaluation import exam_of
from jepalab.code.model import Model
from jepalab.code.posterior import posterior
from jepalab.code.scoring import Sitting
from jepalab.code.stored import Run
from jepalab.code.vocabulary import distinct, lengths

_QUICK, _SHOWN, _MISTAKES = 1024, 2000, 12


@dataclass(frozen=True)
class Diagnosis:
    embeddings: Floats
    untrained: Floats
    families: list[str]  # of each embedding
    mistakes: list[dict[str, Any]]  # worst first


def quick_accuracy(run: Run) -> Callable[[], float | None]:
    """For the learning curve: the model as it is at the call, on up to 1,024 one-token holes."""
    model = run.model
    if isinstance(model, Model):
        pairs = exam_of(run).pairs
        pairs = pairs[lengths(pairs.span) == 1][:_QUICK]
        if not len(pairs):
            return lambda: None
        tokens = np.arange(len(model.vocabulary), dtype=np.int32)[:, None]

        def hits() -> Any:
            cosines = model.predict(pairs.context)[1] @ model.embed(tokens).T
            return cosines.argmax(axis=1) == pairs.span[:, 0]
    else:
        ranking, right, _ = _ranked(run, _QUICK)

        def hits() -> Any:
            logits = model.apply("rank", ranking.holes)[1]
            return right[np.arange(len(right)), 1 + logits[:, 1:].argmax(axis=1)]

    return lambda: 100 * float(hits().mean())


def diagnose(run: Run) -> Diagnosis:
    model = run.model
    if not isinstance(model, Model):
        return _diagnose_ranker(run)
    exam = exam_of(run)
    pairs = exam.pairs[lengths(exam.pairs.span) == 1]
    pairs = pairs[np.unique(distinct(pairs.context)[1], return_index=True)[1]][:_SHOWN]
    sitting, rows, words = Sitting(model, pairs), np.arange(len(pairs)), model.vocabulary
    if exam.holes:  # missing a token that could not be known is no mistake
        chances = posterior(pairs.context)
        best, cost = chances.argmax(axis=1), chances.max(axis=1) - chances[rows, sitting.answer]
    else:
        best, cosines = pairs.span[:, 0], sitting.prediction @ sitting.prototypes.T
        cost = cosines[rows, sitting.answer] - cosines[rows, best]
    mistakes = [
        {
            "code": reader.write(list(map(_shown, words.decode(pairs.context[at])))),
            "answer": _shown(words.tokens[sitting.answer[at]]),
            "right": _shown(words.tokens[best[at]]),
        }
        for at in np.argsort(-cost)[:_MISTAKES]
        if cost[at] > 1e-6
    ]
    names = [exam.families[family] for family in pairs.family]
    return Diagnosis(
        sitting.embedding, model.untrained().predict(pairs.context)[0], names, mistakes
    )


def _shown(token: str) -> str:
    """A report is for passing on, so it quotes no string, even if the run holds them."""
    return '"…"' if reader.is_string(token) else token[:60]


def _ranked(run: Run, most: int) -> tuple[Any, Any, Any]:
    """A ranking of some held-out holes, which of its candidates are right, and the exam."""
    from jepalab.code.project.scoring import Exam

    assert run.files and isinstance(run.files.validation, list) and not isinstance(run.model, Model)
    exam = Exam(run.model, run.files.validation)
    ranking = next(run.model.rank(exam.text, exam.lexicon, exam.draw(exam.places, most)))
    return ranking, ranking.tokens == exam.text.ids[ranking.places, None], exam


def _diagnose_ranker(run: Run) -> Diagnosis:
    from jepalab.code.project.scoring import families

    model: Any = run.model
    ranking, right, exam = _ranked(run, _SHOWN)
    rows, ids, words = np.arange(len(right)), exam.text.ids, exam.lexicon.tokens
    answer = 1 + ranking.mixed[:, 1:].argmax(axis=1)
    confidence, mistakes = ranking.mixed[rows, answer] * ~right[rows, answer], []
    for at in np.argsort(-confidence)[: min(_MISTAKES, np.count_nonzero(confidence))]:
        place = ranking.places[at]
        around = [
            "MASK" if p == place else _shown(words[ids[p]])
            for p in range(place - 10, place + 8)
            if ids[p]
        ]
        mistakes.append(
            {
                "code": reader.write(around),
                "answer": _shown(words[ranking.tokens[at, answer[at]]]),
                "right": _shown(words[ids[place]]),
            }
        )
    embeddings, untrained = (
        one.apply("predict", ranking.holes)[0] for one in (model, model.untrained())
    )
    return Diagnosis(
        embeddings, untrained, families(exam.lexicon, ids[ranking.places]).tolist(), mistakes
    )
