"""The training files as numbers, with their counts: where a hole's candidates come from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats
from jepalab.code.project.batches import Holes, present
from jepalab.code.project.counts import CELLS, MAX_COUNTED, NO_FILE, Counts, Shortlist
from jepalab.code.project.lexicon import FIRST_ATOM, Lexicon
from jepalab.code.project.text import Text, file_of, lay_out
from jepalab.code.vocabulary import Ids
from jepalab.errors import InputError
from jepalab.nn.backend import Array
from jepalab.training.task import Record, Tensors

CANDIDATES = 80
_CHUNK = 4096  # holes in memory at once


@dataclass(frozen=True)
class Questions:
    """Holes with their candidates. Candidate 0 is "none of the others"."""

    places: Ids
    holes: Holes
    tokens: Ids  # [holes, candidates]
    counts: Floats  # their chances by the counts


class Corpus:
    def __init__(self, lexicon: Lexicon, files: list[Ids], weights: Floats | None = None) -> None:
        """`weights` are those of the counts, if already fitted."""
        self.lexicon, self.files, self._weights = lexicon, files, weights
        self.holes = sum(int((file >= FIRST_ATOM).sum()) for file in files)
        if not self.holes:
            raise InputError("the training files hold nothing but brackets")

    @classmethod
    def of(cls, files: Sequence[Sequence[str]]) -> Self:
        lexicon = Lexicon.of(files)
        return cls(lexicon, [lexicon.encode(file) for file in files])

    @cached_property
    def text(self) -> Text:
        """What other files may draw on, and so without the strings."""
        sizes, shared = np.cumsum([len(file) for file in self.files]), self.lexicon.traits().shared
        return lay_out([shared[x] for x in self.files[: np.searchsorted(sizes, MAX_COUNTED) + 1]])

    @cached_property
    def counts(self) -> Counts:
        return Counts(self.text, self._weights)

    def questions(
        self,
        text: Text,
        lexicon: Lexicon,
        places: Ids,
        own: Ids | None = None,
        size: int = CANDIDATES,
        sift: Callable[[Shortlist, Ids], Array] | None = None,
    ) -> Iterator[Questions]:
        """Treat each place as a hole, a chunk at a time. `lexicon` extends the corpus's own.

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
            if len(some):
                holes = present(text, lexicon, some, listed, own[file_of(text, some)] != NO_FILE)
                yield Questions(some, holes, *listed)

    def pack(self) -> tuple[Record, Tensors]:
        tensors = {"counts": self.counts.weights} | pack_tokens([self.lexicon.tokens])
        tensors |= {
            "corpus": np.concatenate(self.files),
            "sizes": np.array([*map(len, self.files)]),
        }
        return {"known": self.lexicon.known, "reads_strings": self.lexicon.reads_strings}, tensors

    @classmethod
    def unpack(cls, record: Record, tensors: Tensors) -> Self:
        tokens, ids = unpack_tokens(tensors)[0], tensors["corpus"]
        # The kernels check no bounds.
        if not 0 <= ids.min() <= ids.max() < len(tokens) or tensors["counts"].shape != (CELLS,):
            raise TypeError("its corpus does not fit its tokens")
        files = np.split(ids.astype(np.int32), tensors["sizes"].cumsum()[:-1])
        return cls(
            Lexicon(tokens, record["known"], record["reads_strings"]), files, tensors["counts"]
        )


def pack_tokens(files: Sequence[Sequence[str]]) -> dict[str, NDArray[Any]]:
    """Lists of tokens as arrays, for a stored run."""
    tokens = [token for file in files for token in file]
    return {
        "text": np.frombuffer("".join(tokens).encode(), np.uint8),
        "letters": np.array([*map(len, tokens)], np.int32),
        "tokens": np.array([*map(len, files)], np.int32),
    }


def unpack_tokens(arrays: Mapping[str, NDArray[Any]]) -> list[list[str]]:
    text = arrays["text"].tobytes().decode()
    tokens = [text[a:b] for a, b in pairwise([0, *arrays["letters"].cumsum().tolist()])]
    return [tokens[a:b] for a, b in pairwise([0, *arrays["tokens"].cumsum().tolist()])]
