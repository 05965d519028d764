"""A window model's answers, and the accuracies that come from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.code.vocabulary import UNKNOWN, Ids, digest, lengths
from jepalab.code.windows.model import WindowModel
from jepalab.code.windows.pairs import Pairs
from jepalab.measures import percent
from jepalab.training.task import Record, Score

Hits = NDArray[np.bool_]


class Answers:
    """One model's answers to some pairs."""

    def __init__(self, model: WindowModel, pairs: Pairs) -> None:
        self.pairs, length = pairs, lengths(pairs.span)
        self.embedding, self.prediction = model.predict(pairs.context)
        candidates = model.candidates(int(length.max()))
        vectors = model.embed(candidates)
        self.prototypes = vectors[: len(model.task.vocabulary)]
        size, allowed = np.maximum(lengths(candidates), 1), is_known(candidates)
        self.answer = np.zeros(len(pairs), np.intp)  # among single tokens, this is the token's id
        for k in np.unique(length):
            rows = length == k
            self.answer[rows] = _nearest(self.prediction[rows], vectors, allowed & (size == k))
        blind = self.answer if length.max() == 1 else _nearest(self.prediction, vectors, allowed)
        truth, hashes = digest(pairs.span), digest(candidates)
        self.told: Hits = hashes[self.answer] == truth  # among the candidates of the true length
        self.blind: Hits = hashes[blind] == truth  # among all candidates


@dataclass(frozen=True)
class WindowScore(Score):
    answers: Answers

    @property
    def collapsed(self) -> bool:
        parts = self.embeddings, self.answers.prediction, self.answers.prototypes
        return any(map(measures.is_collapsed, parts))


def commonest(bank: Ids, pairs: Pairs) -> tuple[Hits, Hits]:
    """Where the commonest training span is right: that of the true length, and that of any."""
    bank, truth = bank[is_known(bank)], digest(pairs.span)
    first = np.unique(lengths(bank), return_index=True)[1]
    return np.isin(truth, digest(bank[first])), np.isin(truth, digest(bank[:1]))


def is_known(spans: Ids) -> Hits:
    """Naming the stand-in for unknown tokens is never an answer."""
    return np.asarray((spans != UNKNOWN).all(axis=1))


def interval(hits: Hits, pairs: Pairs) -> list[float] | None:
    if not len(hits):
        return None
    different = len(np.unique(digest(pairs.context) + pairs.unit.astype(np.uint64)))
    return measures.percent_interval(hits, pairs.unit, different)


def add_accuracy(scores: Record, name: str, hits: dict[str, Hits], pairs: Pairs, rows: Any) -> None:
    """`hits` are by contestant: "val" for the model, and its baselines."""
    scores |= {f"{who}_{name}_acc_pct": percent(hit[rows]) for who, hit in hits.items()}
    scores["intervals"][f"val_{name}_acc_pct"] = interval(hits["val"][rows], pairs[rows])


def table_row(pairs: Pairs, hits: dict[str, Hits], rows: Hits) -> Record:
    return {
        "n": int(rows.sum()),
        "acc_pct": percent(hits["val"][rows]),
        "interval": interval(hits["val"][rows], pairs[rows]),
        "untrained_acc_pct": percent(hits["untrained"][rows]),
        "frequent_acc_pct": percent(hits["frequent"][rows]),
    }


def _nearest(queries: Floats, vectors: Floats, allowed: Hits) -> NDArray[np.intp]:
    index = np.flatnonzero(allowed) if allowed.any() else np.zeros(1, np.intp)
    chunks, keys = np.array_split(queries, 1 + len(queries) // 1024), vectors[index].T
    return index.take(np.concatenate([(chunk @ keys).argmax(axis=1) for chunk in chunks]))
