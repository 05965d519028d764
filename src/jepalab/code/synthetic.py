"""The two synthetic tasks: their training streams, exams and samples."""

import contextlib
from functools import cache, partial
from typing import Any

import numpy as np

from jepalab.arguments import checked
from jepalab.caches import cache_folder
from jepalab.code.data import VALIDATION_SEED, Exam, Pairs, Stream
from jepalab.code.evaluator import evaluate, show, value_ids
from jepalab.code.grammar import grammar
from jepalab.code.masking import MAX_SPAN, mask, span_lengths
from jepalab.code.vocabulary import ID, PAD, Ids, Vocabulary, digest, split_of
from jepalab.errors import InputError, check_range, check_seed
from jepalab.folders import write_atomically
from jepalab.runs import sha256

TASKS = ("mask", "value")
MAX_SAMPLES = 1_000_000
_VALIDATION_PAIRS, _REGRET_HOLES, _VALUE_PAIRS, _PROBE_PAIRS = 2_000, 20_000, 10_000, 2_000


def stream(task: str) -> Stream:
    if task not in TASKS:
        raise InputError(f"no task is called {task!r}; choose {' or '.join(TASKS)}")
    draw = mask_pairs if task == "mask" else partial(value_pairs, split="training")
    return Stream(task, Vocabulary(), grammar().low.shape[1], draw)


@cache
def exam(task: str, split: str = "validation") -> Exam:
    """The same for every run. `split` can name the sealed `test`."""
    families = tuple(f"{letter} {name}" for letter, name in grammar().families.items())
    rng = np.random.default_rng([VALIDATION_SEED, 1])
    probe = stream(task).draw(rng, _PROBE_PAIRS)
    if task == "value":
        return Exam(value_pairs(rng, _VALUE_PAIRS, split), families, probe=probe)
    if split == "test":  # the stream has no end, so other draws are unseen
        rng = np.random.default_rng([VALIDATION_SEED, 2])
    pairs = mask_pairs(rng, _VALIDATION_PAIRS) if split == "test" else validation_pairs()
    return Exam(pairs, families, mask_pairs(rng, _REGRET_HOLES, single=True), probe)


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


def validation_pairs() -> Pairs:
    """The mask task's 2,000 pairs, kept as text: a checksum, then `family, context, span` lines."""
    folder = cache_folder("validation-1")
    path = folder / "val_pairs.txt" if folder else None
    if path and path.is_file():
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum.decode(errors="replace") == f"# sha256 {sha256(body)}":
            return _from_text(body.decode())
    pairs = mask_pairs(np.random.default_rng(VALIDATION_SEED), _VALIDATION_PAIRS)
    if path:
        body = to_text(pairs).encode()
        with contextlib.suppress(OSError):
            write_atomically(path, f"# sha256 {sha256(body)}\n".encode() + body)
    return pairs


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


def to_text(pairs: Pairs) -> str:
    letters, words = list(grammar().families), Vocabulary().decode
    return "".join(
        f"{letters[family]}\t{' '.join(words(context))}\t{' '.join(words(span))}\n"
        for family, context, span in zip(pairs.family, pairs.context, pairs.span, strict=True)
    )


def _from_text(text: str) -> Pairs:
    def rows(column: tuple[str, ...], width: int) -> Ids:
        ids = [[ID[token] for token in cell.split()] for cell in column]
        return np.array([row + [PAD] * (width - len(row)) for row in ids], np.int32)

    letters, contexts, spans = zip(*(line.split("\t") for line in text.splitlines()), strict=True)
    family = np.array(list(map(list(grammar().families).index, letters)), np.int32)
    width = grammar().low.shape[1]
    return Pairs(rows(contexts, width), rows(spans, MAX_SPAN), family, np.arange(len(family)))
