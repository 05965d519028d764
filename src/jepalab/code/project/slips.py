"""Tokens that are much less likely than one they could be a slip for."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from jepalab.arrays import Floats
from jepalab.code.project import features, lexicon
from jepalab.code.project.corpus import Questions
from jepalab.code.project.counts import Shortlist
from jepalab.code.project.lexicon import Lexicon
from jepalab.code.project.ranker import Ranker
from jepalab.code.project.text import Text, atoms, file_of
from jepalab.code.vocabulary import Ids

_CANDIDATES = 48
_NEW_SHARE = 0.01  # of the chance of "none of these", what any one token outside the list gets
_LIKELY, _COUNTED = 0.2, 0.3  # a token with this chance, or this by the counts, is not questioned
_LITERALS = lexicon.STRING, lexicon.LONG_STRING, lexicon.NUMBER, lexicon.CHARACTER, lexicon.MARK
_KEYWORDS = lexicon.KEYWORD, lexicon.FULL_KEYWORD
# People mix up these, far more often than any two names.
_OPERATORS = (
    "+ -; * /; < > <= >=; = not=; inc dec; min max; and or; first last; pos? neg?; even? odd?;"
    " when when-not; -> ->>; map filter; filter remove; take drop; assoc dissoc; keys vals"
)
_FAMILIES = [set(family.split()) for family in _OPERATORS.split(";")]
_MESSAGES = {
    "misspelt": "may be a misspelling of",
    "local": "may be the wrong local; expected",
    "operator": "may be the wrong operator; expected",
    "other": "is unlikely here; expected",
}
# Logistic weights of `Slip.clues`, from `benchmarks/code_slips.py`.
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
    "misspelt": {
        "base": -0.0,
        "judged by one model": 0.17,
        "its chance": -0.2,
        "its count": 0.04,
        "rival's chance": 0.27,
        "rival's count": 0.34,
        "doubt of rival": -0.31,
        "chance of a new name": -0.09,
        "keyword": 3.74,
        "plural": -3.57,
        "two edits": -3.79,
    },
    # Any other mix-up is too varied to plant. This passes only what is all but certain.
    "other": {"base": -5.3, "its chance": -0.1, "rival's count": 0.5, "doubt of rival": -0.45},
}


@dataclass(frozen=True)
class Slip:
    """A token, and the likeliest one that it could be a slip of one kind for."""

    place: int
    token: str
    suggestion: str
    kind: str
    clues: dict[str, float]

    @property
    def score(self) -> float:
        return sum(weight * self.clues[name] for name, weight in WEIGHTS[self.kind].items())

    @property
    def message(self) -> str:
        return f"`{self.token}` {_MESSAGES[self.kind]} `{self.suggestion}`"


def find(model: Ranker, words: Lexicon, text: Text, threshold: float) -> list[Slip]:
    """The slips that reach the threshold, worst first."""
    slips = [slip for slip in suspects(model, words, text, atoms(text)) if slip.score >= threshold]
    kept: list[Slip] = []
    involved: set[tuple[int, str]] = set()
    for slip in sorted(slips, key=lambda slip: -slip.score):
        # One slip makes the other uses of both names look odd too.
        names = {(int(text.form[slip.place]), name) for name in (slip.token, slip.suggestion)}
        if not names & involved:
            kept.append(slip)
            involved |= names
    return kept


def suspects(model: Ranker, words: Lexicon, text: Text, places: Ids) -> Iterator[Slip]:
    """A file that was trained on is judged without what it taught."""
    kinds = words.traits().kind
    is_keyword = np.isin(kinds, _KEYWORDS)
    common = np.flatnonzero(is_keyword[: lexicon.FIRST_ATOM + words.known])

    @lru_cache(maxsize=1)
    def keywords(file: int) -> dict[int, str]:
        ids = text.ids[text.starts[file] : text.starts[file + 1]]
        found = np.union1d(ids[is_keyword[ids]], common).tolist()
        return {number: words.tokens[number] for number in found}

    def sift(listed: Shortlist, some: Ids) -> Any:
        """List the token itself and, for an unlisted keyword, one that is spelled nearly alike."""
        itself = listed.tokens == text.ids[some, None]
        for row in np.flatnonzero(~itself.any(axis=1)):
            added = [number := int(text.ids[some[row]])]
            if is_keyword[number]:
                known = keywords(int(file_of(text, some[row])))
                near = process.extract(
                    words.tokens[number], known, scorer=OSA.distance, score_cutoff=1, limit=2
                )
                added += [
                    other for _, edits, other in near if edits and other not in listed.tokens[row]
                ][:1]
            listed.tokens[row, -len(added) :], listed.chance[row, -len(added) :] = added, 0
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
) -> Iterator[Slip]:
    names = [words.tokens[number] for number in asked.tokens[row].tolist()]
    facts, place, token = asked.holes.facts[row], int(asked.places[row]), names[slot]
    is_new = not (
        facts[slot, features.EARLIER] or facts[slot, features.LATER] or asked.counts[row, slot]
    )
    bound = facts[:, features.BOUND].tolist()
    family = set().union(*(x for x in _FAMILIES if token in x))
    best: dict[str, int] = {}
    for other in others:
        if bound[slot] and bound[other]:
            best.setdefault("local", other)
        elif names[other] in family:
            best.setdefault("operator", other)
        elif is_new and _is_typo(token, names[other]):
            best.setdefault("misspelt", other)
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
            "chance of a new name": math.log(mixed[0] + 1e-5),
            "rival left unused": in_form(other) == 8,  # once: where it is bound
            "used elsewhere": in_form(slot) > 8,
            "among bindings": int(text.binds[place]),
            "keyword": token[0] == ":",
            "plural": token == suggestion + "s" or suggestion == token + "s",
            "two edits": OSA.distance(token, suggestion, score_cutoff=1) > 1,
        }
        yield Slip(place, token, suggestion, kind, clues)


def _is_typo(token: str, meant: str) -> bool:
    edits = 1 + (len(meant) > 11)
    is_same_sort = (token[0] == ":") == (meant[0] == ":")
    if not is_same_sort or OSA.distance(token, meant, score_cutoff=edits) > edits:
        return False
    # Names that differ by a number or a mark, such as x2, nil? or parse*, differ on purpose.
    bare = [re.sub(r"[\d?!*'#+=<>.:/%&]", "", name) for name in (token, meant)]
    return bare[0] != bare[1] and len(bare[1]) > 2
