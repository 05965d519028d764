"""What a recipe with `rank` is given: the problem's sizes once, then holes and candidates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jepalab.code.project import features
from jepalab.code.project.counts import Counts, Shortlist
from jepalab.code.project.lexicon import Lexicon
from jepalab.code.project.text import Text, atoms, file_of, lay_out
from jepalab.code.vocabulary import Ids
from jepalab.errors import InputError
from jepalab.nn.backend import Array

CANDIDATES = 32  # of a training hole
_BLOCK_HOLES = 2**12
_KEPT_HOLES = 200_000  # with more, each is described afresh: it would seldom be drawn twice
_SNIPPETS = 12  # one form in this many is also shown with no file around it


@dataclass(frozen=True)
class Problem:
    kinds: Ids  # for each word, the word that stands for its kind, such as "a keyword"
    holes: int  # in the training files
    context_words: int = features.CONTEXT_WORDS
    context_facts: int = features.CONTEXT_FACTS
    use_words: int = features.USE_WORDS
    common_words: int = features.COMMON_WORDS
    facts: int = features.FACTS


class Holes(NamedTuple):
    """The fields of `features.Features`, and more. Candidate 0 stands for "none of the others".

    In training, if the recipe has a setting `shards`, every field has a first axis of that length.
    With a setting `folds`, rows come in that many equal runs: run i has no `form % folds == i`.
    """

    context: Array  # [batch, context words]
    context_facts: Array  # [batch, context facts]
    words: Array  # [batch, candidates]
    uses: Array  # [batch, candidates, use words]
    facts: Array  # [batch, candidates, facts]
    log_chance: Array  # [batch, candidates], by the counts
    unused: Array  # [batch, candidates], to add to logits: hugely negative past a short list's end
    form: Array  # [batch], a hash of its form's name if the file was trained on, and else -1
    answer: Array  # [batch], the hidden token's place among the candidates; 0 outside training
    key: Array  # [2], fresh random bits for `Backend.uniform`

    def rows(self, chosen: Array) -> Holes:
        return Holes._make([*(x[chosen] for x in self[:-1]), self.key])


def present(
    text: Text, lexicon: Lexicon, places: Ids, listed: Shortlist, trained: Array = False
) -> Holes:
    """Holes without their answers. `trained` says which are in files that were trained on."""
    log_chance = np.log(listed.chance + np.float32(1e-4))
    log_chance[:, :1] = -4
    unused = np.float32(-1e4) * (listed.tokens == 0)
    unused[:, :1] = 0
    form = np.where(trained, _form_names(text, lexicon, places), -1).astype(np.int32)
    seen = features.describe(text, lexicon.traits(), places, listed.tokens)
    return Holes(
        *seen, log_chance, unused, form, np.zeros(len(places), np.int32), np.zeros(2, np.uint32)
    )


def _form_names(text: Text, lexicon: Lexicon, places: Ids) -> Array:
    """It survives edits to a form's body, and to the rest of its file."""
    return lexicon.traits().stem[text.ids[text.form[places] + 2]] % 1_000_003


class HoleBatches:
    """Blocks of training batches. A block depends only on the seed and its number."""

    def __init__(
        self,
        files: list[Ids],
        lexicon: Lexicon,
        counts: Callable[[], Counts],
        batch: int,
        shards: int | None,
        folds: int,
        seed: int,
    ) -> None:
        self.steps = max(1, _BLOCK_HOLES // batch)
        self._leading = (self.steps, shards) if shards else (self.steps,)
        self._rows, self._seed = batch // (shards or 1), seed
        self._lexicon, self._counts = lexicon, counts
        whole = lay_out(files)
        starts = np.unique(whole.form)[1:][_SNIPPETS // 2 :: _SNIPPETS]
        snippets = [whole.ids[at : whole.end[at] + 1] for at in starts]
        self._text = lay_out(files + snippets)
        # The counts leave out a hole's own file, as they must for a file that they have not seen.
        self._own = np.append(range(len(files)), file_of(whole, starts))
        self._places = atoms(self._text)
        if self._rows % folds:
            raise InputError(
                f"the setting `folds` ({folds}) must divide a shard's {self._rows} rows"
            )
        fold = _form_names(self._text, lexicon, self._places) % folds
        pools = (np.flatnonzero(fold != number) for number in range(folds))
        self._pools = [pool if len(pool) else np.arange(len(fold)) for pool in pools]
        self._kept: list[Array] = []
        self._is_kept = np.zeros(len(self._places), bool)

    @property
    def blank(self) -> Holes:
        """It needs no kernel, so that XLA and Numba can compile at the same time."""
        seen, numbers = features.empty(1, CANDIDATES), np.zeros(1, np.int32)
        fields: tuple[Array, ...] = (
            *seen,
            *np.zeros((2, 1, CANDIDATES), np.float32),
            numbers,
            numbers,
        )
        rows = (np.zeros((*self._leading, self._rows, *x.shape[1:]), x.dtype) for x in fields)
        return Holes._make([*rows, np.zeros((*self._leading, 2), np.uint32)])

    def block(self, number: int) -> Holes:
        rng = np.random.default_rng([self._seed, 2, number])
        size = math.prod(self._leading), self._rows // len(self._pools)
        drawn = np.hstack([rng.choice(pool, size) for pool in self._pools]).ravel()
        if len(self._places) > _KEPT_HOLES:
            order = np.argsort(drawn)  # neighbours share what is in the processor's cache
            back = np.argsort(order)
            fields = [x[back] for x in self._describe(drawn[order])]
        else:
            new = np.unique(drawn[~self._is_kept[drawn]])
            found = self._describe(new)
            self._kept = self._kept or [
                np.zeros((len(self._places), *x.shape[1:]), x.dtype) for x in found
            ]
            for kept, rows in zip(self._kept, found, strict=True):
                kept[new] = rows
            self._is_kept[new] = True
            fields = [kept.take(drawn, axis=0) for kept in self._kept]
        shaped = [x.reshape(*self._leading, self._rows, *x.shape[1:]) for x in fields]
        return Holes._make(
            [*shaped, rng.integers(2**32, size=(*self._leading, 2), dtype=np.uint32)]
        )

    def _describe(self, numbers: Array) -> list[Array]:
        text, places = self._text, self._places[numbers]
        listed = self._counts().shortlist(
            text, places, self._own, CANDIDATES, self._lexicon.traits().shared
        )
        answer = (listed.tokens == text.ids[places, None]).argmax(axis=1).astype(np.int32)
        return list(present(text, self._lexicon, places, listed, True)._replace(answer=answer)[:-1])
