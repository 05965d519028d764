"""Hide a span behind one MASK."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.code.vocabulary import MASK, Ids, lengths

Places = NDArray[np.integer[Any]]

SPAN_CHANCES = (0.40, 0.25, 0.20, 0.10, 0.05)
MAX_SPAN = len(SPAN_CHANCES)


def span_lengths(rng: np.random.Generator, n: int) -> Ids:
    return (1 + rng.choice(MAX_SPAN, n, p=SPAN_CHANCES)).astype(np.int32)


def mask(rng: np.random.Generator, rows: Ids, span: Ids) -> tuple[Ids, Ids]:
    """Hide `span` [n] tokens of each row, at a uniform place; at least one token stays."""
    n, width = rows.shape
    length, low = lengths(rows), np.arange(n) * width
    cut = np.minimum(span, length - 1)
    start = low + rng.integers(length - cut + 1)
    return windows(rows.ravel(), start, cut, low, low + length, width, width)


def windows(
    ids: Ids,
    start: Places,
    span: Places,
    low: Places,
    high: Places,
    width: int,
    reach: Places | int,
    xp: Any = np,
) -> tuple[Ids, Ids]:
    """Contexts [n, width] and spans [n, MAX_SPAN] for holes `start:start + span` in a long text.

    A context stays inside `low:high`, and within `reach` tokens of its hole. `xp` is NumPy or
    `jax.numpy`.
    """
    first, stop = xp.maximum(low, start - reach), xp.minimum(high, start + span + reach)
    start, span, first, stop = (x.astype(np.int32)[:, None] for x in (start, span, first, stop))
    at: Any = first + np.arange(width, dtype=np.int32)
    at += (at > start) * (span - 1)
    context = xp.where(at == start, np.int32(MASK), ids.take(at, mode="clip") * (at < stop))
    offset = np.arange(MAX_SPAN)
    return context, ids.take(start + offset, mode="clip") * (offset < span)
