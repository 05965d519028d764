"""A model of series or images, and embedding many items with it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jepalab.arrays import Floats, check_memory
from jepalab.data.baselines import Encode
from jepalab.data.batches import Problem
from jepalab.data.items import Indices, Items, Reading
from jepalab.data.reading import read
from jepalab.data.reading.sources import Data, find
from jepalab.errors import InputError
from jepalab.nn.backend import Tree
from jepalab.training.recipe import Model, Predictor

MAX_SIZE = 2048  # of an embedding; a wider one would flatter the probe
_CALL_VALUES, _GPU_CALL_VALUES = 2**19, 2**22  # on a CPU, more would only pad a few items further
_CHUNK_VALUES, _CHUNK_INPUTS = 2**22, 2048


class Embedder(Model):
    """A model that gives one embedding for each series or image."""

    problem: Problem

    def embed(self, data: Data, **reading: Any) -> Floats:
        """[items, size], for arrays or files of the kind that it was trained on."""
        return self.embed_items(self.read(data, Reading(**reading)))

    def read(self, data: Data, reading: Reading) -> Items:
        return read(find(data, reading, layout := self.problem.layout), reading, layout)

    def embed_items(self, items: Items, chosen: Indices | None = None) -> Floats:
        chosen = np.arange(len(items)) if chosen is None else chosen
        return embedded(encoder(self), self.problem, items, chosen)

    def call(self, name: str, inputs: Tree) -> list[Floats]:
        """Always in pieces of one shape: it compiles once, and no row depends on the others."""
        values = _GPU_CALL_VALUES if self.backend.is_cuda else _CALL_VALUES
        rows = int(np.clip(2 ** int(np.log2(values / inputs[0].size)), 8, values // 2048))
        with self.recipe.script.blamed():
            if name not in self._compiled:
                self._compiled[name] = self.backend.compile_rows(self.function(name))
            pieces = [inputs[first : first + rows] for first in range(0, len(inputs), rows)]
            pieces[-1] = np.resize(pieces[-1], (rows, *inputs.shape[1:]))
            outputs = self._compiled[name](self.state, pieces)
            if any(np.shape(x)[:1] != (rows,) for x in outputs):
                raise InputError(f"{self.recipe.name}: `{name}` must give one row for each input")
            return [np.concatenate(list(map(np.asarray, outputs)))[: len(inputs)]]


def encoder(model: Predictor) -> Encode:
    def encode(inputs: Floats) -> Floats:
        found = model.call("embed", inputs)[0]
        if found.ndim != 2 or not 0 < found.shape[1] <= MAX_SIZE:
            raise InputError(
                f"`embed` must give up to {MAX_SIZE:,} values for an input, not {found.shape[1:]}"
            )
        return found

    return encode


def embedded(
    encode: Encode,
    problem: Problem,
    items: Items,
    chosen: Indices,
    change: Callable[[Floats], Floats] = np.asarray,
) -> Floats:
    """Of the chosen items, in rising order. An item of several inputs gets their mean."""
    places = items.inputs_of(chosen)
    owner = np.searchsorted(chosen, items.owner[places])
    counts = np.bincount(owner)
    found, step = (
        np.empty(0, np.float32),
        min(_CHUNK_VALUES // items.inputs[0].size + 1, _CHUNK_INPUTS),
    )
    step = 2 ** int(np.log2(step))
    for first in range(0, len(places), step):
        part = slice(first, first + step)
        rows = encode(change(problem.standardised(items.inputs[places[part]])))
        if not first:
            check_memory(f"{len(chosen):,} embeddings", len(chosen) * rows.shape[1])
            found = np.zeros((len(chosen), rows.shape[1]), np.float32)
        if len(places) == len(chosen):
            found[part] = rows
        else:
            owners, starts = np.unique(owner[part], return_index=True)
            found[owners] += np.add.reduceat(rows, starts) / counts[owners, None]
    return found
