"""What the model is shown: the hole's surroundings, and how each candidate is used elsewhere."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jepalab.code.project.counts import REACH, token_at
from jepalab.code.project.lexicon import FIRST_ATOM, LAMBDA, Traits
from jepalab.code.project.text import Text, file_of
from jepalab.code.vocabulary import Ids
from jepalab.cpu.compiling import inlined, inner, kernel
from jepalab.cpu.threads import share, threads_for

SIDE, LEVELS = 8, 4  # tokens on each side of the hole, and brackets around it
CONTEXT_WORDS = 2 * SIDE + 2 * LEVELS + 6
CONTEXT_FACTS = 2 * SIDE + 4 * LEVELS + 1
USES = 4  # the one before, the one after, the most like the hole, and the first in this form
PREVIOUS, NEXT, CLOSEST, FIRST = range(USES)
USE_WORDS, COMMON_WORDS = 3 * USES, 256  # around a use, only the commonest words are told apart

# Tallies over a candidate's uses.
(
    EARLIER, LATER, FORM_EARLIER, FORM_LATER, IN_PARENT, IN_GRANDPARENT, IN_THIRD, BOUND,
    SINCE_BOUND, IN_SCOPE, BEFORE_SCOPE, BOUND_AGAIN, AS_HEAD, AS_LOCAL, AS_NAME, SAME_HEAD,
    SAME_SEAT, SAME_OUTER_SEAT, SAME_BEFORE, SAME_AFTER, SAME_SHAPE, SAME_FORM_NAME, SAME_COMPANY,
) = range(TALLIES := 23)  # fmt: skip
FACTS = TALLIES + 5 + 6 * 3 + 1 + 9


class Features(NamedTuple):
    """Facts are small numbers: a flag is 16, and a count n is 8 log2(1 + n)."""

    context: NDArray[np.int16]  # [holes, CONTEXT_WORDS]
    context_facts: NDArray[np.uint8]  # [holes, CONTEXT_FACTS]
    words: NDArray[np.int16]  # [holes, candidates]
    uses: NDArray[np.uint8]  # [holes, candidates, USE_WORDS]
    facts: NDArray[np.uint8]  # [holes, candidates, FACTS]


def empty(holes: int, size: int) -> Features:
    return Features(
        np.zeros((holes, CONTEXT_WORDS), np.int16),
        np.zeros((holes, CONTEXT_FACTS), np.uint8),
        np.zeros((holes, size), np.int16),
        np.zeros((holes, size, USE_WORDS), np.uint8),
        np.zeros((holes, size, FACTS), np.uint8),
    )


def describe(text: Text, traits: Traits, holes: Ids, candidates: Ids) -> Features:
    features, files = empty(*candidates.shape), file_of(text, holes)

    def work(_: int, part: slice) -> None:
        own = Features._make(x[part] for x in features)
        _describe(text, traits, holes[part], files[part], candidates[part], own)

    share(work, len(holes), 16, threads_for(len(holes), 16, 100_000))
    return features


_LOGS = np.round(8 * np.log2(1 + np.arange(2 * REACH + 1))).astype(np.uint8)


@inlined
def _log(count: int) -> Any:
    return _LOGS[min(count, 2 * REACH)]


@inlined
def _head(ids: Any, place: Any, hole: int) -> Any:
    """What names an item: the first token in it if it is a list, and else the item itself."""
    token = token_at(ids, place, hole)
    return token_at(ids, place + 1, hole) if place and token <= LAMBDA and place != hole else token


@kernel
def _describe(
    text: Any, traits: Any, holes: Any, files: Any, candidates: Any, features: Any
) -> None:
    size = candidates.shape[1]
    slots = np.full(len(traits.word), -1, np.int32)
    tallies, uses = np.empty((size, TALLIES), np.int32), np.empty((size, USES), np.int32)
    likeness = np.empty((size, 5), np.int32)
    for row, hole in enumerate(holes):
        _surroundings(text, traits, hole, features.context[row], features.context_facts[row])
        if not size:
            continue
        for slot in range(size):
            slots[candidates[row, slot]] = slot
        slots[:FIRST_ATOM] = -1
        low = max(text.starts[files[row]], hole - REACH)
        high = min(text.starts[files[row] + 1], hole + REACH)
        _survey(text, hole, low, high, slots, tallies, uses, likeness)
        for slot, token in enumerate(candidates[row]):
            if token < FIRST_ATOM:
                continue
            slots[token], facts = -1, features.facts[row, slot]
            features.words[row, slot] = traits.word[token]
            for i in range(TALLIES):
                facts[i] = _log(tallies[slot, i])
            for i in range(5):
                facts[TALLIES + i] = likeness[slot, i]
            _uses(text, traits, hole, uses[slot], features.uses[row, slot], facts[TALLIES + 5 :])
            _spelling(text, traits, hole, token, facts[FACTS - 9 :])


@inner
def _surroundings(text: Any, traits: Any, hole: int, words: Any, facts: Any) -> None:
    ids, word = text.ids, traits.word
    start = max(text.form[hole], hole - 200)
    stop = min(text.end[text.form[hole]], hole + 200)
    for i in range(2 * SIDE):
        at = hole - SIDE + i + (i >= SIDE)
        words[i] = word[ids[at]]
        if ids[at] >= FIRST_ATOM:  # a local has company in its form, and other names seldom do
            count = 0
            for other in range(start, stop):
                count += (ids[other] == ids[at]) & (other != hole)
            facts[i] = _log(count)
    item = hole
    for level in range(LEVELS):
        bracket, index = text.parent[item], text.seat[item]
        if not bracket:
            break
        words[2 * SIDE + 2 * level] = ids[bracket]
        words[2 * SIDE + 2 * level + 1] = word[token_at(ids, bracket + 1, hole)]
        after, at = 0, text.end[item] + 1
        while at < text.end[bracket] and after < 8:
            after, at = after + 1, text.end[at] + 1
        part = facts[2 * SIDE + 4 * level :]
        part[0], part[1] = _log(index), 16 * (index % 2)
        part[2], part[3] = _log(after), 16 * (after % 2)
        item = bracket
    facts[-1] = 16 * text.binds[hole]
    outer, following = text.parent[hole], hole + 1
    second = np.int32(text.end[following] + 1 if text.end[following] else 0)
    others = text.before[hole], text.before[text.before[hole]], second, text.before[outer]
    for i, place in enumerate(others):
        words[CONTEXT_WORDS - 6 + i] = word[_head(ids, place, hole)]
    words[-2] = word[_head(ids, text.form[hole], hole)]
    words[-1] = word[_head(ids, text.end[outer] + 1, hole)] if outer else 0


@inner
def _survey(
    text: Any, hole: int, low: int, high: int, slots: Any, tallies: Any, uses: Any, likeness: Any
) -> None:
    """One pass over the file: relate each use of a candidate to the hole."""
    ids, parent, index, end = text.ids, text.parent, text.seat, text.end
    tallies[:], uses[:], likeness[:] = 0, 0, 0
    one = parent[hole]
    two, three = parent[one], parent[parent[one]]
    head, outer_head = token_at(ids, one + 1, hole), token_at(ids, two + 1, hole)
    before, after = _head(ids, text.before[hole], hole), _head(ids, hole + 1, hole)
    scope = text.call[hole] if text.binds[hole] else 0
    name = token_at(ids, text.form[hole] + 2, hole)
    company = ids[hole + 1] if index[hole] < 2 else token_at(ids, one + 2, hole)
    for at in range(low, high):
        slot = slots[ids[at]]
        if slot < 0 or at == hole:
            continue
        tally, use, like, bracket = tallies[slot], uses[slot], likeness[slot], parent[at]
        later = np.int32(at > hole)
        tally[EARLIER + later] += 1
        if not later:
            use[PREVIOUS] = at
        elif not use[NEXT]:
            use[NEXT] = at
        if text.form[at] == text.form[hole]:
            use[FIRST] = use[FIRST] or at
            tally[FORM_EARLIER + later] += 1
            tally[IN_PARENT] += one < at < end[one]
            tally[IN_GRANDPARENT] += two < at < end[two]
            tally[IN_THIRD] += three < at < end[three]
            if (
                text.binds[at]
                and at < hole < end[text.call[at]]
                and not (index[at] % 2 and tally[BOUND])
            ):
                tally[BOUND], tally[SINCE_BOUND] = tally[BOUND] + 1, 0
            elif tally[BOUND]:
                tally[SINCE_BOUND] += 1
            if scope < at < end[scope]:
                tally[IN_SCOPE if later else BEFORE_SCOPE] += 1
                tally[BOUND_AGAIN] += later and text.binds[at]
        else:
            tally[SAME_FORM_NAME] += token_at(ids, text.form[at] + 2, hole) == name
        tally[AS_HEAD] += index[at] == 0 and ids[bracket] <= LAMBDA
        tally[AS_LOCAL] += text.binds[at]
        tally[AS_NAME] += text.depth[at] == 1 and index[at] == 1
        same_seat = index[at] == index[hole] and ids[bracket] == ids[one]
        if token_at(ids, bracket + 1, hole) == head:
            tally[SAME_HEAD] += 1
            tally[SAME_SEAT] += same_seat
        if same_seat and token_at(ids, parent[bracket] + 1, hole) == outer_head:
            tally[SAME_OUTER_SEAT] += 1
            tally[SAME_SHAPE] += index[bracket] == index[one]
        tally[SAME_BEFORE] += before and _head(ids, text.before[at], hole) == before
        tally[SAME_AFTER] += _head(ids, at + 1, hole) == after
        tally[SAME_COMPANY] += (
            token_at(ids, at + 1 if index[hole] < 2 else bracket + 2, hole) == company
            and company >= FIRST_ATOM
        )
        if (
            token_at(ids, at - 1, hole) != ids[hole - 1]
            and token_at(ids, at + 1, hole) != ids[hole + 1]
            and not same_seat
        ):
            continue
        # How well the stretches around the use and the hole line up, word for word and in shape.
        left = right = shape = np.int64(0)
        for step in range(1, 13):
            a, b = token_at(ids, at - step, hole), token_at(ids, at + step, hole)
            x, y = ids[hole - step], ids[hole + step]
            weight = 2 if step <= 4 else 1
            left += weight * (a == x) * (1 + (x >= FIRST_ATOM))
            right += weight * (b == y) * (1 + (y >= FIRST_ATOM))
            shape += weight * (
                np.int32(min(a, FIRST_ATOM) == min(x, FIRST_ATOM))
                + (min(b, FIRST_ATOM) == min(y, FIRST_ATOM))
            )
        like[0], like[1], like[2] = max(like[0], left), max(like[1], right), max(like[2], shape)
        if left + right > like[3] or (
            left + right == like[3] and abs(at - hole) < abs(use[CLOSEST] - hole)
        ):
            like[3], like[4], use[CLOSEST] = left + right, shape, at


@inner
def _uses(text: Any, traits: Any, hole: int, places: Any, words: Any, facts: Any) -> None:
    ids = text.ids
    for i, at in enumerate(places):
        if not at:
            continue
        for j, place in enumerate((at - 1, at + 1, text.call[at] + 1)):
            token = token_at(ids, place, hole)
            common = traits.word[token] < COMMON_WORDS
            words[3 * i + j] = traits.word[token] if common else traits.kind[token]
        if i == CLOSEST:
            facts[18] = _log(REACH) - _log(abs(at - hole))
            continue
        shared, steps = text.parent[at], 0  # up to the bracket that holds both
        while shared and not shared < hole < text.end[shared] and steps < 8:
            shared, steps = text.parent[shared], steps + 1
        part = facts[6 * min(i, 2) :]
        part[0] = (_log(REACH) - _log(abs(at - hole))) // 2
        part[1], part[2] = 16 * text.binds[at], 16 * (text.seat[at] % 2)
        part[3] = 32 // (1 + min(text.seat[at], 31))
        if shared and steps < 8:
            part[4] = 32 // (1 + steps)
            part[5] = 32 // max(text.depth[hole] - text.depth[shared], 1)


@inlined
def _bits(x: int) -> int:
    count = 0
    while x:
        x, count = x & x - 1, count + 1
    return count


@inner
def _spelling(text: Any, traits: Any, hole: int, token: int, facts: Any) -> None:
    """Whether other tokens close by are spelled like this one, as :port is like port."""
    ids, mine = text.ids, traits.trigrams[token]
    named = hole - 1, hole + 1, hole - 2, hole + 2, text.form[hole] + 2, text.parent[hole] + 1
    for i, place in enumerate(named):
        other = token_at(ids, place, hole)
        if other >= FIRST_ATOM and other != token and traits.stem[token]:
            theirs = traits.trigrams[other]
            overlap = 16 * _bits(mine & theirs) // (min(_bits(mine), _bits(theirs)) + 1)
            facts[i] = 32 if traits.stem[other] == traits.stem[token] else overlap
    twins = 0
    for at in range(max(text.form[hole], hole - 40), min(text.end[text.form[hole]], hole + 40)):
        other = ids[at]
        twins += (traits.stem[other] == traits.stem[token]) & (other != token) & (at != hole)
    facts[6] = _log(twins) if traits.stem[token] else 0
    facts[7] = 2 * min(_bits(mine), 16)
    facts[8] = 16 * (traits.kind[token] == traits.kind[_head(ids, text.before[hole], hole)])
