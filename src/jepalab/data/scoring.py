"""The scores of one way to embed items, be it a model or a baseline."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.data import probes
from jepalab.data.baselines import Encode
from jepalab.data.batches import Problem
from jepalab.data.items import Names
from jepalab.data.model import embedded
from jepalab.data.reading.series import mirrored
from jepalab.data.splits import Part
from jepalab.training.task import Score

PROBE, MATCH, STATES = "probe_acc_pct", "match_pct", "states_r2"
FEW = {5: "probe_5_acc_pct", 50: "probe_50_acc_pct"}  # by the labels of each class
MOST_LABELS, MOST_PAIRS, MOST_STATES = 60_000, 1000, 5000  # that a probe is fitted to
QUICK_LABELS = 15_000  # for a run's own score, which follows every training
_HALF = 0.45  # the rest lies between the halves, so that no edge joins them
_LEAST_CHANGE = 0.01  # between embeddings, over their length


@dataclass(frozen=True)
class ItemScore(Score):
    guesses: Names | None = None  # the probe's, for the held-out items
    more: Callable[[], dict[str, float]] = field(default=dict, repr=False)  # slower scores

    @property
    def collapsed(self) -> bool:
        """Pooled features share a large mean, so it is their differences that count."""
        changes = self.embeddings - self.embeddings.mean(axis=0)
        is_still = np.linalg.norm(changes) <= _LEAST_CHANGE * np.linalg.norm(self.embeddings)
        return bool(is_still or (len(changes) > 4 and measures.effective_rank(changes[:256]) < 1.5))


def by_labels(encode: Encode, problem: Problem, known: Part, asked: Part) -> ItemScore:
    """How often a probe, fitted to the known items' labels, names those of the asked ones."""
    x, queries = (embedded(encode, problem, part.items, part.chosen) for part in (known, asked))
    if not (np.isfinite(x.sum()) and np.isfinite(queries.sum())):
        return ItemScore(np.nan, None, queries)
    guesses = probes.Classifier(x, known.labels)(queries)

    def more() -> dict[str, float]:
        usual = np.median(np.unique(known.labels, return_counts=True)[1])
        few = partial(probes.few_label_accuracy, x, known.labels, queries, asked.labels)
        found = {name: few(each) for each, name in FEW.items() if 2 * each <= usual}
        return found | _states(encode, problem, known, asked)

    return ItemScore(*_percent(guesses == asked.labels, asked), queries, guesses, more)


def by_halves(encode: Encode, problem: Problem, known: Part, asked: Part) -> ItemScore:
    """How often the first half of an item leads to its second: a task that no recipe trains on."""

    def half(side: int, x: Floats) -> Floats:
        length = x.shape[axis := x.ndim - 2]
        kept = np.arange(int(_HALF * length)) + side * (length - int(_HALF * length))
        return mirrored(np.take(x, kept, axis), length, axis)

    def halves(part: Part) -> tuple[Floats, Floats]:
        of = partial(embedded, encode, problem, part.items, part.chosen)
        return of(partial(half, 0)), of(partial(half, 1))

    pairs = halves(known.sample(MOST_PAIRS)), halves(asked)
    queries = embedded(encode, problem, asked.items, asked.chosen)
    if not all(np.isfinite(x.sum()) for pair in pairs for x in pair):
        return ItemScore(np.nan, None, queries)
    more = partial(_states, encode, problem, known, asked)
    return ItemScore(*_percent(probes.matches(*pairs), asked), queries, None, more)


def _percent(hits: np.ndarray, asked: Part) -> tuple[float, list[float]]:
    ends = measures.percent_interval(hits, asked.units[asked.chosen], len(hits))
    return 100 * float(hits.mean()), ends


def _states(encode: Encode, problem: Problem, *parts: Part) -> dict[str, float]:
    found: list[Floats] = []
    for part in parts:
        if (states := part.items.states) is None:
            return {}
        part = part.where(np.isfinite(states[part.chosen].sum(axis=1))).sample(MOST_STATES)
        if len(part) < 2:
            return {}
        found += embedded(encode, problem, part.items, part.chosen), states[part.chosen]
    return {STATES: probes.explained_variance(*found)}
