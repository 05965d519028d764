"""The encoder and the LCN through an array backend, which is how they run on a GPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from jepalab.arrays import Floats32
from jepalab.cube import definition
from jepalab.nn import optim
from jepalab.nn.backend import Array, Tree, get_backend

_CHUNK = 2**23  # values of input on the device at once


def encode(
    backend: str, reservoir: Tree, fields: Floats32, passes: int, leak: float, width: int
) -> Floats32:
    be = get_backend(backend)
    return _in_chunks(
        _encoder(backend, passes, leak, width), be.put(reservoir), fields, width, fields.shape[1]
    )


def predict(
    backend: str, weights: Floats32, last_tanh: bool, inputs: Floats32, width: int
) -> Floats32:
    be = get_backend(backend)
    return _in_chunks(
        _net(backend, last_tanh, width), be.put(weights), inputs, width, weights.shape[-1]
    )


@cache
def _encoder(backend: str, passes: int, leak: float, width: int) -> Callable[..., Array]:
    be = get_backend(backend)
    return be.compile(
        lambda weights, x: definition.encode(be.xp, weights, x, passes, leak)[:, :width]
    )


@cache
def _net(backend: str, last_tanh: bool, width: int) -> Callable[..., Array]:
    be = get_backend(backend)
    return be.compile(lambda weights, x: definition.lcn(be.xp, weights, x, last_tanh)[:, :width])


def _in_chunks(
    function: Callable[..., Array], weights: Tree, rows: Floats32, width: int, size: int
) -> Floats32:
    """Chunks are padded to a power of 4, so that few shapes are compiled."""
    outputs = np.empty((len(rows), width), np.float32)
    chunk = min(max(_CHUNK // size, 1), 4 ** -(-max(len(rows) - 1, 1).bit_length() // 2))
    pending: list[tuple[Floats32, Array]] = []
    for first in range(0, len(rows), chunk):
        part = rows[first : first + chunk]
        part = part if len(part) == chunk else np.pad(part, [(0, chunk - len(part)), (0, 0)])
        pending.append((outputs[first : first + chunk], function(weights, part)))
        # One chunk is fetched while the next is computed.
        while len(pending) > (first + chunk < len(rows)):
            target, result = pending.pop(0)
            target[:] = np.asarray(result)[: len(target)]
    return outputs


class Trainer:
    """Adam on an LCN's weights, with the data on the device and an epoch's steps in one call."""

    def __init__(
        self,
        backend: str,
        weights: Floats32,
        last_tanh: bool,
        inputs: Floats32,
        targets: Floats32,
        batch: int,
    ) -> None:
        be = get_backend(backend)
        self._batch = batch
        self._state = be.put(
            {"weights": weights, "moments": optim.init_adamw(weights), "x": inputs, "y": targets}
        )

        def step(state: Tree, given: Tree) -> tuple[Tree, Array]:
            rows, rate = given  # a short last batch is filled with -1

            def loss(weights: Array) -> Array:
                outputs = definition.lcn(be.xp, weights, state["x"][rows], last_tanh)
                errors = (outputs[:, : targets.shape[1]] - state["y"][rows]) * (rows >= 0)[:, None]
                return 0.5 * (errors**2).sum()

            value, gradient = be.value_and_grad(loss)(state["weights"])
            moved = optim.adamw(
                be, state["weights"], gradient, state["moments"], lambda _: (rate, 0)
            )
            return state | {"weights": moved[0], "moments": moved[1]}, 2 * value

        self._steps = be.repeat(step)

    def epoch(self, order: Any, rates: list[float]) -> float:
        """The summed squared error along the way."""
        rows = np.pad(order, (0, -len(order) % self._batch), constant_values=-1).astype(np.int32)
        given = rows.reshape(-1, self._batch), np.array(rates, np.float32)
        self._state, error = self._steps(self._state, given, 0, len(rates))
        return float(error)

    @property
    def weights(self) -> Floats32:
        return np.array(self._state["weights"])
