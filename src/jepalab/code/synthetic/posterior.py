"""The exact posterior of a hole. A measuring stick: training never sees it."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.code.synthetic.grammar import grammar
from jepalab.code.vocabulary import MASK, PAD, TOKENS, Ids, fit_width

_BITS = 64


@cache
def _admitting() -> NDArray[np.uint64]:
    """For a position and a token, the set of templates that allow it there: [width, 96, words]."""
    table = grammar()
    low, high = table.low.T[:, None], (table.low + table.size).T[:, None]
    token = np.arange(len(TOKENS))[:, None]
    allows = (low <= token) & (token < high)
    allows[:, MASK] = table.low.T != PAD
    allows = np.pad(allows, [(0, 0), (0, 0), (0, -allows.shape[-1] % _BITS)])
    return np.ascontiguousarray(np.packbits(allows, axis=-1)).view(np.uint64)


def _fitting(rows: Ids) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
    """Every (row, template that can produce it, chance of one such expression); MASK is any token.

    Templates that fit a row all have its length, so the chance of the hole's place cancels.
    """
    table, admitting = grammar(), _admitting()
    rows = fit_width(rows, len(admitting))
    fits = admitting[0, rows[:, 0]]
    for position in range(1, len(admitting)):
        fits &= admitting[position, rows[:, position]]
    row, word = np.nonzero(fits)
    hit, bit = np.nonzero(np.unpackbits(fits[row, word][:, None].view(np.uint8), axis=1))
    template = word[hit] * _BITS + bit
    return row[hit], template, (table.probability / table.size.prod(axis=1, dtype=float))[template]


def posterior(contexts: Ids) -> NDArray[np.float64]:
    """P(hidden token | context, the hole is one token): [n, width] -> [n, 96].

    A context that the grammar cannot produce gets a row of zeros.
    """
    row, template, chance = _fitting(contexts)
    hole = np.argmax(contexts == MASK, axis=1)[row]
    low, size = grammar().low[template, hole], grammar().size[template, hole]
    joint = np.zeros((len(contexts), len(TOKENS)))
    for offset in range(size.max(initial=0)):
        inside = offset < size
        np.add.at(joint, (row[inside], low[inside] + offset), chance[inside])
    joint /= np.maximum(joint.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return joint


def best_chance(contexts: Ids, span: int) -> NDArray[np.float64]:
    """The posterior of the likeliest span, given that the hole is `span` tokens long: [n]."""
    hole, column = np.argmax(contexts == MASK, axis=1)[:, None], np.arange(contexts.shape[1])
    widened = np.take_along_axis(contexts, column - np.clip(column - hole, 0, span - 1), axis=1)
    row, template, chance = _fitting(widened)
    slots = template[:, None], hole[row] + np.arange(span)
    low, size = grammar().low[slots], grammar().size[slots]
    best = np.zeros(len(contexts))
    for index in np.unique(row):
        ours = slice(*np.searchsorted(row, [index, index + 1]))
        # Each template is a box of spans; a sum of boxes peaks where every side meets a lower end.
        total = chance[ours] @ size[ours].prod(axis=1)
        operands: list[Any] = [chance[ours], [0]]
        for side, (start, extent) in enumerate(zip(low[ours].T, size[ours].T, strict=True)):
            ends = np.unique(start)[:, None]
            operands += [(start <= ends) & (ends < start + extent), [side + 1, 0]]
        best[index] = np.einsum(*operands, list(range(1, span + 1))).max() / total
    return best
