"""Answers for a hole in real code.

Brackets must balance, and counting says which shapes of span, such as `( _ _ )`, are likely between
the hole's neighbours. The JEPA then fills each shape's blanks.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from jepalab.arrays import Floats
from jepalab.code import reader
from jepalab.code.project.batches import Holes
from jepalab.code.project.corpus import Corpus
from jepalab.code.project.counts import REACH
from jepalab.code.project.lexicon import (
    ARGUMENT,
    EDGE,
    FIRST_ATOM,
    FIRST_CLOSER,
    HOLE,
    LAMBDA,
    LIST,
    MAP,
    SET,
    VECTOR,
    Lexicon,
)
from jepalab.code.project.text import MARGIN, Text, lay_out
from jepalab.code.vocabulary import Ids
from jepalab.code.windows.masking import SPAN_CHANCES
from jepalab.cpu.compiling import inlined, kernel

Span = tuple[int, ...]  # in a shape, HOLE stands for any token but a bracket
Answers = list[tuple[Span, float]]

_SHAPES, _DRAFTS = 5, 2  # shapes that the model fills, and seen spans of each that it starts from
_SIGHTINGS = 60  # of each length
_AT_ONCE = 64
_COPIED = 0.5  # weight of having seen the very span, against the model's view of its tokens


@dataclass
class _Question:
    ids: Ids
    hole: int
    shapes: dict[Span, float] = field(default_factory=dict)
    seen: dict[Span, Counter[Span]] = field(default_factory=dict)  # by shape


def fill(
    corpus: Corpus,
    chances_of: Callable[[Holes], tuple[Floats, Floats]],
    lexicon: Lexicon,
    texts: Iterable[tuple[Ids, int]],
    max_span: int,
    top: int,
    shown: bool = False,
) -> Iterator[Answers]:
    """For each file and the place of its HOLE, the likeliest spans with their chances.

    Answers that will be `shown` have no string from another file, even if the run holds such.
    """
    questions = (_ask(corpus.text, lexicon, ids, hole, max_span) for ids, hole in texts)
    while some := list(islice(questions, _AT_ONCE)):
        fillings: list[dict[Span, float]] = [{} for _ in some]
        left = [dict(one.shapes) for one in some]
        while any(left):
            # For the best answer alone, the likeliest shape goes first: few can beat what it gives.
            now = [
                [x for x, _ in _best(one, 1)] if top == 1 and not shown else [*one] for one in left
            ]
            for number, span, chance in _filled(corpus, chances_of, lexicon, some, now):
                fillings[number][span] = max(chance, fillings[number].get(span, 0))
            for number, one in enumerate(some):
                bar = max(_answers(one, fillings[number], 1).values(), default=0)
                rest = (x for x in left[number].items() if x[0] not in now[number])
                left[number] = {shape: share for shape, share in rest if share >= bar}
        for one, found in zip(some, fillings, strict=True):
            chances = _answers(one, found, top)
            if shown and lexicon.reads_strings:
                others = {token for span in chances for token in span}.difference(one.ids.tolist())
                private = {token for token in others if reader.is_string(lexicon.tokens[token])}
                chances = {span: x for span, x in chances.items() if private.isdisjoint(span)}
            yield _best(chances, top)


def _filled(
    corpus: Corpus,
    chances_of: Callable[[Holes], tuple[Floats, Floats]],
    lexicon: Lexicon,
    questions: Sequence[_Question],
    shapes: Sequence[Sequence[Span]],
) -> Iterator[tuple[int, Span, float]]:
    """Spans of each question's given shapes, with its number and their chances within the shape."""
    drafts = [
        (number, shape, draft)
        for number, one in enumerate(questions)
        for shape in shapes[number]
        if HOLE in shape
        for draft in (
            [shape]
            if shape.count(HOLE) == 1
            else [x for x, _ in one.seen[shape].most_common(_DRAFTS)]
        )
    ]
    files = [
        np.r_[(q := questions[n]).ids[: q.hole], draft, q.ids[q.hole + 1 :]].astype(np.int32)
        for n, _, draft in drafts
    ]
    text = lay_out(files)
    blanks = [
        start + questions[number].hole + offset
        for start, (number, shape, _) in zip(text.starts, drafts, strict=False)
        for offset in _blanks(shape)
    ]
    rows = (
        {token: chance for token, chance in zip(*row, strict=True) if token}
        for asked in corpus.questions(text, lexicon, np.array(blanks))
        for row in zip(asked.tokens.tolist(), chances_of(asked.holes)[1].tolist(), strict=True)
    )
    for number, shape, draft in drafts:
        for span, chance in _fillings(shape, draft, [next(rows) for _ in _blanks(shape)]):
            yield number, span, chance


def _best[Key](weights: Mapping[Key, float], count: int) -> list[tuple[Key, float]]:
    return sorted(weights.items(), key=lambda item: -item[1])[:count]


def _blanks(shape: Span) -> list[int]:
    return [offset for offset, token in enumerate(shape) if token == HOLE]


def _shape(span: Sequence[int]) -> Span:
    return tuple(token if token < FIRST_ATOM else HOLE for token in span)


def _fillings(
    shape: Span, draft: Span, rows: list[dict[int, float]]
) -> Iterator[tuple[Span, float]]:
    """The draft with one token changed. A row has a blank's chances, given the draft's others."""
    blanks = _blanks(shape)
    held = [row.get(draft[offset], 1e-3) for offset, row in zip(blanks, rows, strict=True)]
    for index, (offset, row) in enumerate(zip(blanks, rows, strict=True)):
        others = float(np.prod(held[:index] + held[index + 1 :]))
        for token, chance in _best(row, len(row) if len(rows) == 1 else 3):
            yield (*draft[:offset], token, *draft[offset + 1 :]), chance * others


def _answers(question: _Question, fillings: dict[Span, float], top: int) -> dict[Span, float]:
    chances: dict[Span, float] = defaultdict(float)
    for span, chance in fillings.items():
        share = 1 if _shape(span).count(HOLE) == 1 else 1 - _COPIED
        chances[span] = share * chance * question.shapes[_shape(span)]
    for shape, share in question.shapes.items():
        if HOLE not in shape:
            chances[shape] = share
        elif shape.count(HOLE) > 1:
            total = question.seen[shape].total()
            for span, weight in question.seen[shape].most_common(top):
                chances[span] += _COPIED * share * weight / total
    return chances


def _ask(corpus: Text, lexicon: Lexicon, ids: Ids, hole: int, max_span: int) -> _Question:
    """Find the shapes worth filling."""
    opened, closed = (_unmatched(part).tolist() for part in (ids[:hole], ids[hole + 1 :]))

    def fits(shape: Span) -> bool:
        brackets = np.array([*opened, *shape, *closed], np.int32)
        return not len(_unmatched(brackets))

    low = max(hole - REACH, 0)
    question = _Question(ids[low : hole + REACH], hole - low)
    weights: dict[Span, float] = {(HOLE,): 1e-6}
    if not fits((HOLE,)):
        weights |= {
            (bracket,): 1e-6 for bracket in _single_brackets(question.ids, question.hole, lexicon)
        }
    if max_span > 1:
        question.seen = _sightings(corpus, question, max_span)
        for shape, spans in question.seen.items():
            if len(shape) > 1 or shape in weights:
                weights[shape] = spans.total()
    fitting = {shape: weight for shape, weight in weights.items() if fits(shape)}
    if (HOLE,) in fitting or not fitting:  # if nothing fits, the code is being edited
        fitting = fitting or {
            s: w for s, w in weights.items() if not len(_unmatched(np.array(s, np.int32)))
        }
        if len(fitting) > 1:  # one token is the usual question
            fitting[(HOLE,)] += sum(fitting.values())
    best = _best(fitting, _SHAPES)
    total = sum(weight for _, weight in best)
    question.shapes = {(HOLE,): 1e-3} | {shape: weight / total for shape, weight in best}
    return question


def _single_brackets(ids: Ids, hole: int, lexicon: Lexicon) -> list[int]:
    """One bracket of each sort, with `#(` or `#{` for the plain one where the code says so."""
    guess = ids.copy()
    guess[hole] = LIST
    text, at = lay_out([guess]), MARGIN + hole
    inside = np.arange(at + 1, text.end[at])
    is_lambda = False  # a % with no #( around it needs one
    for place in inside[lexicon.traits().kind[text.ids[inside]] == ARGUMENT]:
        while place and text.ids[place] != LAMBDA:
            place = text.parent[place]
        is_lambda |= not place
    is_set = np.count_nonzero(text.parent[inside] == at) % 2
    closers = range(FIRST_CLOSER, FIRST_ATOM)
    return [LAMBDA if is_lambda else LIST, VECTOR, SET if is_set else MAP, *closers]


def _sightings(corpus: Text, question: _Question, max_span: int) -> dict[Span, Counter[Span]]:
    """Spans seen between like neighbours, by shape. Longer matches and the file count more."""
    own = np.pad(question.ids, MARGIN, constant_values=EDGE)
    at = MARGIN + question.hole
    left, right = own[at - 4 : at][::-1].copy(), own[at + 1 : at + 5].copy()
    found: dict[Span, Counter[Span]] = defaultdict(Counter)
    shape = max_span, _SIGHTINGS
    for ids, worth in ((corpus.ids, 1.0), (own, 30.0)):
        starts, weights = np.zeros(shape, np.int64), np.ones(shape)
        _matches(ids, left, right, starts, weights)
        for length, chance in enumerate(SPAN_CHANCES[:max_span], 1):
            seen = weights[length - 1] > 1
            spans = ids[starts[length - 1, seen, None] + np.arange(length)].tolist()
            for span, weight in zip(spans, weights[length - 1, seen].tolist(), strict=True):
                found[_shape(span)][tuple(span)] += weight * worth * chance
    return found


@kernel
def _matches(ids: Any, left: Any, right: Any, starts: Any, weights: Any) -> None:
    """For each span length, the places whose neighbours best match the hole's, best first."""
    max_span, kept = starts.shape
    for at in range(MARGIN, len(ids) - MARGIN):
        if ids[at - 1] != left[0] and len(ids) > 4 * REACH:
            continue
        before = _likeness(ids, at - 1, -1, left)
        for row in range(max_span):
            if ids[at + row] <= HOLE:
                break
            weight, slot = before * _likeness(ids, at + row + 1, 1, right), kept - 1
            if weight > weights[row, slot]:
                while slot and weight > weights[row, slot - 1]:
                    starts[row, slot] = starts[row, slot - 1]
                    weights[row, slot] = weights[row, slot - 1]
                    slot -= 1
                starts[row, slot], weights[row, slot] = at, weight


@inlined
def _likeness(ids: Any, start: int, direction: int, wanted: Any) -> float:
    """Grows with each token that matches, and a little with a name in place of another."""
    weight = 1.0
    for step, token in enumerate(wanted):
        found = ids[start + direction * step]
        if found != token and min(found, token) < FIRST_ATOM:
            break
        weight *= 1.5 if found != token else 3 if token < FIRST_ATOM else 12
    return weight


@kernel
def _unmatched(ids: Any) -> Any:
    """The brackets left when matching pairs are taken out."""
    stack, n = np.empty(len(ids), np.int32), 0
    for token in ids:
        if LIST <= token < FIRST_ATOM:
            top = stack[n - 1] if n else FIRST_CLOSER
            closer = FIRST_CLOSER + (top >= VECTOR) + (top >= MAP)
            if top < FIRST_CLOSER and token == closer:
                n -= 1
            else:
                stack[n], n = token, n + 1
    return stack[:n]
