"""Noise against content for the code JEPA: does renaming a variable matter less than the code?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.code.synthetic.grammar import grammar
from jepalab.code.vocabulary import ID, TOKENS, Ids, Vocabulary
from jepalab.errors import check_seed

Embed = Callable[[list[list[str]]], Floats]

_NAMES = np.array([ID[name] for name in "xyzabnm"], np.int32)
_TRIPLES = 1024


def measure(trained: Embed, untrained: Embed, seed: int, count: int = _TRIPLES) -> dict[str, Any]:
    expressions = [rows[:count] for rows in triples(np.random.default_rng(check_seed(seed)))]
    counts = [
        (rows[..., None] == np.arange(1, len(TOKENS))).sum(axis=1) * 1.0 for rows in expressions
    ]

    def reading(vectors: list[Floats]) -> dict[str, Any]:
        # An embedding has no natural scale; at the counts' size, `dead` means the same for both.
        scale = (measures.mse(0, counts[0]) / (measures.mse(0, vectors[0]) or 1)) ** 0.5
        result = measures.noise_against_content([scale * x for x in vectors], counts)
        return result | {"effective_rank": measures.effective_rank(vectors[0])}

    forms = [list(map(Vocabulary().decode, rows)) for rows in expressions]
    ours, baselines = [*map(trained, forms)], {"untrained": [*map(untrained, forms)]}
    baselines["token counts"] = counts
    return reading(ours) | {
        "reference_ratio": measures.distance(*counts[:2]) / measures.distance(*counts[::2]),
        "baselines": [{"name": name} | reading(vectors) for name, vectors in baselines.items()],
    }


def triples(rng: np.random.Generator) -> tuple[Ids, Ids, Ids]:
    """Expressions that bind names, the same renamed, and different ones of the same families."""
    table = grammar()
    rows, family = table.sample(rng, 4 * _TRIPLES)
    chosen = np.flatnonzero(np.isin(rows, _NAMES).any(axis=1))[:_TRIPLES]
    rows, family = rows[chosen], family[chosen]

    # Each name goes to the next in a shuffled ring: all change, and no two become one.
    ring = rng.permuted(np.tile(_NAMES, (len(rows), 1)), axis=1)
    renaming = np.tile(np.arange(len(TOKENS), dtype=np.int32), (len(rows), 1))
    np.put_along_axis(renaming, ring, np.roll(ring, 1, axis=1), axis=1)

    others = rows.copy()
    for index, letter in enumerate(table.families):
        while (same := (family == index) & (others == rows).all(axis=1)).any():
            others[same] = table.sample(rng, int(same.sum()), letter)[0]
    return rows, np.take_along_axis(renaming, rows, axis=1), others
