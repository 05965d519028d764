"""What a report shows of held-out items: their nearest neighbours, and the probe's mistakes."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab import measures
from jepalab.arrays import Floats
from jepalab.data.batches import Problem
from jepalab.data.items import Names
from jepalab.data.splits import Part
from jepalab.data.wording import name_of
from jepalab.training.task import Gallery
from jepalab.words import Exhibit

_ROWS, _NEIGHBOURS, _CONFUSIONS, _CURVES = 6, 5, 12, 4


def neighbours(problem: Problem, part: Part, embeddings: Floats) -> Gallery:
    items, unit = part.items, measures.unit_rows(embeddings)

    def shown(at: int) -> tuple[str, NDArray[Any]]:
        index = part.chosen[at]
        x = items.inputs[items.first_inputs(index)]
        caption = str(items.labels[index]) or name_of(items.origins[index])[-14:]
        if problem.layout.kind == "series" and not problem.layout.rate:
            return caption, problem.standardised(x[None])[0, :, :_CURVES]
        if x.dtype != np.uint8:
            x = (128 + 50 * problem.standardised(x[None])[0]).clip(0, 255).astype(np.uint8)
        x = x.T[::-1, :, None] if problem.layout.rate else x
        return caption, x[..., [0, 1, 2] if x.shape[2] >= 3 else [0, 0, 0]]

    rows = []
    for first in np.random.default_rng(0).permutation(len(part))[:_ROWS]:
        order = np.argsort(-unit @ unit[first])
        rows.append([shown(at) for at in (first, *order[order != first][:_NEIGHBOURS])])
    note = "Each row has a random held-out item, in red, and then the held-out items nearest to it."
    if len(problem.shape) == 2 and problem.shape[1] > 1 and not problem.layout.rate:
        note += f" Up to {_CURVES} channels are drawn, one above the other."
    return Gallery("Nearest neighbours", note, rows)


def confusions(labels: Names, guesses: Names) -> Exhibit:
    sizes, wrong = Counter(labels.tolist()), labels != guesses
    pairs = Counter(zip(labels[wrong].tolist(), guesses[wrong].tolist(), strict=True))
    rows = [
        {"class": right, "taken for": guess, "items": n, "% of the class": 100 * n / sizes[right]}
        for (right, guess), n in pairs.most_common(_CONFUSIONS)
    ]
    columns = {key: key for key in ("class", "taken for", "items", "% of the class")}
    note = (
        f"The commonest of the probe's {wrong.sum():,} mistakes on {len(labels):,} held-out items."
    )
    return Exhibit("Confusions", rows, columns, note)
