"""A code model's scores, beside the untrained model, the commonest answer and the ceiling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import meters
from jepalab.arrays import Floats
from jepalab.code import reader
from jepalab.code.data import Exam, Pairs
from jepalab.code.model import Model
from jepalab.code.posterior import best_chance, posterior
from jepalab.code.vocabulary import UNKNOWN, Ids, digest, lengths

Scores = dict[str, Any]
Hits = NDArray[np.bool_]


@dataclass(frozen=True)
class _Marks:
    """Which pairs a contestant got right."""

    told: Hits  # choosing among the candidates of the true length
    blind: Hits  # choosing among all candidates


class Sitting:
    """One model's answers to some pairs."""

    def __init__(self, model: Model, pairs: Pairs) -> None:
        self.embedding, self.prediction = model.predict(pairs.context)
        candidates = model.candidates()
        vectors = model.embed(candidates)
        self.prototypes = vectors[: len(model.vocabulary)]
        length, size = lengths(pairs.span), np.maximum(lengths(candidates), 1)
        allowed = _is_known(candidates)
        self.answer = np.zeros(len(pairs), np.intp)  # among single tokens, this is the token's id
        for k in np.unique(length):
            rows = length == k
            self.answer[rows] = _nearest(self.prediction[rows], vectors, allowed & (size == k))
        blind = self.answer if length.max() == 1 else _nearest(self.prediction, vectors, allowed)
        truth, hashes = digest(pairs.span), digest(candidates)
        self.marks = _Marks(hashes[self.answer] == truth, hashes[blind] == truth)

    def is_collapsed(self) -> bool:
        return any(map(meters.is_collapsed, (self.embedding, self.prediction, self.prototypes)))


def score(model: Model, exam: Exam, tables: bool = False) -> Scores:
    """The scores of docs/scores.md; with `tables`, also by family and by span length."""
    pairs, blank = exam.pairs, model.untrained()
    ours, theirs = Sitting(model, pairs), Sitting(blank, pairs)
    marks = {"val": ours.marks, "untrained": theirs.marks, "frequent": _commonest(model, pairs)}
    single = lengths(pairs.span) == 1
    scores: Scores = {
        "val_mean_cos": _mean((ours.prediction * model.embed(pairs.span)).sum(axis=1))
    }
    intervals: Scores = {}

    def accuracy(name: str, hits: dict[str, Hits], rows: Any) -> None:
        scores.update({f"{who}_{name}": percent(hit[rows]) for who, hit in hits.items()})
        intervals[f"val_{name}"] = _interval(hits["val"][rows], pairs[rows])

    told = {who: mark.told for who, mark in marks.items()}
    accuracy("class_acc_pct", told, single)
    scores |= {"ceiling_pct": None, "regret_pct": None}
    if exam.holes:
        chances, many = posterior(exam.holes.context), Sitting(model, exam.holes)
        regret = 100 * (chances.max(axis=1) - chances[np.arange(len(chances)), many.answer])
        scores["ceiling_pct"] = percent(posterior(pairs.context[single]).max(axis=1))
        scores["regret_pct"] = _mean(regret)
        intervals["regret_pct"] = [max(end, 0) for end in meters.mean_interval(regret)]
    elif model.task == "value":
        scores |= {"ceiling_pct": 100.0, "regret_pct": percent(~ours.marks.told)}
        intervals["regret_pct"] = _interval(~ours.marks.told, pairs)
        accuracy("distinct_acc_pct", told, np.unique(pairs.unit, return_index=True)[1])
    else:
        words = _commonest(model, pairs, brackets=False).told
        accuracy("nonbracket_acc_pct", told | {"frequent": words}, single & (pairs.family == 1))
        scores["unknown_pct"] = percent(~_is_known(pairs.span[single & (pairs.family == 1)]))
    accuracy("span_acc_pct", {who: mark.blind for who, mark in marks.items()}, slice(None))

    scores["probe_acc_pct"] = None
    if exam.probe:
        named, guessed = (
            _probe(who, exam.probe, sitting) == pairs.family
            for who, sitting in ((model, ours), (blank, theirs))
        )
        scores |= {"probe_acc_pct": percent(named), "untrained_probe_acc_pct": percent(guessed)}
        intervals["probe_acc_pct"] = _interval(named, pairs)
    scores["effective_rank"] = meters.effective_rank(ours.embedding)
    scores["untrained_effective_rank"] = meters.effective_rank(theirs.embedding)
    scores["collapsed"] = ours.is_collapsed()
    scores["intervals"] = intervals
    if tables:
        if exam.holes:
            rivals = Sitting(blank, exam.holes).marks, _commonest(model, exam.holes)
            hits = dict(zip(marks, (m.told for m in (many.marks, *rivals)), strict=True))
            best = chances.max(axis=1)
            scores["by_family"] = _by_family(exam.families, exam.holes, hits, best, regret)
        else:
            hits = {who: hit[single] for who, hit in told.items()}
            ones = np.ones(single.sum()) if model.task == "value" else None
            scores["by_family"] = _by_family(exam.families, pairs[single], hits, ones, None)
        scores["by_span_length"] = _by_length(exam, marks, model.task)
    return scores


def _is_known(spans: Ids) -> Hits:
    """Naming the stand-in for unknown tokens is never an answer."""
    return np.asarray((spans != UNKNOWN).all(axis=1))


def _nearest(queries: Floats, vectors: Floats, allowed: Hits) -> NDArray[np.intp]:
    index = np.flatnonzero(allowed) if allowed.any() else np.zeros(1, np.intp)
    chunks, keys = np.array_split(queries, 1 + len(queries) // 1024), vectors[index].T
    return index.take(np.concatenate([(chunk @ keys).argmax(axis=1) for chunk in chunks]))


def _commonest(model: Model, pairs: Pairs, brackets: bool = True) -> _Marks:
    """The marks for always answering the commonest training span."""
    bank = model.bank[_is_known(model.bank)]
    if not brackets:
        bank = bank[~np.isin(bank[:, 0], model.vocabulary.encode(reader.BRACKETS))]
    truth, first = digest(pairs.span), np.unique(lengths(bank), return_index=True)[1]
    return _Marks(np.isin(truth, digest(bank[first])), np.isin(truth, digest(bank[:1])))


def _probe(model: Model, lessons: Pairs, sitting: Sitting) -> NDArray[np.intp]:
    return meters.linear_probe(model.predict(lessons.context)[0], lessons.family, sitting.embedding)


def _by_family(
    names: tuple[str, ...],
    pairs: Pairs,
    hits: dict[str, Hits],
    best: Floats | None,
    regret: Floats | None,
) -> list[Scores]:
    table = []
    for family in np.unique(pairs.family):
        rows = pairs.family == family
        row = {"family": names[family]} | _row(pairs, hits, rows)
        row["ceiling_pct"] = None if best is None else percent(best[rows])
        table.append(row if regret is None else row | {"regret_pct": _mean(regret[rows])})
    return table


def _by_length(exam: Exam, marks: dict[str, _Marks], task: str) -> list[Scores]:
    table, length = [], lengths(exam.pairs.span)
    for k in np.unique(length).tolist():
        rows = length == k
        row = {"length": k} | _row(exam.pairs, {who: m.told for who, m in marks.items()}, rows)
        row["ceiling_pct"] = 100.0 if task == "value" else None
        if exam.holes:
            row["ceiling_pct"] = percent(best_chance(exam.pairs.context[rows], k))
        table.append(row | {"length_unknown_acc_pct": percent(marks["val"].blind[rows])})
    return table


def _row(pairs: Pairs, hits: dict[str, Hits], rows: Hits) -> Scores:
    return {
        "n": int(rows.sum()),
        "acc_pct": percent(hits["val"][rows]),
        "interval": _interval(hits["val"][rows], pairs[rows]),
        "untrained_acc_pct": percent(hits["untrained"][rows]),
        "frequent_acc_pct": percent(hits["frequent"][rows]),
    }


def _interval(hits: Hits, pairs: Pairs) -> list[float] | None:
    if not len(hits):
        return None
    different = len(np.unique(digest(pairs.context) + pairs.unit.astype(np.uint64)))
    return [100 * end for end in meters.share_interval(hits, pairs.unit, different)]


def _mean(values: NDArray[Any]) -> float | None:
    return float(values.mean(dtype=float)) if len(values) else None


def percent(shares: NDArray[Any]) -> float | None:
    return _mean(100.0 * shares)
