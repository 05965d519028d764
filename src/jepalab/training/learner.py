"""Models in the loop: one, or several seeds of one recipe in each step, as a GPU can."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from jepalab.errors import InputError
from jepalab.nn.backend import Array, Tree
from jepalab.nn.tree import tree_map
from jepalab.training.loop import Batches, Blocks, Clock, Loop
from jepalab.training.recipe import Model

MAX_TERMS = 7


class Diverged(InputError):
    """The loss, the embeddings or the weights are no longer finite."""


class Learner:
    """While it trains, the models' states are in `loop`."""

    def __init__(self, models: Sequence[Model], batches: Sequence[Batches], clock: Clock) -> None:
        self._terms: list[str] = []
        self.losses = [{"loss": 0.0} for _ in models]  # each model's own, of the latest steps
        self._models, self._recipe, be = models, (recipe := models[0].recipe), models[0].backend

        def update(state: Tree, batch: Tree, progress: Array) -> tuple[Tree, Array]:
            state, loss = recipe.module.update(be, recipe.settings, state, batch, progress)
            terms = loss if isinstance(loss, dict) else {}
            if len(terms) > MAX_TERMS:
                raise InputError(f"{recipe.name}: a loss may have {MAX_TERMS} named terms at most")
            self._terms = [f"loss_{name}" for name in terms]  # known once this has been traced
            values = [sum(terms.values()) if terms else loss, *terms.values()]
            return state, be.xp.pad(be.xp.stack(values), (0, MAX_TERMS - len(terms)))

        def update_all(states: Tree, batch: Tree, progress: Array) -> tuple[Tree, Array]:
            states, losses = be.vmap(partial(update, progress=progress))(states, batch)
            return states, losses.reshape(-1)

        def stack(*parts: Array) -> Array:
            return (np if isinstance(parts[0], np.ndarray) else be.xp).stack(parts, axis=1)

        def block_of_all(number: int) -> Tree:
            """Each seed gets the batches that it would get alone."""
            return tree_map(stack, *(one.block(number) for one in batches))

        job: tuple[Any, Tree, Batches] = update, models[0].state, batches[0]
        if len(models) > 1:
            states = tree_map(lambda *x: be.xp.stack(x), *(model.state for model in models))
            job = update_all, states, Blocks(batches[0].steps, block_of_all)
        with recipe.script.blamed():
            self.loop = Loop(be, *job, clock, recipe.shards or 1, (len(models) * (1 + MAX_TERMS),))

    def __iter__(self) -> Iterator[dict[str, float]]:
        """Train, pausing now and then to give the mean `loss`, and each term as `loss_NAME`."""
        for totals, steps in self.loop:
            names, each = (
                ["loss", *self._terms],
                np.reshape(totals, (len(self._models), -1)) / steps,
            )
            if not math.isfinite(loss := sum(each[:, 0].tolist())):
                raise self.diverged(f"the loss is not finite ({loss})")
            self.losses = [dict(zip(names, row, strict=False)) for row in each.tolist()]
            yield dict(zip(names, each.mean(axis=0).tolist(), strict=False))

    def hand_back(self) -> None:
        """Give each model a copy of its present state."""
        state = tree_map(np.asarray, self.loop.state)
        for index, model in enumerate(self._models):
            own = tree_map(itemgetter(index), state) if len(self._models) > 1 else state
            model.state = model.backend.put(own)

    def diverged(self, cause: str) -> Diverged:
        return Diverged(
            f"{self._recipe.name}: {cause} by step {self.loop.clock.steps}, so training stopped;"
            " lower the learning rate or look for a division by zero"
        )
