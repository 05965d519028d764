"""A recipe that ranks candidates, with its weights and the corpus that its counts come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from jepalab.arrays import Floats
from jepalab.code.model import Learner, mean_by_owner
from jepalab.code.project.batches import Batcher, Holes, Problem, present
from jepalab.code.project.counts import CELLS, MAX_COUNTED, NO_FILE, Counts, Shortlist
from jepalab.code.project.lexicon import FIRST_ATOM, Lexicon
from jepalab.code.project.text import Text, file_of, lay_out
from jepalab.code.recipe import Recipe
from jepalab.code.vocabulary import Ids, pack_tokens, unpack_tokens
from jepalab.errors import InputError
from jepalab.nn.backend import Array, Backend

CANDIDATES = 80
# Holes in one call, with candidates and without. The work on more would not fit a core's cache.
_ROWS, _BARE_ROWS = 32, 256
_METERED = 256  # holes that the collapse meter looks at
_CHUNK = 4096  # holes in memory at once


@dataclass(frozen=True)
class Ranking:
    """Chances [holes, candidates]. Candidate 0 is "none of the others"."""

    places: Ids
    holes: Holes
    tokens: Ids
    counts: Floats
    alone: Floats
    mixed: Floats


class Ranker(Learner):
    def __init__(
        self,
        recipe: Recipe,
        backend: Backend,
        lexicon: Lexicon,
        files: list[Ids],
        seed: int,
        weights: Floats | None = None,
    ) -> None:
        """`files` are the training files, and `weights` those of the counts, if already fitted."""
        self.lexicon, self.files, self._weights = lexicon, files, weights
        holes = sum(int((file >= FIRST_ATOM).sum()) for file in files)
        if not holes:
            raise InputError("the training files hold nothing but brackets")
        super().__init__(recipe, backend, "mask", seed, Problem(lexicon.kinds(), holes))

    @classmethod
    def of(
        cls, recipe: Recipe, backend: Backend, files: Sequence[Sequence[str]], seed: int
    ) -> Self:
        lexicon = Lexicon.of(files)
        return cls(recipe, backend, lexicon, [lexicon.encode(file) for file in files], seed)

    @cached_property
    def corpus(self) -> Text:
        """What other files may draw on, and so without the strings."""
        sizes, shared = np.cumsum([len(file) for file in self.files]), self.lexicon.traits().shared
        return lay_out([shared[x] for x in self.files[: np.searchsorted(sizes, MAX_COUNTED) + 1]])

    @cached_property
    def counts(self) -> Counts:
        return Counts(self.corpus, self._weights)

    def batcher(self) -> Batcher:
        batch, shards = self.recipe.settings.batch, self.recipe.shards
        folds = getattr(self.recipe.settings, "folds", 1)
        return Batcher(
            self.files, self.lexicon, self.counts, batch, shards, max(folds, 1), self.seed
        )

    def packed(self) -> tuple[dict[str, Any], dict[str, Array]]:
        tensors = {"counts": self.counts.weights} | pack_tokens([self.lexicon.tokens])
        tensors |= {
            "corpus": np.concatenate(self.files),
            "sizes": np.array([*map(len, self.files)]),
        }
        return {"known": self.lexicon.known, "reads_strings": self.lexicon.reads_strings}, tensors

    @classmethod
    def unpacked(
        cls, recipe: Recipe, backend: Backend, record: dict[str, Any], tensors: dict[str, Array]
    ) -> Self:
        tokens, corpus = unpack_tokens(tensors)[0], tensors["corpus"]
        lexicon = Lexicon(tokens, record["known"], record.get("reads_strings", True))
        # The kernels check no bounds.
        is_known = 0 <= corpus.min() <= corpus.max() < len(lexicon.tokens)
        if not is_known or tensors["counts"].shape != (CELLS,):
            raise TypeError("its corpus does not fit its tokens")
        files = np.split(corpus.astype(np.int32), tensors["sizes"].cumsum()[:-1])
        return cls(recipe, backend, lexicon, files, record["seed"], tensors["counts"])

    def batch_embeddings(self, block: Holes) -> Floats:
        axes = block.answer.ndim
        rows = [x.reshape(-1, *x.shape[axes:])[:_METERED] for x in block[:-1]]
        return self.apply("predict", Holes._make([*rows, block.key.ravel()[:2]]))[0]

    def rank(
        self,
        text: Text,
        lexicon: Lexicon,
        places: Ids,
        own: Ids | None = None,
        size: int = CANDIDATES,
        sift: Callable[[Shortlist, Ids], Array] | None = None,
    ) -> Iterator[Ranking]:
        """Treat each place as a hole, a chunk at a time. `lexicon` extends the model's own.

        `own` names, for each file, the training file that it is a version of. `sift` may change
        the holes' shortlists, and gives the rows that are worth ranking.
        """
        own = np.full(len(text.starts), NO_FILE) if own is None else own
        for first in range(0, len(places), _CHUNK):
            some = places[first : first + _CHUNK].astype(np.int32)
            listed = self.counts.shortlist(text, some, own, size, lexicon.traits().shared)
            if sift:
                rows = sift(listed, some)
                some, listed = some[rows], Shortlist._make(x[rows] for x in listed)
                if not len(some):
                    continue
            holes = present(text, lexicon, some, listed, own[file_of(text, some)] != NO_FILE)
            alone, mixed = map(softmax, self.apply("rank", holes))
            yield Ranking(some, holes, listed.tokens, listed.chance, alone, mixed)

    def embed_forms(self, forms: Sequence[Sequence[str]]) -> Floats:
        """The context encoder's mean over a hole at each token but the closing brackets."""
        lexicon = self.lexicon.copy()
        text = lay_out([lexicon.encode(form) for form in forms])
        places = np.union1d(np.flatnonzero(text.end), text.starts[:-1]).astype(np.int32)

        def vectors(part: slice) -> Floats:
            none = np.zeros((len(places[part]), 0), np.int32)
            holes = present(text, lexicon, places[part], Shortlist(none, none.astype(np.float32)))
            return self.apply("predict", holes)[0]

        return mean_by_owner(vectors, file_of(text, places))

    def apply(self, name: str, holes: Holes) -> list[Floats]:
        """The outputs of the recipe's function of this name."""
        n, size = len(holes.context), _ROWS if holes.words.size else _BARE_ROWS
        whole = n - n % size
        chunks: list[Any] = [slice(first, first + size) for first in range(0, whole, size)]
        chunks += [np.arange(whole, whole + size) % n] if whole < n else []
        outputs = [self.call(name, holes.rows(rows)) for rows in chunks]
        return [np.concatenate(parts)[:n] for parts in zip(*outputs, strict=True)]


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
