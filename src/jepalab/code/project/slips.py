"""Tokens that are much less likely than one they could be a slip for."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from rapidfuzz.distance import OSA

from jepalab.code.project import lexicon, views
from jepalab.code.project.counts import Shortlist
from jepalab.code.project.lexicon import Lexicon
from jepalab.code.project.ranker import Ranker, Ranking
from jepalab.code.project.text import Text, atoms
from jepalab.code.vocabulary import Ids

_CANDIDATES = 48
_NEW_SHARE = 0.01  # of the chance of "none of these", what any one token outside the list gets
# People mix up these, far more often than any two names.
_OPERATORS = (
    "+ - * /; < > <= >= = not= ==; inc dec; min max; and or; first last second rest next;"
    " pos? neg? zero?; even? odd?; if if-not when when-not; if-let when-let; -> ->>; true false;"
    " map filter remove; take drop; assoc dissoc; conj disj cons; keys vals; key val; nil? some?;"
    " every? some; seq empty?; swap! reset!; quot rem mod"
)
_FAMILY = {word: n for n, family in enumerate(_OPERATORS.split(";")) for word in family.split()}
# Log odds, before the model is asked, that each sort of mix-up has happened.
PRIOR = {"misspelt": 0.0, "local": -1.0, "operator": -1.0, "other": -6.0}
_MESSAGES = {
    "misspelt": "may be a misspelling of",
    "local": "may be the wrong local; expected",
    "operator": "may be the wrong operator; expected",
    "other": "is unlikely here; expected",
}


@dataclass(frozen=True)
class Slip:
    place: int
    token: str
    suggestion: str
    kind: str
    score: float

    @property
    def message(self) -> str:
        return f"`{self.token}` {_MESSAGES[self.kind]} `{self.suggestion}`"


def find(model: Ranker, words: Lexicon, text: Text, threshold: float) -> list[Slip]:
    """Worst first. A file that was trained on is left out of the corpus counts."""

    def with_actual(listed: Shortlist, places: Ids) -> None:
        absent = ~(listed.tokens == text.ids[places, None]).any(axis=1)
        listed.tokens[absent, -1], listed.chance[absent, -1] = text.ids[places[absent]], 0

    rankings = model.rank(
        text, words, atoms(text), model.counts.twins(text), _CANDIDATES, with_actual
    )
    slips = [slip for ranking in rankings for slip in _judge(ranking, words, text, threshold)]
    kept: list[Slip] = []
    involved: set[tuple[int, str]] = set()
    for slip in sorted(slips, key=lambda slip: -slip.score):
        # One slip makes the other uses of both names look odd too.
        names = {(int(text.form[slip.place]), name) for name in (slip.token, slip.suggestion)}
        if not names & involved:
            kept.append(slip)
            involved |= names
    return kept


def _judge(ranking: Ranking, words: Lexicon, text: Text, threshold: float) -> Iterator[Slip]:
    rows, actual = np.arange(len(ranking.places)), text.ids[ranking.places]
    slot = (ranking.tokens == actual[:, None]).argmax(axis=1)
    chance = ranking.mixed[rows, slot] + _NEW_SHARE * ranking.mixed[:, 0] + 1e-7
    odds = np.log((ranking.mixed + 1e-12) / chance[:, None])
    kinds = words.traits().kind[ranking.tokens]
    literal = np.isin(
        kinds,
        (lexicon.STRING, lexicon.LONG_STRING, lexicon.NUMBER, lexicon.CHARACTER, lexicon.MARK),
    )
    odds[literal | literal[rows, slot][:, None] | (ranking.tokens == 0)] = -np.inf
    odds[rows, slot] = -np.inf
    for row in np.flatnonzero(odds.max(axis=1) + max(PRIOR.values()) >= threshold):
        token, facts = words.tokens[actual[row]], ranking.holes.facts[row]
        best = None
        for other in np.flatnonzero(odds[row] + max(PRIOR.values()) >= threshold):
            suggestion = words.tokens[ranking.tokens[row, other]]
            kind = _mix_up(
                token,
                suggestion,
                facts[slot[row]],
                facts[other],
                float(ranking.counts[row, slot[row]]),
            )
            score = float(odds[row, other]) + PRIOR[kind]
            if score >= (best.score if best else threshold):
                best = Slip(int(ranking.places[row]), token, suggestion, kind, score)
        if best:
            yield best


def _mix_up(token: str, suggestion: str, facts: Any, other_facts: Any, counted: float) -> str:
    if facts[views.BOUND] and other_facts[views.BOUND]:
        return "local"
    if _FAMILY.get(token, math.nan) == _FAMILY.get(suggestion):
        return "operator"
    is_new = not (facts[views.EARLIER] or facts[views.LATER] or counted)
    # Names that differ by a number or a mark, such as x2, nil? or parse*, differ on purpose.
    bare = [re.sub(r"[\d?!*'#+=<>.:/%&]", "", name) for name in (token, suggestion)]
    if (
        is_new
        and bare[0] != bare[1]
        and len(bare[1]) > 2
        and (token[0] == ":") == (suggestion[0] == ":")
    ):
        edits = 1 + (len(suggestion) > 11)
        if OSA.distance(token, suggestion, score_cutoff=edits) <= edits:
            return "misspelt"
    return "other"
