"""The shapes that synthetic and real data share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.code.vocabulary import Ids, Vocabulary, digest

VALIDATION_SEED = 12345
CENSUS, _BANK_SPANS = 2**16, 4096


@dataclass(frozen=True)
class Pairs:
    """Contexts and what they hide, padded, without BOS."""

    context: Ids  # [n, width]
    span: Ids  # [n, at most 5]
    family: Ids  # [n], what the pair is grouped under in tables
    unit: NDArray[Any]  # [n]; pairs of one unit (an expression, a file) are not independent

    def __len__(self) -> int:
        return len(self.context)

    def __getitem__(self, rows: Any) -> Pairs:
        return Pairs(*(column[rows] for column in vars(self).values()))


Draw = Callable[[np.random.Generator, int], Pairs]


@dataclass(frozen=True)
class Stream:
    """Training data without end."""

    vocabulary: Vocabulary
    draw: Draw
    census: int = CENSUS  # pairs that tell which spans are common

    @cached_property
    def spans(self) -> Ids:
        """The same for every seed, so that the batches' shapes and the bank are too."""
        return self.draw(np.random.default_rng(0), self.census).span

    @cached_property
    def bank(self) -> Ids:
        """The commonest spans, commonest first."""
        _, first, count = np.unique(digest(self.spans), return_index=True, return_counts=True)
        return self.spans[first[np.argsort(-count, kind="stable")[:_BANK_SPANS]]]
