"""The encoder and the LCN through an array backend, which is how they run on a GPU."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from jepalab.arrays import Floats32
from jepalab.cube import definition
from jepalab.nn import optim
from jepalab.nn.backend import Array, Tree, get_backend
from jepalab.training.loop import Blocks, Clock, Loop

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


def train(
    backend: str,
    weights: Floats32,
    last_tanh: bool,
    samples: tuple[Floats32, Floats32],
    batch: int,
    epochs: int,
    plan: Callable[[int], tuple[Any, list[float]]],
) -> Iterator[tuple[float, Array]]:
    """Adam on an LCN's weights, with the data on the device.

    `plan` gives an epoch's order and rates. After it come its summed squared error and the weights.
    """
    be, (x, y), steps = get_backend(backend), samples, -(-len(samples[0]) // batch)

    def block(epoch: int) -> Tree:
        order, rates = plan(epoch)
        rows = np.pad(order, (0, -len(order) % batch), constant_values=-1).astype(np.int32)
        return rows.reshape(-1, batch), np.array(rates, np.float32)

    def update(state: Tree, given: Tree, _: Array) -> tuple[Tree, Array]:
        rows, rate = given  # a short last batch is filled with -1

        def loss(weights: Array) -> Array:
            outputs = definition.lcn(be.xp, weights, state["x"][rows], last_tanh)
            errors = (outputs[:, : y.shape[1]] - state["y"][rows]) * (rows >= 0)[:, None]
            return 0.5 * (errors**2).sum()

        value, gradient = be.value_and_grad(loss)(state["weights"])
        moved = optim.adamw(be, state["weights"], gradient, state["moments"], lambda _: (rate, 0))
        return state | {"weights": moved[0], "moments": moved[1]}, 2 * value

    state = be.put({"weights": weights, "moments": optim.init_adamw(weights), "x": x, "y": y})
    loop, error = Loop(be, update, state, Blocks(steps, block), Clock(None, epochs * steps)), 0.0
    for loss, _ in loop:
        error += loss
        if not loop.clock.steps % steps:
            yield error, loop.state["weights"]
            error = 0.0
