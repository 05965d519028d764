"""Sequences of unequal length, several to a row, so that little work is spent on padding."""

from typing import NamedTuple

import numpy as np

from jepalab.nn.backend import Array, Backend


class Rows(NamedTuple):
    """n sequences of ids, where 0 is padding, as a transformer reads them."""

    tokens: Array  # [rows, time]
    visible: Array  # for `Backend.attention`
    weights: Array  # of each place in a sequence's mean: [n, time] or, if packed, [n, rows, time]
    fits: Array  # whether every sequence is whole

    def mean(self, be: Backend, x: Array) -> Array:
        """[rows, time, size] to each sequence's mean [n, size]."""
        if self.weights.ndim == 2:
            return (x * self.weights[..., None]).sum(axis=1)
        weights = self.weights.reshape(len(self.weights), -1)
        return be.exact_matmul(weights, x.reshape(-1, x.shape[-1]))


def padded(tokens: Array) -> Rows:
    """One sequence of [n, time] to a row."""
    visible = tokens != 0
    return Rows(tokens, visible, visible / visible.sum(axis=1, keepdims=True), True)


def packed(be: Backend, tokens: Array, together: int, share: float) -> Rows:
    """`together` sequences to a row, in this share of their padded room. Equal ones go in once.

    `together` must divide n. A sequence may start anywhere in its row, which RoPE does not notice.
    """
    xp, (n, time) = be.xp, tokens.shape
    twin = (tokens[:, None] == tokens).all(axis=-1).argmax(axis=1)
    sizes = (tokens != 0).sum(axis=1) * (twin == xp.arange(n))
    # Dealt by size, forth and back, so that the rows come out about equally long.
    deal = np.arange(n).reshape(together, -1)
    deal[1::2] = deal[1::2, ::-1]
    members = xp.argsort(-sizes).astype(xp.int32)[xp.array(deal.T)]
    ends, places = xp.cumsum(sizes[members], axis=1), xp.arange(round(share * together * time))
    seat = (places[:, None] >= ends[:, None, :-1]).sum(axis=-1)
    owner, start = (xp.take_along_axis(x, seat, axis=1) for x in (members, ends - sizes[members]))
    is_used = places < ends[:, -1:]
    ids = tokens[owner, xp.minimum(places - start, time - 1)] * is_used
    owner = xp.where(is_used, owner, -1)
    weights = (owner == twin[:, None, None]) / sizes[twin][:, None, None]
    return Rows(ids, owner[:, :, None] == owner[:, None], weights, ends.max() <= len(places))
