"""The synthetic distribution: `grammar.txt` expanded into a table of templates, and its sampler."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from jepalab.code.vocabulary import ID, PAD, Ids

Slot = tuple[int, int]  # lowest and highest id, both included
# A template in the making: probability, slots so far, remembered names.
Draft = tuple[float, tuple[Slot, ...], dict[str, Slot]]
Pattern = Callable[[Draft], Iterator[Draft]]

_PIECE = re.compile(r"<-?\d+\.\.-?\d+>|\^\d+\.\.\d+|\w=\{|[{|}]|[^\s{|}^]+")


@dataclass(frozen=True)
class Grammar:
    """Templates whose slots are uniform ranges of ids; slots past the end hold only PAD."""

    families: dict[str, str]  # letter -> name
    family: Ids  # [templates], an index into `families`
    probability: NDArray[np.float64]  # [templates]
    low: Ids  # [templates, width]
    size: Ids  # [templates, width], ids in each slot's range

    def sample(self, rng: np.random.Generator, n: int, letter: str = "") -> tuple[Ids, Ids]:
        """Draw expressions [n, width] and their families [n], all from one if `letter` is given."""
        weight = self.probability
        if letter:
            weight = weight * (self.family == list(self.families).index(letter))
        chosen = rng.choice(len(weight), n, p=weight / weight.sum())
        rows, size = self.low.take(chosen, axis=0), self.size.take(chosen, axis=0).ravel()
        ranges = np.flatnonzero(size > 1)
        rows.ravel()[ranges] += (rng.random(len(ranges)) * size[ranges]).astype(np.int32)
        return rows, self.family[chosen]


@cache
def grammar() -> Grammar:
    families: dict[str, str] = {}
    templates: list[tuple[int, float, tuple[Slot, ...]]] = []
    for line in files(__package__).joinpath("grammar.txt").read_text("utf-8").splitlines():
        if line[:1].isalpha():
            letter, families[letter], percent = line.split()
        elif line.startswith(" "):
            share, text = line.split(maxsplit=1)
            start: Draft = (float(Fraction(share) * int(percent) / 100), (), {})
            drafts = _sequence(deque(_PIECE.findall(text)))(start)
            templates += [(len(families) - 1, chance, slots) for chance, slots, _ in drafts]
    family, probability, rows = zip(*templates, strict=True)
    width = max(map(len, rows))
    bounds = np.array([row + ((PAD, PAD),) * (width - len(row)) for row in rows], np.int32)
    low, high = bounds[..., 0].copy(), bounds[..., 1]
    return Grammar(families, np.array(family, np.int32), np.array(probability), low, high - low + 1)


def _sequence(pieces: deque[str]) -> Pattern:
    """Parse up to the end of the line or of the enclosing option."""
    parts: list[Pattern] = []
    while pieces and pieces[0] not in ("|", "}"):
        piece = pieces.popleft()
        if piece.endswith("{"):
            options = [_sequence(pieces)]
            while pieces.popleft() == "|":
                options.append(_sequence(pieces))
            parts.append(_choice(options, name=piece[:-2]))
        elif piece.startswith("^"):
            fewest, most = map(int, piece[1:].split(".."))
            part = parts.pop()
            parts.append(_choice([_chain([part] * n) for n in range(fewest, most + 1)]))
        else:
            parts.append(_slot(piece))
    return _chain(parts)


def _slot(piece: str) -> Pattern:
    ends = piece[1:-1].split("..") if piece.startswith("<") else [piece]

    def expand(draft: Draft) -> Iterator[Draft]:
        chance, slots, names = draft
        slot = names[piece[1:]] if piece.startswith("$") else (ID[ends[0]], ID[ends[-1]])
        yield chance, (*slots, slot), names

    return expand


def _chain(parts: list[Pattern]) -> Pattern:
    def expand(draft: Draft) -> Iterator[Draft]:
        drafts = [draft]
        for part in parts:
            drafts = [longer for shorter in drafts for longer in part(shorter)]
        return iter(drafts)

    return expand


def _choice(options: list[Pattern], name: str = "") -> Pattern:
    def expand(draft: Draft) -> Iterator[Draft]:
        outcomes = [list(option(draft)) for option in options]
        if name:
            outcomes = [drafts for drafts in outcomes if drafts[0][1][-1] not in draft[2].values()]
        for drafts in outcomes:
            for chance, slots, names in drafts:
                yield chance / len(outcomes), slots, {**names, name: slots[-1]} if name else names

    return expand
