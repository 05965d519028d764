"""The counting baseline, which also draws up each hole's shortlist.

It counts the tokens seen between the hole's 0 to 3 left and 0 to 3 right neighbours, in the corpus,
the file and the 120 nearest tokens, and adds up the 48 distributions with fitted weights.
"""

from typing import Any, NamedTuple

import numpy as np

from jepalab.arrays import Floats32
from jepalab.code.project.lexicon import FIRST_ATOM, HOLE
from jepalab.code.project.text import Text, atoms, file_of
from jepalab.code.vocabulary import Ids
from jepalab.cpu.compiling import inlined, inner, kernel
from jepalab.cpu.threads import share, threads_for

SIDE = 4  # lengths of context on each side
PATTERNS = SIDE * SIDE
FILE, NEAR = 1, 2  # scopes; 0 is the corpus
CELLS = 3 * PATTERNS
NEARBY = 60  # tokens on each side
REACH = 4096  # "the file" ends this far from the hole, so that time grows linearly
MAX_COUNTED = 2_000_000  # tokens of the corpus
_TOKEN_BITS, _FILE_BITS = 18, 12
_LOW_BITS, _FILES = _TOKEN_BITS + _FILE_BITS, 2**_FILE_BITS
_SAMPLE = 256  # of a context's occurrences in the corpus
NO_FILE = -1


class Shortlist(NamedTuple):
    tokens: Ids  # [holes, size]; 0 where there are too few
    chance: Floats32  # [holes, size], by the counts


class Counts:
    """`table[pattern]` has a sorted key for each token of the corpus: context, token and file."""

    def __init__(self, corpus: Text, weights: Any = None) -> None:
        places = atoms(corpus)
        places = places[(places < MAX_COUNTED) & (corpus.ids[places] < 2**_TOKEN_BITS)]
        self.table = np.empty((PATTERNS, len(places)), np.int64)
        same = np.arange(corpus.ids.max() + 1, dtype=np.int32)  # the corpus is in shared tokens
        _keys(corpus.ids, same, places, file_of(corpus, places) % _FILES, self.table)
        self.table.sort(axis=1)
        self.weights = self._fit(corpus, same) if weights is None else weights

    def shortlist(self, text: Text, holes: Ids, own: Ids, size: int, shared: Ids) -> Shortlist:
        """`own` names, for each file of the text, the corpus file that must not be counted.

        The first of the `size` places stays empty, to stand for "none of these". `shared` is the
        lexicon's: what each token of the text stands as in the corpus.
        """
        found = Shortlist(np.zeros((len(holes), size), np.int32), np.zeros((len(holes), size), "f"))
        files = file_of(text, holes)
        left_out = np.where(own < 0, NO_FILE, own % _FILES).astype(np.int32)[files]

        def work(_: int, part: slice) -> None:
            asked = holes[part], files[part], left_out[part]
            _shortlist(self.table, self.weights, text, *asked, shared, *(x[part] for x in found))

        share(work, len(holes), 16, threads_for(len(holes), 16, 100_000))
        return found

    def twins(self, text: Text, shared: Ids) -> Ids:
        """For each file, the corpus file that is an earlier or equal version of it, if any."""
        places = atoms(text._replace(ids=shared[text.ids]))
        keys = np.empty((1, len(places)), np.int64)
        _keys(text.ids, shared, places, np.zeros_like(places), keys)
        longest, found = self.table[-1], np.full(len(text.starts) - 1, NO_FILE, np.int32)
        for file, part in enumerate(np.split(keys[0], np.searchsorted(places, text.starts[1:-1]))):
            low, high = (np.searchsorted(longest, np.unique(part) + end) for end in (0, _FILES))
            seen = np.unique(np.minimum(low[:, None] + np.arange(8), high[:, None] - 1)[high > low])
            votes = np.bincount(np.unique(longest[seen]) % _FILES, minlength=1)
            if votes.max() > 0.2 * len(low):
                found[file] = votes.argmax()
        return found

    def _fit(self, corpus: Text, shared: Ids) -> Floats32:
        """The weights that make the training files likeliest, each left out in turn."""
        places = atoms(corpus)
        holes = places[:: 1 + len(places) // 20_000]
        files = file_of(corpus, holes)
        hits, totals = np.zeros((2, len(holes), CELLS), np.float32)
        asked = np.ascontiguousarray(holes), files, files % _FILES
        _tally(self.table, corpus, *asked, shared, hits, totals)
        seen = hits.any(axis=1)
        right, anything = hits[seen] / (totals[seen] + 1), totals[seen] / (totals[seen] + 1)
        weights = np.ones(CELLS, np.float32)
        for _ in range(200):  # each round raises the likelihood; the ones are a weak prior
            gain, cost = (1 / (x @ weights) @ x for x in (right, anything))
            weights = (weights * gain + 0.1) / (cost + 0.1)
        return np.asarray(weights, np.float32)


@inlined
def token_at(ids: Any, place: int, hole: int) -> Any:
    """Every look at the text goes through this, so that nothing sees what the hole hides."""
    return HOLE if place == hole else ids[place]


@inlined
def _context(ids: Any, shared: Any, place: int, pattern: int) -> int:
    """A hash in the bits above token and file."""
    hashed = 1
    for at in range(place - pattern // SIDE, place + pattern % SIDE + 1):
        if at != place:
            hashed = (hashed ^ hashed >> 29 ^ shared[ids[at]]) * 0x5851F42D4C957F2D
    return (hashed >> _LOW_BITS + 2) << _LOW_BITS


@kernel
def _keys(ids: Any, shared: Any, places: Any, files: Any, keys: Any) -> None:
    """The last row of `keys` is for the longest pattern."""
    for row, pattern in enumerate(range(PATTERNS - len(keys), PATTERNS)):
        for i, place in enumerate(places):
            context = _context(ids, shared, place, pattern)
            keys[row, i] = context | ids[place] << _FILE_BITS | files[i]


@inner
def _scratch() -> tuple[Any, Any, Any, Any]:
    room = 2 * REACH + 2 * NEARBY + PATTERNS * _SAMPLE + 2
    tokens, cells = np.empty(room, np.int32), np.empty(room, np.int32)
    return tokens, cells, np.empty(CELLS, np.float32), np.empty(CELLS, np.float32)


@inner
def _sightings(
    table: Any, text: Any, hole: int, file: int, own: int, shared: Any, scratch: Any
) -> int:
    """List tokens seen in contexts like the hole's, each with its scope and longest pattern.

    A sighting in the corpus counts `stride` times, for its pattern alone. One in the file counts
    for all shorter patterns too.
    """
    tokens, cells, strides, totals = scratch
    ids, n = text.ids, 0
    totals[:], strides[:] = 0, 1
    for pattern in range(PATTERNS):
        keys, context = table[pattern], _context(ids, shared, hole, pattern)
        low = np.searchsorted(keys, context)
        size = int(np.searchsorted(keys[low:], context + (1 << _LOW_BITS)))
        taken = min(size, _SAMPLE)
        strides[pattern] = size / max(taken, 1)
        for i in range(taken):
            key = keys[low + (i if size == taken else (2 * i + 1) * size // (2 * _SAMPLE))]
            if key & _FILES - 1 != own:
                tokens[n], cells[n] = key >> _FILE_BITS & 2**_TOKEN_BITS - 1, pattern
                totals[pattern] += strides[pattern]
                n += 1
    for at in range(max(text.starts[file], hole - REACH), min(text.starts[file + 1], hole + REACH)):
        if ids[at] < FIRST_ATOM or at == hole:
            continue
        left = right = 0
        while left < SIDE - 1 and token_at(ids, at - left - 1, hole) == ids[hole - left - 1]:
            left += 1
        while right < SIDE - 1 and token_at(ids, at + right + 1, hole) == ids[hole + right + 1]:
            right += 1
        for scope in range(FILE, NEAR + (abs(at - hole) <= NEARBY)):
            tokens[n], cells[n] = ids[at], scope * PATTERNS + left * SIDE + right
            totals[cells[n]] += 1
            n += 1
    _accumulate(totals, -1)
    return n


@inner
def _accumulate(cells: Any, towards: int) -> None:
    """Running sums over both lengths, in the file's two scopes: up to longer patterns, or down."""
    for scope in (FILE, NEAR):
        grid = cells[scope * PATTERNS : (scope + 1) * PATTERNS][::towards]
        for at in range(SIDE, PATTERNS):
            grid[at] += grid[at - SIDE]
        for at in range(PATTERNS):
            if at % SIDE:
                grid[at] += grid[at - 1]


@kernel
def _tally(
    table: Any, text: Any, holes: Any, files: Any, own: Any, shared: Any, hits: Any, totals: Any
) -> None:
    scratch = _scratch()
    tokens, cells, strides, total = scratch
    for row, hole in enumerate(holes):
        for i in range(_sightings(table, text, hole, files[row], own[row], shared, scratch)):
            if tokens[i] == text.ids[hole]:
                hits[row, cells[i]] += strides[cells[i]]
        _accumulate(hits[row], -1)
        for cell in range(CELLS):
            totals[row, cell] = total[cell]


@kernel
def _shortlist(
    table: Any,
    weights: Any,
    text: Any,
    holes: Any,
    files: Any,
    own: Any,
    shared: Any,
    best: Any,
    chance: Any,
) -> None:
    scratch = _scratch()
    tokens, cells, strides, totals = scratch
    mass, claim = np.zeros(len(shared), np.float32), np.zeros(len(shared), np.float32)
    size = best.shape[1]
    ranks, worth = np.empty(size, np.float32), np.empty(CELLS, np.float32)
    for row, hole in enumerate(holes):
        n = _sightings(table, text, hole, files[row], own[row], shared, scratch)
        for cell in range(CELLS):
            worth[cell] = weights[cell] * strides[cell] / (totals[cell] + np.float32(1))
        _accumulate(worth, 1)
        total = 1e-30
        for i in range(n):
            mass[tokens[i]] += worth[cells[i]]
            total += worth[cells[i]]
        # Names close by deserve a place whatever the counts say, the more so if seldom used.
        first, last = text.starts[files[row]], text.starts[files[row] + 1]
        for at in range(max(first, hole - 200), min(last, hole + 200)):
            if at != hole and text.ids[at] >= FIRST_ATOM:
                pull = (0.2 if text.form[at] == text.form[hole] else 0.02) / (10 + abs(at - hole))
                claim[text.ids[at]] = max(claim[text.ids[at]], pull)
        ranks[:] = 0
        for i in range(n):
            token = tokens[i]
            rank, slot = mass[token] / total + claim[token], size - 1
            if rank > ranks[slot]:
                while slot > 1 and rank > ranks[slot - 1]:
                    ranks[slot], best[row, slot] = ranks[slot - 1], best[row, slot - 1]
                    chance[row, slot] = chance[row, slot - 1]
                    slot -= 1
                ranks[slot], best[row, slot], chance[row, slot] = rank, token, mass[token] / total
            mass[token] = claim[token] = 0
