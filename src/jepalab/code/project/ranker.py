"""A model that ranks candidates, together with the corpus that lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np
from scipy.special import softmax

from jepalab.arrays import Floats, mean_by_owner
from jepalab.code import reader
from jepalab.code.project import filling
from jepalab.code.project.batches import Holes, present
from jepalab.code.project.corpus import Corpus
from jepalab.code.project.counts import Shortlist
from jepalab.code.project.lexicon import HOLE
from jepalab.code.project.text import file_of, lay_out
from jepalab.code.task import Completions, hole_in
from jepalab.code.vocabulary import Ids
from jepalab.training.recipe import Predictor

# Holes in one call, with candidates and without. The work on more would not fit a core's cache.
_ROWS, _BARE_ROWS = 32, 256


@dataclass(frozen=True)
class Ranker:
    model: Predictor
    corpus: Corpus

    def chances(self, holes: Holes) -> tuple[Floats, Floats]:
        """[holes, candidates], by the JEPA alone and with the counts."""
        alone, mixed = self.apply("rank", holes)
        return softmax(alone, axis=-1), softmax(mixed, axis=-1)

    def fill(self, texts: Mapping[str, str], top: int, max_span: int) -> list[Completions]:
        words = self.corpus.lexicon.copy()

        def question(name: str, text: str) -> tuple[Ids, int]:
            source = reader.read(text)
            hole, ids = hole_in(name, source), words.encode(source.tokens)
            ids[hole] = HOLE
            return ids, hole

        asked = starmap(question, texts.items())
        found = filling.fill(self.corpus, self.chances, words, asked, max_span, top, shown=True)
        return [
            ([(reader.write([words.tokens[x] for x in span]), chance) for span, chance in one], [])
            for one in found
        ]

    def embed_forms(self, forms: Sequence[Sequence[str]]) -> Floats:
        """The context encoder's mean over a hole at each token but the closing brackets."""
        lexicon = self.corpus.lexicon.copy()
        text = lay_out([lexicon.encode(form) for form in forms])
        places = np.union1d(np.flatnonzero(text.end), text.starts[:-1]).astype(np.int32)

        def vectors(part: slice) -> Floats:
            none = np.zeros((len(places[part]), 0), np.int32)
            holes = present(text, lexicon, places[part], Shortlist(none, none.astype(np.float32)))
            return self.apply("predict", holes)[0]

        return mean_by_owner(vectors, file_of(text, places))

    def check_readable(self, name: str, source: reader.Source) -> None:
        """It reads any token."""

    def apply(self, name: str, holes: Holes) -> list[Floats]:
        """The outputs of the recipe's function of this name."""
        n, size = len(holes.context), _ROWS if holes.words.size else _BARE_ROWS
        whole = n - n % size
        chunks: list[Any] = [slice(first, first + size) for first in range(0, whole, size)]
        chunks += [np.arange(whole, whole + size) % n] if whole < n else []
        outputs = [self.model.call(name, holes.rows(rows)) for rows in chunks]
        return [np.concatenate(parts)[:n] for parts in zip(*outputs, strict=True)]
