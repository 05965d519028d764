"""Files laid end to end, with the tree that their brackets make.

The tree depends on brackets alone, so it tells nothing about which other token a hole hides.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jepalab.code.project.lexicon import EDGE, FIRST_ATOM, FIRST_CLOSER, LAMBDA, LIST, VECTOR
from jepalab.code.vocabulary import Ids
from jepalab.cpu.compiling import kernel

MARGIN = 16  # EDGE tokens around each file, so that neighbours can be read without a check


class Text(NamedTuple):
    """By place. Place 0, an EDGE, stands for "none"."""

    ids: Ids
    parent: Ids  # the bracket it stands in
    seat: Ids  # its number among that bracket's items
    depth: Ids
    end: Ids  # the last place of the item that starts here
    before: Ids  # the item before it
    call: Ids  # the nearest list around it
    binds: Ids  # 1 if it is within a vector that is an item of that list, as locals are
    form: Ids  # where its top-level form starts
    starts: Ids  # of each file, and where another would start


def lay_out(files: Sequence[Ids]) -> Text:
    margin = np.full(MARGIN, EDGE, np.int32)
    ids = np.concatenate([margin, *(part for file in files for part in (file, margin))])
    starts = MARGIN + np.cumsum([0, *(len(file) + MARGIN for file in files)], dtype=np.int32)
    text = Text._make([ids, *np.zeros((8, len(ids)), np.int32), starts.astype(np.int32)])
    _parse(text)
    return text


def atoms(text: Text) -> Ids:
    """The places of the tokens that are not brackets."""
    return np.flatnonzero(text.ids >= FIRST_ATOM).astype(np.int32)


def file_of(text: Text, places: Ids) -> Ids:
    return np.asarray(np.searchsorted(text.starts, places, "right") - 1, np.int32)


@kernel
def _parse(text: Any) -> None:
    inside = last = 0  # the open bracket, and the latest item in it
    for at, token in enumerate(text.ids):
        if token == EDGE:
            while inside:
                text.end[inside], inside = at, text.parent[inside]
            last = 0
        elif FIRST_CLOSER <= token < FIRST_ATOM:
            text.form[at] = text.form[inside] if inside else at
            if inside:
                text.end[inside], last, inside = at, inside, text.parent[inside]
        else:
            text.parent[at], text.before[at], text.end[at] = inside, last, at
            text.form[at] = text.form[inside] if inside else at
            if inside:
                text.seat[at] = text.seat[last] + 1 if last else 0
                text.depth[at] = text.depth[inside] + 1
                if text.ids[inside] <= LAMBDA:
                    text.call[at] = inside
                else:
                    text.call[at] = text.call[inside]
                    is_item = text.call[inside] and text.parent[inside] == text.call[inside]
                    text.binds[at] = text.ids[inside] == VECTOR if is_item else text.binds[inside]
            last = at
            if LIST <= token < FIRST_CLOSER:
                inside, last = at, 0
