"""The shapes that synthetic and real data share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.code.vocabulary import Ids, Vocabulary

VALIDATION_SEED = 12345


@dataclass(frozen=True)
class Pairs:
    """Contexts and what they hide, padded, without BOS."""

    context: Ids  # [n, width]
    span: Ids  # [n, at most 5]
    family: Ids  # [n], what the pair is grouped under in tables
    unit: NDArray[Any]  # [n]; pairs of one unit (an expression, a file) are not independent

    def __len__(self) -> int:
        return len(self.context)

    def __getitem__(self, rows: Any) -> "Pairs":
        return Pairs(*(column[rows] for column in vars(self).values()))


Draw = Callable[[np.random.Generator, int], Pairs]


@dataclass(frozen=True)
class Stream:
    """Training data without end."""

    task: str
    vocabulary: Vocabulary
    width: int
    draw: Draw


@dataclass(frozen=True)
class Exam:
    """What a model is scored on."""

    pairs: Pairs
    families: tuple[str, ...]
    holes: Pairs | None = None  # many one-token holes whose exact posterior is known
    probe: Pairs | None = None  # training pairs that the linear probe learns families from
