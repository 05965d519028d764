"""Several seeds of one recipe as one model, so that a GPU trains them all at once."""

from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from jepalab.code.loop import Batcher, Watch, run_loop
from jepalab.code.stored import Run
from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import tree_map


def train_together(runs: list[Run], batchers: list[Batcher], watch: Watch | None) -> None:
    """Each run gets the steps and the batches that it would get alone."""
    first = runs[0].model
    backend, recipe = first.backend, first.recipe

    def update(be: Backend, settings: Any, states: Tree, batches: Tree, progress: Array) -> Tree:
        one = partial(recipe.module.update, be, settings)
        states, losses = be.vmap(lambda state, batch: one(state, batch, progress))(states, batches)
        return states, losses.mean()

    def embeddings(block: Tree) -> Array:
        first.state = _member(stack.state, 0)
        return first.batch_embeddings(tree_map(lambda x: x[:, 0], block))

    parts = {name: getattr(recipe, name) for name in ("name", "settings", "shards", "blamed")}
    stack: Any = SimpleNamespace(
        backend=backend,
        recipe=SimpleNamespace(module=SimpleNamespace(update=update), **parts),
        state=tree_map(lambda *x: backend.xp.stack(x), *(run.model.state for run in runs)),
        batch_embeddings=embeddings,
    )
    together = _Together(runs[0].folder, stack, runs[0].training, None, members=runs)
    run_loop(together, _Batchers(batchers, backend), watch)


def _member(states: Tree, index: int) -> Tree:
    return tree_map(itemgetter(index), tree_map(np.asarray, states))


@dataclass
class _Together(Run):
    members: list[Run] = field(default_factory=list)

    def save(self) -> None:
        for index, run in enumerate(self.members):
            run.model.state = run.model.backend.put(_member(self.model.state, index))
            run.training = replace(self.training)
            run.save()


class _Batchers:
    def __init__(self, batchers: list[Batcher], backend: Backend) -> None:
        self._batchers, self._xp, self.steps = batchers, backend.xp, batchers[0].steps

    def block(self, number: int) -> Tree:
        def stack(*parts: Array) -> Array:
            return (np if isinstance(parts[0], np.ndarray) else self._xp).stack(parts, axis=1)

        return tree_map(stack, *(batcher.block(number) for batcher in self._batchers))
