"""Several seeds of one recipe as one trainee, so that a GPU trains them all at once."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from jepalab.code.loop import Trainee
from jepalab.nn.backend import Array, Tree
from jepalab.nn.tree import tree_map


class Stack(Trainee):
    """Each member gets the steps and the batches that it would get alone."""

    def __init__(self, members: Sequence[Trainee]) -> None:
        super().__init__(members[0].model, members[0].batcher)
        self._members = members
        self.state = tree_map(lambda *x: self.backend.xp.stack(x), *(m.state for m in members))

    def block(self, number: int) -> Tree:
        def stack(*parts: Array) -> Array:
            xp = np if isinstance(parts[0], np.ndarray) else self.backend.xp
            return xp.stack(parts, axis=1)

        return tree_map(stack, *(member.block(number) for member in self._members))

    def update(self, state: Tree, batch: Tree, progress: Array) -> tuple[Tree, Array]:
        state, losses = self.backend.vmap(partial(super().update, progress=progress))(state, batch)
        return state, losses.mean()

    def hand_back(self) -> None:
        states = tree_map(np.asarray, self.state)
        for index, member in enumerate(self._members):
            member.model.state = self.backend.put(tree_map(itemgetter(index), states))

    def embeddings(self, block: Tree) -> Array:
        return super().embeddings(tree_map(lambda x: x[:, 0], block))
