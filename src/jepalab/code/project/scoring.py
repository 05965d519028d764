"""A ranker's scores on held-out files, beside the counts, the untrained model and the commonest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.code.project import filling, lexicon
from jepalab.code.project.corpus import Corpus, Questions
from jepalab.code.project.lexicon import FIRST_ATOM, HOLE, Lexicon
from jepalab.code.project.ranker import Ranker
from jepalab.code.project.text import MARGIN, Text, atoms, file_of, lay_out
from jepalab.code.task import MISTAKES, Mistake
from jepalab.code.vocabulary import Ids
from jepalab.code.windows.masking import MAX_SPAN, span_lengths
from jepalab.code.windows.pairs import VALIDATION_SEED
from jepalab.errors import InputError
from jepalab.measures import percent
from jepalab.training.task import Record, Score

_HOLES, _BRACKET_HOLES, _SPAN_HOLES = 8192, 400, 200
_EMBEDDED = 1024  # holes whose embeddings are looked at
_FAMILIES = {
    "keyword": (lexicon.KEYWORD, lexicon.FULL_KEYWORD),
    "string": (lexicon.STRING, lexicon.LONG_STRING),
    "number or character": (lexicon.NUMBER, lexicon.CHARACTER),
    "reader mark": (lexicon.MARK,),
}


class HeldOutHoles:
    """Held-out files, and the same holes in them for every model. Nothing is done until asked."""

    def __init__(self, corpus: Corpus, files: Sequence[Sequence[str]]) -> None:
        self.corpus, self.files = corpus, files
        self._questions: dict[int | None, list[Questions]] = {}

    @cached_property
    def lexicon(self) -> Lexicon:
        return self.corpus.lexicon.copy()

    @cached_property
    def text(self) -> Text:
        return lay_out([self.lexicon.encode(file) for file in self.files])

    @cached_property
    def drawn(self) -> tuple[Ids, Ids, Ids, Ids]:
        """The places of tokens other than brackets, of brackets and of spans, and span lengths."""
        text, rng = self.text, np.random.default_rng(VALIDATION_SEED)
        tokens = np.flatnonzero(text.ids > HOLE)
        pools: list[Any] = [atoms(text), tokens[text.ids[tokens] < FIRST_ATOM], tokens]
        if not len(pools[0]):
            raise InputError("the held-out files hold nothing but brackets")
        places, brackets, spans = (
            np.sort(rng.permutation(pool)[:most]).astype(np.int32)
            for pool, most in zip(pools, (_HOLES, _BRACKET_HOLES, _SPAN_HOLES), strict=True)
        )
        room = text.starts[file_of(text, spans) + 1] - MARGIN - spans
        return places, brackets, spans, np.minimum(span_lengths(rng, len(spans)), room)

    def questions(self, limit: int | None = None) -> list[Questions]:
        if limit not in self._questions:
            places = self.drawn[0]
            places = places[:: -(-len(places) // (limit or _HOLES))]
            self._questions[limit] = list(self.corpus.questions(self.text, self.lexicon, places))
        return self._questions[limit]

    def score(self, model: Ranker, limit: int | None) -> RankingScore:
        asked = self.questions(limit)
        parts = [(x.places, x.tokens, *model.chances(x.holes)) for x in asked]
        places, tokens, alone, mixed = map(np.concatenate, zip(*parts, strict=True))
        hits = (answer := _best(tokens, mixed)) == self.text.ids[places]
        embeddings, predictions = model.apply("predict", asked[0].holes.rows(slice(_EMBEDDED)))
        marks = places, answer, _best(tokens, alone), mixed[:, 1:].max(axis=1), predictions
        interval = _interval(hits, self.text, places)
        return RankingScore(
            percent(hits) or 0.0, interval, embeddings, self, model, asked[0], *marks
        )

    @cached_property
    def frequency(self) -> Any:
        """Of each token in training."""
        shared = self.corpus.lexicon.traits().shared[np.concatenate(self.corpus.files)]
        return np.bincount(shared[shared != HOLE], minlength=FIRST_ATOM + 1)

    def baselines(self) -> dict[str, Any]:
        """Which holes the plain methods get right."""
        truth = self.text.ids[self.drawn[0]]
        counted = np.concatenate([_best(one.tokens, one.counts) for one in self.questions()])
        commonest = FIRST_ATOM + self.frequency[FIRST_ATOM:].argmax()
        return {"counts": counted == truth, "most frequent": commonest == truth}

    def families(self, tokens: Ids) -> Any:
        kinds = self.lexicon.traits().kind[tokens]
        return np.select([np.isin(kinds, x) for x in _FAMILIES.values()], list(_FAMILIES), "symbol")

    def fills(self, model: Ranker, places: Ids, lengths: Ids, max_span: int) -> Any:
        """Whether `fill` puts each hidden span first."""
        text = self.text

        def question(start: int, stop: int, file: int) -> tuple[Ids, int]:
            first, last = text.starts[file : file + 2]
            ids = np.r_[text.ids[first:start], HOLE, text.ids[stop:last]]
            return ids.astype(np.int32), start - first

        starts, stops = places.tolist(), (places + lengths).tolist()
        asked = map(question, starts, stops, file_of(text, places).tolist(), strict=True)
        answers = filling.fill(self.corpus, model.chances, self.lexicon, asked, max_span, 1)
        cuts = zip(answers, starts, stops, strict=True)
        return np.array([bool(x) and x[0][0] == tuple(text.ids[a:b]) for x, a, b in cuts], bool)


@dataclass(frozen=True)
class RankingScore(Score):
    held: HeldOutHoles
    model: Ranker
    first: Questions  # which begin with the holes that have `embeddings` and `predictions`
    places: Ids
    answer: Ids
    answer_alone: Ids  # without the counts
    confidence: Floats
    predictions: Floats

    @cached_property
    def targets(self) -> Floats:
        """The hidden tokens' embeddings."""
        some = slice(_EMBEDDED)
        right = self.first.tokens[some] == self.held.text.ids[self.first.places[some], None]
        targets = self.model.apply("embed", self.first.holes.rows(some))[0]
        targets = targets - targets.mean(axis=1, keepdims=True)  # a softmax ignores it
        return np.asarray(targets[np.arange(len(targets)), right.argmax(axis=1)])

    @property
    def collapsed(self) -> bool:
        # Only targets count: where uses tell all, one prediction rightly serves every hole.
        return len(self.targets) > 16 and measures.is_collapsed(self.targets)


def details(ours: RankingScore, blank: RankingScore, tables: bool) -> Record:
    """The scores of docs/scores.md; with `tables`, also by kind of token and by span length."""
    held, text = ours.held, ours.held.text
    places, brackets, spans, lengths = held.drawn
    truth, plain, commonest = text.ids[places], held.baselines(), held.frequency.argmax()
    hits = {"val": ours.answer == truth, "jepa": ours.answer_alone == truth}
    hits |= {"counts": plain["counts"], "untrained": blank.answer_alone == truth}
    hits["frequent"] = plain["most frequent"]
    is_unknown = truth >= len(held.corpus.lexicon.tokens)
    is_unknown |= held.lexicon.traits().shared[truth] == HOLE

    def row(right: dict[str, Any], places: Ids, rows: Any = slice(None)) -> Record:
        found = {f"{who}_acc_pct": percent(hit[rows]) for who, hit in right.items()}
        interval = _interval(right["val"][rows], text, places[rows])
        own = {"n": len(places[rows]), "acc_pct": found.pop("val_acc_pct"), "interval": interval}
        return own | found

    closed = held.fills(ours.model, brackets, np.ones_like(brackets), 1)
    whole = {"val": held.fills(ours.model, spans, lengths, MAX_SPAN)}
    whole["frequent"] = (text.ids[spans] == commonest) & (lengths == 1)
    rows = {"nonbracket": row(hits, places), "span": row(whole, spans)}
    # Every method gets brackets from their balance, so all share the marks for those.
    tokens = text.ids[text.ids > HOLE]
    share = float((tokens < FIRST_ATOM).mean())
    rows["class"] = {
        key: share * (percent(closed) or 0) + (1 - share) * (rows["nonbracket"][key] or 0)
        for key in ("acc_pct", "jepa_acc_pct", "counts_acc_pct", "untrained_acc_pct")
    } | {"frequent_acc_pct": percent(tokens == commonest)}
    ends = zip(_interval(closed, text, brackets) or (0, 0), ours.interval or (), strict=True)
    rows["class"]["interval"] = [share * a + (1 - share) * b for a, b in ends]

    scores: Record = {"ceiling_pct": None, "regret_pct": None, "probe_acc_pct": None}
    for name, found in rows.items():
        scores[f"val_{name}_acc_pct"] = found["acc_pct"]
        for who in ("jepa", "counts", "untrained", "frequent"):
            scores[f"{who}_{name}_acc_pct"] = found.get(f"{who}_acc_pct")
    listed = np.concatenate([one.tokens for one in held.questions()]) == truth[:, None]
    cosines = (measures.unit_rows(ours.predictions) * measures.unit_rows(ours.targets)).sum(axis=1)
    scores |= {
        "val_bracket_acc_pct": percent(closed),
        "shortlist_pct": percent(listed.any(axis=1)),
        "unknown_pct": percent(is_unknown),
        "val_mean_cos": float(cosines.mean()),
        "effective_rank": measures.effective_rank(ours.embeddings),
        "collapsed": ours.collapsed,
        "intervals": {f"val_{name}_acc_pct": found["interval"] for name, found in rows.items()},
    }
    if tables:
        families = held.families(truth)
        groups = {name: families == name for name in ("symbol", *_FAMILIES)}
        groups["not in training"] = is_unknown
        scores["by_family"] = [
            {"family": name} | row(hits, places, at) for name, at in groups.items() if at.any()
        ]
        scores["by_family"].append({"family": "bracket"} | row({"val": closed}, brackets))
        scores["by_span_length"] = [
            {"length": k} | row(whole, spans, lengths == k) for k in np.unique(lengths).tolist()
        ]
    return scores


def diagnose(score: RankingScore) -> tuple[list[str], list[Mistake]]:
    ids, words = score.held.text.ids, score.held.lexicon.tokens
    cost, mistakes = score.confidence * (score.answer != ids[score.places]), []
    for at in np.argsort(-cost)[: min(MISTAKES, np.count_nonzero(cost))]:
        place = score.places[at]
        near = [p for p in range(place - 10, place + 8) if ids[p]]
        context = ["MASK" if p == place else words[ids[p]] for p in near]
        mistakes.append(Mistake(context, words[score.answer[at]], words[ids[place]]))
    return score.held.families(ids[score.places[:_EMBEDDED]]).tolist(), mistakes


def _best(tokens: Ids, chances: Floats) -> Ids:
    """Each hole's likeliest candidate, other than "none of the others"."""
    return np.asarray(tokens[np.arange(len(tokens)), 1 + chances[:, 1:].argmax(axis=1)])


def _interval(hits: Any, text: Text, places: Ids) -> list[float] | None:
    if not len(hits):
        return None
    return measures.percent_interval(hits, file_of(text, places), len(hits))
