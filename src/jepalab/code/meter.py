"""Noise against content for the code JEPA: does renaming a variable matter less than the code?"""

from typing import Any

import numpy as np

from jepalab import meters, runs
from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.code.grammar import grammar
from jepalab.code.stored import AnyModel, Run, load
from jepalab.code.vocabulary import ID, TOKENS, Ids, Vocabulary
from jepalab.errors import check_seed
from jepalab.folders import AnyPath

_NAMES = np.array([ID[name] for name in "xyzabnm"], np.int32)
_TRIPLES = 1024


@checked
def code(
    run: AnyPath | Run,
    *,
    seed: int = 0,
    backend: str | None = None,
    trust: bool = False,
    out: AnyPath | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """`rel` and its verdict for a run's embeddings, beside the untrained model and token counts."""
    with runs.claim_any(out, force, run.folder if isinstance(run, Run) else run) as writer:
        result = _measure(load(run, backend, trust).model, seed)
        if writer:
            writer.keep("meter", result)
    return result


def _measure(model: AnyModel, seed: int) -> dict[str, Any]:
    expressions = triples(np.random.default_rng(check_seed(seed)))
    counts = [
        (rows[..., None] == np.arange(1, len(TOKENS))).sum(axis=1) * 1.0 for rows in expressions
    ]

    def reading(vectors: list[Floats]) -> dict[str, Any]:
        # An embedding has no natural scale; at the counts' size, `dead` means the same for both.
        scale = (meters.mse(0, counts[0]) / (meters.mse(0, vectors[0]) or 1)) ** 0.5
        result = meters.noise_against_content([scale * x for x in vectors], counts)
        return result | {"effective_rank": meters.effective_rank(vectors[0])}

    ours, untrained = ([_embed(m, x) for x in expressions] for m in (model, model.untrained()))
    baselines = {"untrained": untrained, "token counts": counts}
    return reading(ours) | {
        "reference_ratio": meters.distance(*counts[:2]) / meters.distance(*counts[::2]),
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


def _embed(model: AnyModel, rows: Ids) -> Floats:
    return model.embed_forms(list(map(Vocabulary().decode, rows)))
