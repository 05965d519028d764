"""A ranker's scores on held-out files, beside the counts, the untrained model and the commonest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jepalab import meters
from jepalab.code.data import VALIDATION_SEED
from jepalab.code.masking import MAX_SPAN, span_lengths
from jepalab.code.project import filling, lexicon
from jepalab.code.project.lexicon import FIRST_ATOM, HOLE, Lexicon
from jepalab.code.project.ranker import Ranker, softmax
from jepalab.code.project.text import MARGIN, Text, atoms, file_of, lay_out
from jepalab.code.scoring import Scores, percent
from jepalab.code.vocabulary import Ids
from jepalab.errors import InputError

HOLES, _BRACKET_HOLES, _SPAN_HOLES = 8192, 400, 200
_FAMILIES = {
    "keyword": (lexicon.KEYWORD, lexicon.FULL_KEYWORD),
    "string": (lexicon.STRING, lexicon.LONG_STRING),
    "number or character": (lexicon.NUMBER, lexicon.CHARACTER),
    "reader mark": (lexicon.MARK,),
}


class Exam:
    """Held-out files, and the same holes in them for every model."""

    def __init__(self, model: Ranker, files: Sequence[Sequence[str]]) -> None:
        self.lexicon = model.lexicon.copy()
        self.text = lay_out([self.lexicon.encode(file) for file in files])
        self.rng = np.random.default_rng(VALIDATION_SEED)
        self.places = self.draw(atoms(self.text), HOLES)
        if not len(self.places):
            raise InputError("the held-out files hold nothing but brackets")

    def draw(self, places: Any, most: int) -> Ids:
        return np.sort(self.rng.permutation(places)[:most]).astype(np.int32)

    def sit(self, model: Ranker, rivals: bool) -> tuple[dict[str, Any], Scores]:
        """Who got which hole right, and the scores that need no rival."""
        marks: dict[str, list[Any]] = {}
        embeddings: list[Any] = []
        blank = model.untrained() if rivals else None
        for ranking in model.rank(self.text, self.lexicon, self.places):
            right = ranking.tokens == self.text.ids[ranking.places, None]
            chances = {"val": ranking.mixed, "jepa": ranking.alone, "counts": ranking.counts}
            if blank:
                chances["untrained"] = softmax(blank.apply("rank", ranking.holes)[0])
            for who, chance in chances.items():
                best = 1 + chance[:, 1:].argmax(axis=1)
                marks.setdefault(who, []).append(right[np.arange(len(best)), best])
            marks.setdefault("listed", []).append(right.any(axis=1))
            if not embeddings:
                some = ranking.holes.rows(slice(1024))
                targets = model.apply("embed", some)[0]
                targets = targets - targets.mean(axis=1, keepdims=True)  # a softmax ignores it
                embeddings = [
                    *model.apply("predict", some),
                    targets[np.arange(len(targets)), right[:1024].argmax(axis=1)],
                ]
        cosines = (meters.unit_rows(embeddings[1]) * meters.unit_rows(embeddings[2])).sum(axis=1)
        scores = {
            "val_mean_cos": float(cosines.mean()),
            "effective_rank": meters.effective_rank(embeddings[0]),
            # Only targets count: where uses tell all, one prediction rightly serves every hole.
            "collapsed": len(cosines) > 16 and meters.is_collapsed(embeddings[2]),
        }
        return {who: np.concatenate(parts) for who, parts in marks.items()}, scores


def score(model: Ranker, files: Sequence[Sequence[str]], tables: bool = False) -> Scores:
    """The scores of docs/scores.md; with `tables`, also by kind of token and by span length."""
    exam = Exam(model, files)
    text, truth = exam.text, exam.text.ids[exam.places]
    hits, rest = exam.sit(model, rivals=True)
    listed = hits.pop("listed")
    shared = exam.lexicon.traits().shared
    frequency = np.bincount(shared[np.concatenate(model.files)], minlength=FIRST_ATOM + 1)
    frequency[HOLE] = 0
    is_unknown = (truth >= len(model.lexicon.tokens)) | (shared[truth] == HOLE)
    hits["frequent"] = truth == FIRST_ATOM + frequency[FIRST_ATOM:].argmax()

    def row(right: dict[str, Any], places: Ids, rows: Any = slice(None)) -> Scores:
        found = {f"{who}_acc_pct": percent(hit[rows]) for who, hit in right.items()}
        interval = _interval(right["val"][rows], text, places[rows])
        return {
            "n": len(places[rows]),
            "acc_pct": found.pop("val_acc_pct"),
            "interval": interval,
        } | found

    tokens = np.flatnonzero(text.ids > HOLE)
    brackets = exam.draw(tokens[text.ids[tokens] < FIRST_ATOM], _BRACKET_HOLES)
    closed = _named(model, exam.lexicon, text, brackets, np.ones_like(brackets), 1)
    spans = exam.draw(tokens, _SPAN_HOLES)
    lengths = np.minimum(
        span_lengths(exam.rng, len(spans)), text.starts[file_of(text, spans) + 1] - MARGIN - spans
    )
    commonest = (text.ids[spans] == frequency.argmax()) & (lengths == 1)
    whole = {
        "val": _named(model, exam.lexicon, text, spans, lengths, MAX_SPAN),
        "frequent": commonest,
    }

    rows = {"nonbracket": row(hits, exam.places), "span": row(whole, spans)}
    # Every method gets brackets from their balance, so all share the marks for those.
    share = float((text.ids[tokens] < FIRST_ATOM).mean())
    rows["class"] = {
        key: share * (percent(closed) or 0) + (1 - share) * (rows["nonbracket"][key] or 0)
        for key in ("acc_pct", "jepa_acc_pct", "counts_acc_pct", "untrained_acc_pct")
    } | {"frequent_acc_pct": percent(text.ids[tokens] == frequency.argmax())}
    ends = zip(
        _interval(closed, text, brackets) or (0, 0),
        rows["nonbracket"]["interval"] or (0, 0),
        strict=True,
    )
    rows["class"]["interval"] = [share * a + (1 - share) * b for a, b in ends]

    scores: Scores = {"ceiling_pct": None, "regret_pct": None, "probe_acc_pct": None}
    for name, found in rows.items():
        scores[f"val_{name}_acc_pct"] = found["acc_pct"]
        for who in ("jepa", "counts", "untrained", "frequent"):
            scores[f"{who}_{name}_acc_pct"] = found.get(f"{who}_acc_pct")
    scores |= {"val_bracket_acc_pct": percent(closed), "shortlist_pct": percent(listed)}
    scores |= {"unknown_pct": percent(is_unknown)} | rest
    scores["intervals"] = {f"val_{name}_acc_pct": found["interval"] for name, found in rows.items()}
    if tables:
        names = families(exam.lexicon, truth)
        groups = {name: names == name for name in ("symbol", *_FAMILIES)}
        groups["not in training"] = is_unknown
        scores["by_family"] = [
            {"family": name} | row(hits, exam.places, at) for name, at in groups.items() if at.any()
        ]
        scores["by_family"].append({"family": "bracket"} | row({"val": closed}, brackets))
        scores["by_span_length"] = [
            {"length": k} | row(whole, spans, lengths == k) for k in np.unique(lengths).tolist()
        ]
    return scores


def families(words: Lexicon, tokens: Ids) -> Any:
    kinds = words.traits().kind[tokens]
    return np.select(
        [np.isin(kinds, members) for members in _FAMILIES.values()], list(_FAMILIES), "symbol"
    )


def _named(
    model: Ranker, words: Lexicon, text: Text, places: Ids, lengths: Ids, max_span: int
) -> Any:
    """Whether `fill` puts the hidden span first."""

    def question(start: int, stop: int, file: int) -> tuple[Ids, int]:
        first, last = text.starts[file : file + 2]
        ids = np.r_[text.ids[first:start], HOLE, text.ids[stop:last]]
        return ids.astype(np.int32), start - first

    starts, stops = places.tolist(), (places + lengths).tolist()
    questions = map(question, starts, stops, file_of(text, places).tolist())
    answers = filling.fill(model, words, questions, max_span, 1)
    cuts = zip(answers, starts, stops, strict=True)
    return np.array([bool(x) and x[0][0] == tuple(text.ids[a:b]) for x, a, b in cuts], bool)


def _interval(hits: Any, text: Text, places: Ids) -> list[float] | None:
    if not len(hits):
        return None
    return [100 * end for end in meters.share_interval(hits, file_of(text, places), len(hits))]
