"""Batches of the mask task drawn on a JAX device. A GPU trains faster than a host can sample."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jepalab.code.batches import Batch, WindowBatches
from jepalab.code.synthetic.grammar import grammar
from jepalab.code.vocabulary import BOS, TOKENS
from jepalab.code.windows.masking import MAX_SPAN, SPAN_CHANCES, windows
from jepalab.code.windows.pairs import Stream
from jepalab.nn.backend import Array

_PRIME = np.uint32(0x9E3779B1)
_NONE = np.uint32(2**32 - 1)  # sorts last


class DeviceBatches(WindowBatches):
    """The same distribution and layout as the host's batches, from another random stream."""

    def __init__(
        self, stream: Stream, batch: int, shards: int | None, seed: int, pairs: int
    ) -> None:
        super().__init__(stream, batch, shards, seed, pairs)
        hashes = _hash(np, self.spans)
        order = np.argsort(hashes)
        census = hashes[order], np.append(self.log_chances[order], self.unseen_log_chance)
        self._draw = jax.jit(jax.vmap(partial(self._batch, *map(jnp.asarray, census))))

    def block(self, number: int) -> Batch:
        keys = np.random.default_rng([self.seed, 2, number]).integers(
            2**32, size=(np.prod(self.leading), 2), dtype=np.uint32
        )
        return Batch._make(x.reshape(*self.leading, *x.shape[1:]) for x in self._draw(keys))

    def _batch(self, known: Array, log_chances: Array, key: Array) -> Batch:
        context, span = _pairs(key, self.rows)
        is_long, fixed = span[:, 1] > 0, len(self.anchors)
        hashes = jnp.where(is_long, _hash(jnp, span), _NONE)
        distinct, first = jnp.unique(hashes, return_index=True, size=self.room, fill_value=_NONE)
        column = jnp.searchsorted(distinct, hashes, method="compare_all")
        # Every single token is an anchor, since there are only as many as anchors.
        anchor = jnp.asarray(np.argsort(self.anchors[:, 0]), jnp.int32)[span[:, 0]]
        fits = (column < self.room) & (distinct[jnp.minimum(column, self.room - 1)] == hashes)
        answer = jnp.where(is_long, jnp.where(fits, fixed + column, -1), anchor)

        is_used, at = distinct != _NONE, jnp.searchsorted(known, distinct, method="scan_unrolled")
        chance = log_chances[jnp.where(known[jnp.minimum(at, len(known) - 1)] == distinct, at, -1)]
        return Batch(
            context=_with_bos(context),
            span=_with_bos(span),
            candidates=_with_bos(jnp.concatenate([self.anchors, span[first] * is_used[:, None]])),
            answer=answer.astype(jnp.int32),
            log_chance=jnp.concatenate([jnp.zeros(fixed), jnp.where(is_used, chance, 1e4)]),
            key=jax.random.bits(jax.random.fold_in(key, 1), (2,)),
        )


def _pairs(key: Array, n: int) -> tuple[Array, Array]:
    table = grammar()
    width = table.low.shape[1]
    draws = jax.random.uniform(key, (n, width + 3))

    def choose(chances: Array, draw: Array) -> Array:
        edges = np.cumsum(chances)[:-1].astype(np.float32)
        return jnp.searchsorted(edges, draw, side="right", method="scan_unrolled")

    def below(limit: Array, draw: Array) -> Array:
        return jnp.minimum((draw * limit).astype(jnp.int32), limit - 1)

    template = choose(table.probability, draws[:, 0])
    rows = jnp.asarray(table.low)[template] + below(jnp.asarray(table.size)[template], draws[:, 3:])
    length, low = (rows > 0).sum(axis=1), jnp.arange(n) * width
    cut: Array = jnp.minimum(1 + choose(SPAN_CHANCES, draws[:, 1]), length - 1)
    start = low + below(length - cut + 1, draws[:, 2])
    return windows(rows.ravel(), start, cut, low, low + length, width, width, jnp)


def _hash(xp: Array, spans: Array) -> Array:
    """32 bits of [n, MAX_SPAN]; JAX has no wider integers by default."""
    hashed = xp.zeros(len(spans), xp.uint32)
    for column in range(MAX_SPAN):
        hashed = (hashed ^ hashed >> 15) * _PRIME + spans[:, column].astype(xp.uint32) * len(TOKENS)
    return hashed


def _with_bos(rows: Array) -> Array:
    return jnp.pad(rows, [(0, 0), (1, 0)], constant_values=BOS)
