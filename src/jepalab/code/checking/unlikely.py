"""Tokens that the model finds much less likely than one they could be a slip for."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jepalab.arrays import Floats
from jepalab.code.checking.project import Slip
from jepalab.code.project import features, lexicon
from jepalab.code.project.corpus import Questions
from jepalab.code.project.counts import Shortlist
from jepalab.code.project.lexicon import Lexicon
from jepalab.code.project.ranker import Ranker
from jepalab.code.project.text import Text, atoms, file_of, lay_out
from jepalab.code.reader import Source
from jepalab.code.vocabulary import Ids

_CANDIDATES = 48
_NEW_SHARE = 0.01  # of the chance of "none of these", what any one token outside the list gets
_LIKELY, _COUNTED = 0.2, 0.3  # a token with this chance, or this by the counts, is not questioned
_LITERALS = lexicon.STRING, lexicon.LONG_STRING, lexicon.NUMBER, lexicon.CHARACTER, lexicon.MARK
# People mix up these, far more often than any two names.
_OPERATORS = (
    "+ -; * /; < > <= >=; = not=; inc dec; min max; and or; first last; pos? neg?; even? odd?;"
    " when when-not; -> ->>; map filter; filter remove; take drop; assoc dissoc; keys vals"
)
_FAMILIES = [set(family.split()) for family in _OPERATORS.split(";")]
_MESSAGES = {
    "local": "may be the wrong local; expected",
    "operator": "may be the wrong operator; expected",
    "other": "is unlikely here; expected",
}
# Logistic weights of `Suspect.clues`, from `benchmarks/code_slips.py`.
WEIGHTS: dict[str, dict[str, float]] = {
    "local": {
        "base": -4.47,
        "judged by one model": -0.28,
        "its chance": -0.36,
        "its count": -0.01,
        "rival's chance": 0.28,
        "rival's count": 0.19,
        "doubt of rival": -0.39,
        "rival left unused": 1.52,
        "used elsewhere": 0.7,
        "among bindings": -0.42,
    },
    "operator": {
        "base": -2.43,
        "judged by one model": 0.12,
        "its chance": -0.17,
        "its count": -0.18,
        "rival's chance": 0.25,
        "rival's count": 0.13,
        "doubt of rival": -0.38,
    },
    # Any other mix-up is too varied to plant. This passes only what is all but certain.
    "other": {"base": -5.3, "its chance": -0.1, "rival's count": 0.5, "doubt of rival": -0.45},
}


@dataclass(frozen=True)
class Suspect:
    """A token, and the likeliest one that it could be a slip of one kind for."""

    place: int
    token: str
    suggestion: str
    kind: str
    clues: dict[str, float]

    @property
    def score(self) -> float:
        return sum(weight * self.clues[name] for name, weight in WEIGHTS[self.kind].items())


def find(
    model: Ranker, sources: Sequence[Source], kinds: Container[str], threshold: float
) -> list[list[Slip]]:
    """For each file, the slips of these kinds that reach the threshold."""
    words = model.corpus.lexicon.copy()
    text = lay_out([words.encode(source.tokens) for source in sources])
    found = suspects(model, words, text, atoms(text))
    wanted = [one for one in found if one.kind in kinds and one.score >= threshold]
    slips: list[list[Slip]] = [[] for _ in sources]
    involved: set[tuple[int, str]] = set()
    for one in sorted(wanted, key=lambda one: -one.score):
        # One slip makes the other uses of both names look odd too.
        names = {(int(text.form[one.place]), name) for name in (one.token, one.suggestion)}
        if not names & involved:
            involved |= names
            file = int(file_of(text, np.array(one.place)))
            message = f"`{one.token}` {_MESSAGES[one.kind]} `{one.suggestion}`"
            at = one.place - int(text.starts[file])
            slips[file].append(Slip(at, one.kind, one.suggestion, one.score, message))
    return slips


def suspects(model: Ranker, words: Lexicon, text: Text, places: Ids) -> Iterator[Suspect]:
    """A file that was trained on is judged without what it taught."""
    kinds = words.traits().kind

    def sift(listed: Shortlist, some: Ids) -> Any:
        """List the token itself, if the counts did not."""
        itself = listed.tokens == text.ids[some, None]
        absent = ~itself.any(axis=1)
        listed.tokens[absent, -1], listed.chance[absent, -1] = text.ids[some[absent]], 0
        return (listed.chance * itself).sum(axis=1) < _COUNTED

    places = places[~np.isin(kinds[text.ids[places]], _LITERALS)]
    twins = model.corpus.counts.twins(text, words.traits().shared)
    for asked in model.corpus.questions(text, words, places, twins, _CANDIDATES, sift):
        alone, mixed = model.chances(asked.holes)
        slots = (asked.tokens == text.ids[asked.places, None]).argmax(axis=1)
        usable = (asked.tokens > 0) & ~np.isin(kinds[asked.tokens], _LITERALS)
        rows = np.arange(len(slots))
        usable[rows, slots] = False
        for row in np.flatnonzero(mixed[rows, slots] < _LIKELY).tolist():
            order = np.argsort(-mixed[row])
            others = order[usable[row, order]].tolist()
            yield from _likeliest(asked, (alone, mixed), row, slots[row], others, words, text)


def _likeliest(
    asked: Questions,
    chances: tuple[Floats, Floats],
    row: int,
    slot: int,
    others: list[int],
    words: Lexicon,
    text: Text,
) -> Iterator[Suspect]:
    names = [words.tokens[number] for number in asked.tokens[row].tolist()]
    facts, place, token = asked.holes.facts[row], int(asked.places[row]), names[slot]
    bound = facts[:, features.BOUND].tolist()
    family = set().union(*(x for x in _FAMILIES if token in x))
    best: dict[str, int] = {}
    for other in others:
        if bound[slot] and bound[other]:
            best.setdefault("local", other)
        elif names[other] in family:
            best.setdefault("operator", other)
        else:
            best.setdefault("other", other)

    def in_form(at: int) -> float:
        return float(facts[at, features.FORM_EARLIER]) + float(facts[at, features.FORM_LATER])

    alone, mixed, counts = (x[row].tolist() for x in (*chances, asked.counts))
    for kind, other in best.items():
        suggestion = names[other]
        clues = {
            "base": 1,
            "judged by one model": asked.holes.form[row] >= 0,
            "its chance": math.log(alone[slot] + _NEW_SHARE * alone[0] + 1e-7),
            "its count": math.log(counts[slot] + 1e-4),
            "rival's chance": math.log(alone[other] + 1e-6),
            "rival's count": math.log(counts[other] + 1e-4),
            "doubt of rival": math.log(max(1 - mixed[other], 0) + 1e-4),
            "rival left unused": in_form(other) == 8,  # once: where it is bound
            "used elsewhere": in_form(slot) > 8,
            "among bindings": int(text.binds[place]),
        }
        yield Suspect(place, token, suggestion, kind, clues)
