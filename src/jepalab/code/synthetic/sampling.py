"""Drawing the synthetic tasks' pairs, and samples to look at."""

from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.code.synthetic.grammar import grammar
from jepalab.code.synthetic.interpreter import evaluate, show, value_ids
from jepalab.code.vocabulary import PAD, Ids, Vocabulary, digest, split_of
from jepalab.code.windows.masking import mask, span_lengths
from jepalab.code.windows.pairs import Pairs
from jepalab.errors import InputError, check_range, check_seed

MAX_SAMPLES = 1_000_000


def mask_pairs(rng: np.random.Generator, n: int, single: bool = False) -> Pairs:
    rows, family = grammar().sample(rng, n)
    span = np.ones(n, np.int32) if single else span_lengths(rng, n)
    return Pairs(*mask(rng, rows, span), family, np.arange(n))


def value_pairs(rng: np.random.Generator, n: int, split: str) -> Pairs:
    """Expressions of one split whose value is a token, with that token as the span."""
    found: list[tuple[Ids, Ids, Ids]] = []
    while (missing := n - sum(len(part[0]) for part in found)) > 0:
        rows, family = grammar().sample(rng, missing * 8 // 5 + 64)
        ours = split_of(digest(rows)) == split
        rows, family = rows[ours], family[ours]
        value = value_ids(rows)
        found.append((rows[value != PAD], value[value != PAD, None], family[value != PAD]))
    rows, value, family = (np.concatenate(column)[:n] for column in zip(*found, strict=True))
    return Pairs(rows, value, family, digest(rows))


@checked
def sample(
    n: int = 10, family: str = "", masked: bool = False, seed: int = 0
) -> list[dict[str, Any]]:
    """Expressions with their values; if `masked`, `tokens` has a MASK that hides `span`."""
    check_range("the number of samples", n, 1, MAX_SAMPLES)
    table, words = grammar(), Vocabulary().decode
    letters, letter = list(table.families), family.upper()
    if letter and letter not in letters:
        raise InputError(f"no family is called {family!r}; they are {letters[0]} to {letters[-1]}")
    rng = np.random.default_rng(check_seed(seed))
    rows, families = table.sample(rng, n, letter)
    samples: list[dict[str, Any]] = [
        {"tokens": words(row), "value": show(value), "family": letters[index]}
        for row, value, index in zip(rows, evaluate(rows), families, strict=True)
    ]
    if masked:
        for one, context, span in zip(samples, *mask(rng, rows, span_lengths(rng, n)), strict=True):
            one |= {"tokens": words(context), "span": words(span)}
    return samples
