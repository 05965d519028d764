"""A recipe with its weights, for use from NumPy."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np

from jepalab.code.batches import Problem, with_bos
from jepalab.code.recipe import Recipe
from jepalab.code.vocabulary import Ids, Vocabulary, distinct, fit_width, lengths
from jepalab.errors import InputError
from jepalab.meters import Floats, unit_rows
from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import flatten

_ROWS, _FEW_ROWS = 256, 8  # only these batch sizes are ever compiled
_SHORT = 15  # rows this short go without the rest of their padding


class Model:
    """Rows of ids go in padded and without BOS; the state starts as the seed's untrained one."""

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
        self.recipe, self.backend, self.seed = recipe, backend, seed
        self.task, self.vocabulary, self.width = task, vocabulary, width
        self.bank = bank  # the commonest training spans, commonest first
        self._predict, self._embed = (
            backend.compile(partial(function, backend, recipe.settings))
            for function in (recipe.module.predict, recipe.module.embed)
        )
        self.state = self.first_state()

    def first_state(self) -> Tree:
        problem = Problem(self.task, len(self.vocabulary), self.width + 1)
        with self.recipe.blamed():
            rng = np.random.default_rng([self.seed, 3])
            state = self.recipe.module.init(self.recipe.settings, problem, rng)
            if not isinstance(state, dict) or "weights" not in state:
                raise InputError(f"{self.recipe.name}: `init` must return a dict with `weights`")
            return self.backend.put(state)

    def untrained(self) -> "Model":
        twin = copy.copy(self)
        twin.state = self.first_state()
        return twin

    @property
    def num_params(self) -> int:
        return sum(leaf.size for leaf in flatten(self.state["weights"]).values())

    def predict(self, contexts: Ids) -> tuple[Floats, Floats]:
        """Each context's embedding, and its prediction scaled to length 1."""
        rows = fit_width(contexts, self.width)
        embedding, prediction = self._apply(lambda x: self._predict(self.state, x), rows)
        return embedding, unit_rows(prediction)

    def embed(self, spans: Ids) -> Floats:
        """Each span through the target encoder, scaled to length 1."""
        rows = fit_width(spans, self.bank.shape[1])
        return unit_rows(self._apply(lambda x: [self._embed(self.state, x)], rows)[0])

    def candidates(self) -> Ids:
        """What an answer can be: every token in id order, then the bank's longer spans."""
        singles = np.arange(len(self.vocabulary), dtype=np.int32)[:, None]
        longer = self.bank[lengths(self.bank) > 1]
        return np.concatenate([fit_width(singles, self.bank.shape[1]), longer])

    def _apply(self, function: Callable[[Ids], Array], rows: Ids) -> list[Floats]:
        rows, inverse = distinct(rows)
        order = np.argsort(lengths(rows), kind="stable")
        size = _ROWS if len(rows) > _FEW_ROWS else _FEW_ROWS
        padded = rows[np.pad(order, (0, -len(order) % size), mode="edge")]
        with self.recipe.blamed():
            outputs = [
                list(map(np.asarray, function(with_bos(self._trimmed(chunk)))))
                for chunk in np.split(padded, len(padded) // size)
            ]
        place = np.argsort(order)[inverse]
        return [np.concatenate(parts)[place] for parts in zip(*outputs, strict=True)]

    def _trimmed(self, chunk: Ids) -> Ids:
        return chunk if chunk[:, _SHORT:].any() else chunk[:, :_SHORT]
