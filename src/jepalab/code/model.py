"""A recipe with its weights, for use from NumPy."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from jepalab.arrays import Floats
from jepalab.code.batches import Batch, Problem, with_bos
from jepalab.code.masking import windows
from jepalab.code.recipe import Recipe
from jepalab.code.vocabulary import UNKNOWN, Ids, Vocabulary, distinct, fit_width, lengths
from jepalab.errors import InputError
from jepalab.meters import unit_rows
from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import flatten

_ROWS, _FEW_ROWS = 256, 8  # only these batch sizes are ever compiled
_CHUNK = 8192  # contexts in memory at once
_SHORT = 15  # rows this short go without the rest of their padding


class Learner:
    """What every kind of model has. The state starts as the seed's untrained one."""

    def __init__(
        self, recipe: Recipe, backend: Backend, task: str, seed: int, problem: Any
    ) -> None:
        self.recipe, self.backend, self.task, self.seed = recipe, backend, task, seed
        self._problem = problem
        self._compiled: dict[str, Callable[..., Tree]] = {}

    @cached_property
    def state(self) -> Tree:
        return self.first_state()

    def first_state(self) -> Tree:
        with self.recipe.blamed():
            rng = np.random.default_rng([self.seed, 3])
            state = self.recipe.module.init(self.recipe.settings, self._problem, rng)
            if not isinstance(state, dict) or "weights" not in state:
                raise InputError(f"{self.recipe.name}: `init` must return a dict with `weights`")
            return self.backend.put(state)

    def untrained(self) -> Self:
        twin = copy.copy(self)
        twin.state = self.first_state()
        return twin

    @property
    def num_params(self) -> int:
        return sum(leaf.size for leaf in flatten(self.state["weights"]).values())

    def call(self, name: str, inputs: Tree) -> list[Floats]:
        """The outputs of the recipe's function of this name."""
        if name not in self._compiled:
            function = partial(
                getattr(self.recipe.module, name), self.backend, self.recipe.settings
            )
            self._compiled[name] = self.backend.compile(function)
        with self.recipe.blamed():
            outputs = self._compiled[name](self.state, inputs)
            return list(
                map(np.asarray, outputs if isinstance(outputs, tuple | list) else [outputs])
            )


class Model(Learner):
    """For windows in a fixed vocabulary. Rows of ids go in padded and without BOS."""

    def __init__(
        self,
        recipe: Recipe,
        backend: Backend,
        task: str,
        vocabulary: Vocabulary,
        width: int,
        bank: Ids,
        seed: int,
    ) -> None:
        self.vocabulary, self.width = vocabulary, width
        self.bank = bank  # the commonest training spans, commonest first
        super().__init__(recipe, backend, task, seed, Problem(task, len(vocabulary), width + 1))

    def packed(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """What a run must keep beside the state: entries of its record, and arrays."""
        return {"width": self.width, "vocabulary": self.vocabulary.tokens}, {"bank": self.bank}

    @classmethod
    def unpacked(
        cls, recipe: Recipe, backend: Backend, record: dict[str, Any], tensors: dict[str, Array]
    ) -> Self:
        vocabulary = Vocabulary(tuple(record["vocabulary"]))
        sizes = vocabulary, record["width"], tensors["bank"]
        return cls(recipe, backend, record["task"], *sizes, record["seed"])

    def batch_embeddings(self, block: Batch) -> Floats:
        """Of some contexts of a block of training batches, for the collapse meter."""
        return self.predict(np.asarray(block.context.reshape(-1, self.width + 1)[:_ROWS, 1:]))[0]

    def predict(self, contexts: Ids) -> tuple[Floats, Floats]:
        """Each context's embedding, and its prediction scaled to length 1."""
        rows = fit_width(contexts, self.width)
        embedding, prediction = self._apply("predict", rows)
        return embedding, unit_rows(prediction)

    def embed(self, spans: Ids) -> Floats:
        """Each span through the target encoder, scaled to length 1."""
        rows = fit_width(spans, self.bank.shape[1])
        return unit_rows(self._apply("embed", rows)[0])

    def candidates(self) -> Ids:
        """What an answer can be: every token in id order, then the bank's longer spans."""
        singles = np.arange(len(self.vocabulary), dtype=np.int32)[:, None]
        longer = self.bank[lengths(self.bank) > 1]
        return np.concatenate([fit_width(singles, self.bank.shape[1]), longer])

    def embed_forms(self, forms: Sequence[Sequence[str]]) -> Floats:
        """Average the context encoder over each form, showing it what it knows from training.

        That is a hole at each token in turn, or plain windows for a model that needs no hole.
        """
        ids = self.vocabulary.encode(token for form in forms for token in form)
        if not self.vocabulary.is_open and (ids == UNKNOWN).any():
            raise InputError("this run knows only the 96 synthetic tokens; train on a PATH")
        edges = np.cumsum([0, *map(len, forms)])
        plain = self.task == "value" or getattr(self.recipe.module, "POOLED", False)
        form = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        at = np.arange(len(ids))
        if plain:
            at = at[(at - edges[form]) % self.width == 0]

        def vectors(part: slice) -> Floats:
            start = at[part]
            low, high = edges[form[start]], edges[form[start] + 1]
            if not plain:
                return self.predict(self.around(ids, start, low, high))[0]
            place = start[:, None] + np.arange(self.width)
            return self.predict(ids.take(place, mode="clip") * (place < high[:, None]))[0]

        return mean_by_owner(vectors, form[at])

    def around(self, ids: Ids, hole: Any, low: Any, high: Any) -> Ids:
        """Contexts for one-token holes, cut as in training: whole, if synthetic and short."""
        whole = (high - low <= self.width) & (not self.vocabulary.is_open)
        reach = np.where(whole, self.width, self.width // 2)
        return windows(ids, hole, np.ones_like(hole), low, high, self.width, reach)[0]

    def _apply(self, name: str, rows: Ids) -> list[Floats]:
        rows, inverse = distinct(rows)
        order = np.argsort(lengths(rows), kind="stable")
        size = _ROWS if len(rows) > _FEW_ROWS else _FEW_ROWS
        padded = rows[np.pad(order, (0, -len(order) % size), mode="edge")]
        chunks = np.split(padded, len(padded) // size)
        outputs = [self.call(name, with_bos(self._trimmed(chunk))) for chunk in chunks]
        place = np.argsort(order)[inverse]
        return [np.concatenate(parts)[place] for parts in zip(*outputs, strict=True)]

    def _trimmed(self, chunk: Ids) -> Ids:
        return chunk if chunk[:, _SHORT:].any() else chunk[:, :_SHORT]


def mean_by_owner(vectors: Callable[[slice], Floats], owner: Any) -> Floats:
    """Each owner's mean vector, asking for a chunk of rows at a time. Owners count up from 0."""
    sums: Any = None
    for first in range(0, len(owner), _CHUNK):
        part = slice(first, first + _CHUNK)
        rows = vectors(part)
        sums = np.zeros((owner[-1] + 1, rows.shape[1])) if sums is None else sums
        owners, starts = np.unique(owner[part], return_index=True)
        sums[owners] += np.add.reduceat(rows, starts, dtype=float)
    return np.asarray(sums / np.bincount(owner)[:, None], np.float32)
