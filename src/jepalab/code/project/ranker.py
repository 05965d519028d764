"""A model that ranks candidates, together with the corpus that lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from jepalab.arrays import Floats, mean_by_owner
from jepalab.code import reader
from jepalab.code.project import filling
from jepalab.code.project.batches import Holes, present
from jepalab.code.project.corpus import CANDIDATES, Corpus
from jepalab.code.project.counts import Shortlist
from jepalab.code.project.lexicon import FIRST_ATOM, HOLE, Lexicon
from jepalab.code.project.text import file_of, lay_out
from jepalab.code.questions import Question
from jepalab.code.syntax import CORE
from jepalab.code.task import Completions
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

    def fill(self, questions: Sequence[Question], top: int, max_span: int) -> list[Completions]:
        words = self.corpus.lexicon.copy()

        def encoded(question: Question) -> tuple[Ids, int]:
            ids, hole = words.encode(question.source.tokens), question.hole()
            ids[hole] = HOLE
            return ids, hole

        asked = (encoded(one) for one in questions if not one.prefix)
        spans = filling.fill(self.corpus, self.chances, words, asked, max_span, top, shown=True)
        found = (
            self._complete(one, words, *encoded(one))[:top] if one.prefix else next(spans)
            for one in questions
        )
        return [
            ([(reader.write([words.tokens[x] for x in span]), chance) for span, chance in one], [])
            for one in found
        ]

    def _complete(self, question: Question, words: Lexicon, ids: Ids, hole: int) -> filling.Answers:
        """The tokens with the question's prefix, with their chances among themselves."""
        own = [words.tokens[x] for x in dict.fromkeys(ids.tolist()) if x >= FIRST_ATOM]
        known = (*own, *question.more, *self.corpus.lexicon.tokens[FIRST_ATOM:], *sorted(CORE))
        fitting = dict.fromkeys(x for x in known if x.startswith(question.prefix))
        numbers = words.encode([x for x in fitting if not reader.is_string(x)]).tolist()

        def relist(listed: Shortlist, _: Ids) -> Any:
            counted = dict(zip(listed.tokens[0].tolist(), listed.chance[0].tolist(), strict=True))
            best = sorted(numbers, key=lambda x: -counted.get(x, 0))[: CANDIDATES - 1]
            listed.tokens[:], listed.chance[:] = 0, 0
            listed.tokens[0, 1 : len(best) + 1] = best
            listed.chance[0, 1 : len(best) + 1] = [counted.get(x, 0) for x in best]
            return slice(None)

        if not numbers:
            return []
        text = lay_out([ids])
        asked = next(self.corpus.questions(text, words, text.starts[:1] + hole, sift=relist))
        tokens, logits = asked.tokens[0], self.apply("rank", asked.holes)[1][0]
        answers = zip(
            tokens[tokens > 0].tolist(), softmax(logits[tokens > 0]).tolist(), strict=True
        )
        return [((token,), chance) for token, chance in sorted(answers, key=lambda x: -x[1])]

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
