"""An encoder with its predictor, whether a recipe's or a plain method's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats32
from jepalab.data.episodes.reading import Episodes
from jepalab.data.items import Indices
from jepalab.errors import InputError
from jepalab.nn.backend import Tree
from jepalab.nn.tree import tree_map
from jepalab.training.recipe import Predictor

MAX_HISTORY, MAX_SIZE = 8, 512
_FEW_ROWS, _MANY_ROWS, _CALL_VALUES, _CHUNK_VALUES = 64, 1024, 2**20, 2**24


@dataclass(frozen=True)
class Dynamics:
    embed: Callable[[NDArray[Any]], Floats32]  # [n, *shape] -> [n, size]
    step: Callable[[Floats32, Floats32], Floats32]  # [n, history, size], [n, values] -> [n, size]
    history: int

    def at(self, episodes: Episodes, rows: Indices) -> Floats32:
        """The embeddings [..., size] of the frames with these numbers."""
        needed, places = np.unique(rows, return_inverse=True)
        count = _CHUNK_VALUES // episodes.frames[0].size + 1
        chunks = (needed[first : first + count] for first in range(0, len(needed), count))
        found = np.concatenate([self.embed(episodes.frames[chunk]) for chunk in chunks])
        return np.asarray(found[places.reshape(rows.shape)])

    def past(self, episodes: Episodes, moments: Indices) -> Floats32:
        return self.at(episodes, episodes.around(moments, self.history - 1, 0))

    def rollout(self, past: Floats32, actions: Floats32) -> Floats32:
        """[n, history, size] and [n, steps, values] -> [n, steps, size]"""
        path = np.concatenate([past, np.empty((*actions.shape[:2], past.shape[2]), "f")], axis=1)
        for step in range(actions.shape[1]):
            now = step + self.history
            path[:, now] = self.step(path[:, step:now], actions[:, step])
        return path[:, self.history :]


def of_recipe(model: Predictor, history: int = MAX_HISTORY) -> Dynamics:
    """A recipe uses as many of the last embeddings as it wants."""

    def embed(frames: NDArray[Any]) -> Floats32:
        most = int(np.clip(_CALL_VALUES // frames[0].size, 1, _MANY_ROWS))
        found = in_pieces(model, "embed", frames, len(frames), (min(most, 4), most))
        if found.ndim != 2 or not 0 < found.shape[1] <= MAX_SIZE:
            raise InputError(f"`embed` must give up to {MAX_SIZE} values for a frame")
        return found

    def step(past: Floats32, actions: Floats32) -> Floats32:
        found = in_pieces(model, "predict", (past, actions), len(past))
        if found.shape != past[:, 0].shape:
            raise InputError("`predict` must give embeddings of the size that `embed` gives")
        return found

    return Dynamics(embed, step, history)


def in_pieces(
    model: Predictor,
    name: str,
    inputs: Tree,
    count: int,
    sizes: tuple[int, int] = (_FEW_ROWS, _MANY_ROWS),
) -> Floats32:
    """In one of two sizes, since each is compiled."""
    rows, found = sizes[count > 4 * sizes[0]], []
    for first in range(0, count, rows):
        piece = np.minimum(np.arange(first, first + rows), count - 1)
        found.append(model.call(name, tree_map(lambda x: x[piece], inputs))[0])  # noqa: B023
        if found[-1].shape[:1] != (rows,):
            raise InputError(f"`{name}` must give one row for each input")
    return np.concatenate(found, dtype=np.float32)[:count]
