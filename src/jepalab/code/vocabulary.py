"""Tokens and their ids. Every vocabulary starts with the 96 synthetic tokens, so ids are stable."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int32]

INTEGERS = range(-10, 31)
TOKENS = (
    *"PAD BOS SEP EOS ( ) [ ] { } + - * / mod max min abs inc dec".split(),
    *"map filter reduce count first last rest cons assoc get keys vals merge".split(),
    *"let fn if cond def x y z a b n m".split(),
    *map(str, INTEGERS),
    *"true false nil pos? MASK -> ->> when not =".split(),
)
ID = {token: index for index, token in enumerate(TOKENS)}
PAD, BOS, MASK = ID["PAD"], ID["BOS"], ID["MASK"]
CONTROL = ("PAD", "BOS", "SEP", "EOS", "MASK")

# Only a vocabulary of real code has this id. No token can be spelled so: it holds a space.
UNKNOWN, UNKNOWN_TEXT = len(TOKENS), "<unknown token>"


@dataclass(frozen=True)
class Vocabulary:
    """The tokens a model knows, in id order."""

    tokens: tuple[str, ...] = TOKENS

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, text: str) -> bool:
        return text in self._ids

    @cached_property
    def _ids(self) -> dict[str, int]:
        # A symbol called PAD in someone's source is an ordinary word, not padding.
        return {text: index for index, text in enumerate(self.tokens) if text not in CONTROL}

    @property
    def is_open(self) -> bool:
        """Whether the model has learned to read past tokens it does not know."""
        return len(self) > UNKNOWN

    def encode(self, texts: Iterable[str]) -> Ids:
        return np.array([self._ids.get(text, UNKNOWN) for text in texts], np.int32)

    def decode(self, ids: Ids) -> list[str]:
        return [self.tokens[index] for index in ids.tolist() if index != PAD]


def lengths(rows: Ids) -> NDArray[np.intp]:
    """Tokens in each of the padded rows: [n, width] -> [n]."""
    return np.asarray(np.count_nonzero(rows, axis=-1))


def fit_width(rows: Ids, width: int) -> Ids:
    """Add or cut padding on the right: [n, any] -> [n, width]."""
    fitted = np.full((len(rows), width), PAD, np.int32)
    fitted[:, : rows.shape[1]] = rows[:, :width]
    return fitted


def digest(rows: Ids) -> NDArray[np.uint64]:
    """A 64-bit hash of each row, whatever its padding. It splits the data: it must never change."""
    powers = np.cumprod(np.full(rows.shape[-1], 0x9E3779B97F4A7C15, np.uint64))
    mixed = rows.astype(np.uint64) @ powers
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def split_of(digests: NDArray[np.uint64]) -> NDArray[np.str_]:
    """Eight in ten hashes go to training, one to validation and one to the sealed test."""
    return np.array(["validation", "test", *["training"] * 8]).take((digests % 10).astype(int))


def distinct(rows: Ids) -> tuple[Ids, NDArray[np.intp]]:
    """The different rows, and for each given row its place among them."""
    _, first, inverse = np.unique(digest(rows), return_index=True, return_inverse=True)
    return rows[first], inverse
