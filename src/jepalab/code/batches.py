"""What a recipe is given: the problem's sizes once, then batches."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jepalab.code.vocabulary import BOS, TOKENS, Ids, digest, fit_width, lengths
from jepalab.code.windows.pairs import CENSUS, Stream
from jepalab.nn.backend import Array

_BLOCK_PAIRS = 2**14  # drawn and handed to the device at once


@dataclass(frozen=True)
class Problem:
    task: str  # "mask" or "value"
    vocabulary: int  # number of ids
    width: int  # the longest context, BOS included


class Batch(NamedTuple):
    """Rows of ids start with BOS and are padded with PAD on the right.

    If the recipe has a setting `shards`, every field has a first axis of that length.
    """

    context: Array  # [batch, width]
    span: Array  # [batch, at most 6], what each context hides
    # For contrastive losses: the 96 commonest tokens, then this batch's other spans, each once.
    candidates: Array  # [candidates, at most 6]
    answer: Array  # [batch], each span's place among the candidates; rarely -1, if they are full
    log_chance: Array  # [candidates], log P(it is among a batch's candidates); huge in unused rows
    key: Array  # [2], fresh random bits for `Backend.uniform`


def with_bos(rows: Ids) -> Ids:
    return np.concatenate([np.full((len(rows), 1), BOS, np.int32), rows], axis=1)


class WindowBatches:
    """Turns a stream into blocks of batches. A block depends only on the seed and its number."""

    def __init__(
        self, stream: Stream, batch: int, shards: int | None, seed: int, pairs: int = _BLOCK_PAIRS
    ) -> None:
        self.steps = max(1, pairs // batch)
        self.leading = (self.steps, shards) if shards else (self.steps,)
        batch //= shards or 1
        self._stream, self.rows, self.seed = stream, batch, seed

        spans = stream.spans
        hashes = digest(spans)
        self._hashes, first, count = np.unique(hashes, return_index=True, return_counts=True)
        self.spans = spans[first]
        shares = np.append(count / len(spans), 0.5 / CENSUS)
        logs = np.log1p(-((1 - shares) ** batch))  # of turning up in a batch
        self.log_chances, self.unseen_log_chance = logs[:-1], logs[-1]

        singles = np.bincount(spans[lengths(spans) == 1, 0], minlength=len(stream.vocabulary))
        anchors = np.argsort(-singles, kind="stable")[: len(TOKENS)].astype(np.int32)
        self.anchors = fit_width(anchors[:, None], spans.shape[1])
        self._place = np.full(len(stream.vocabulary), -1, np.int32)
        self._place[anchors] = np.arange(len(anchors))
        # Room for the other spans of all but about one batch in twenty.
        others = np.where(self._anchor_of(spans) < 0, hashes, 0)[: len(spans) // batch * batch]
        needed = [np.count_nonzero(np.unique(row)) for row in others.reshape(-1, batch)[:200]]
        self.room = -(-int(np.quantile(needed, 0.95)) // 8) * 8

    def block(self, number: int) -> Batch:
        """`steps` batches: every field has a leading axis, one row a step, then any shards."""
        rng = np.random.default_rng([self.seed, 2, number])
        steps, batch, fixed = math.prod(self.leading), self.rows, len(self.anchors)
        pairs = self._stream.draw(rng, steps * batch)

        answer = self._anchor_of(pairs.span)
        other = np.flatnonzero(answer < 0)
        hashes = digest(pairs.span[other])
        # With the step in the top bits, one sort finds the distinct spans of every batch.
        keyed = (other // batch).astype(np.uint64) << np.uint64(48) | hashes >> np.uint64(16)
        _, first, twin = np.unique(keyed, return_index=True, return_inverse=True)
        step = other[first] // batch
        column = fixed + np.arange(len(first)) - np.searchsorted(step, step)
        fits = column < fixed + self.room
        answer[other] = np.where(fits, column, -1)[twin]

        shape = (steps, fixed + self.room)
        candidates = np.zeros((*shape, 1 + pairs.span.shape[1]), np.int32)
        candidates[..., 0], candidates[:, :fixed, 1:] = BOS, self.anchors
        candidates[step[fits], column[fits], 1:] = pairs.span[other[first[fits]]]
        log_chance = np.full(shape, 1e4, np.float32)
        log_chance[:, :fixed] = 0
        log_chance[step[fits], column[fits]] = self._log_chance(hashes[first[fits]])
        flat = Batch(
            context=with_bos(pairs.context).reshape(steps, batch, -1),
            span=with_bos(pairs.span).reshape(steps, batch, -1),
            candidates=candidates,
            answer=answer.reshape(steps, batch),
            log_chance=log_chance,
            key=rng.integers(2**32, size=(steps, 2), dtype=np.uint32),
        )
        return Batch(*(field.reshape(*self.leading, *field.shape[1:]) for field in flat))

    def _anchor_of(self, spans: Ids) -> Ids:
        return np.where(spans[:, 1:2].any(axis=1), -1, self._place[spans[:, 0]]).astype(np.int32)

    def _log_chance(self, hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
        at = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        is_known = self._hashes[at] == hashes
        return np.asarray(np.where(is_known, self.log_chances[at], self.unseen_log_chance))
