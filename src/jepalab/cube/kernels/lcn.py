"""The locally connected net, forward and backward, and its Adam step.

A vector holds eight vertices of eight samples, so a weight is fetched once for eight samples, and
its gradient needs no sum across lanes. Four such tiles go through a depth together, while its
weights are in the cache, and one tap at a time, so that a large cube's one field is too. Field 0 is
the input and field z + 1 the output of depth z; the zero fields before the input are never read.
"""

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats32
from jepalab.cpu.compiling import inlined, inner, kernel
from jepalab.cpu.lanes import Vector, fold, load, sqrt, store, swap, tanh, zeros
from jepalab.cube.kernels.memory import BLOCK, scratch

TILE = 8  # samples
GROUP = 4 * TILE
_WIDE = TILE * BLOCK
_SKEW = 5 * _WIDE  # between fields, or the taps would all fall in the same cache sets

Rows = NDArray[np.intp]


@inlined
def gather(
    total: Vector,
    weights: Floats32,
    at: int,
    fields: Floats32,
    field: int,
    block: int,
    axes: int,
    width: int,
) -> Vector:
    """Add a block's weighted neighbours in one field, whose blocks are `width` apart."""
    own = load(fields, field + block * width, total)
    total += load(weights, at, BLOCK) * swap(own, 1)
    total += load(weights, at + BLOCK, BLOCK) * swap(own, 2)
    total += load(weights, at + 2 * BLOCK, BLOCK) * swap(own, 4)
    for axis in range(3, axes):
        other = load(fields, field + (block ^ (1 << (axis - 3))) * width, total)
        total += load(weights, at + axis * BLOCK, BLOCK) * other
    return total


@inlined
def _place(sample: int, vertex: int, stride: int) -> int:
    """Where a value lies in a field of tiles that are `stride` apart."""
    inside = ((sample & (TILE - 1)) << 3) + (vertex & (BLOCK - 1))
    return (sample >> 3) * stride + (vertex >> 3) * _WIDE + inside


@inner
def _forward(
    weights: Floats32,
    last_tanh: bool,
    inputs: Floats32,
    rows: Rows,
    width: int,
    stack: Floats32,
    slots: int,
) -> None:
    """Run a group of samples. `stack` is a ring of `slots` fields; `width` outputs are wanted."""
    depth, span, blocks, axes, _ = weights.shape
    stride, tiles = blocks * _WIDE + _SKEW, -(-len(rows) // TILE)
    stack[: tiles * stride] = 0
    for sample, row in enumerate(rows):
        for vertex in range(inputs.shape[1]):
            stack[_place(sample, vertex, stride)] = inputs[row, vertex]
    for z in range(depth):
        first_tap, last = max(span - 1 - z, 0), z == depth - 1
        for tile in range(tiles):
            target = ((z + 1) % slots * tiles + tile) * stride
            for tap in range(first_tap, span):
                source = ((z + 1 + tap - span) % slots * tiles + tile) * stride
                for block in range(-(-width // BLOCK) if last else blocks):
                    own = target + block * _WIDE
                    total = zeros(_WIDE) if tap == first_tap else load(stack, own, _WIDE)
                    at = ((z * span + tap) * blocks + block) * axes * BLOCK
                    store(stack, own, gather(total, weights, at, stack, source, block, axes, _WIDE))
            if last_tanh or not last:
                for at in range(target, target + (width * TILE if last else blocks * _WIDE), _WIDE):
                    store(stack, at, tanh(load(stack, at, _WIDE)))


@kernel
def predict(weights: Floats32, last_tanh: bool, inputs: Floats32, outputs: Floats32) -> None:
    depth, span, blocks = weights.shape[:3]
    stride, slots, width = blocks * _WIDE + _SKEW, span + 1, outputs.shape[1]
    stack = scratch(slots * -(-min(len(inputs), GROUP) // TILE) * stride)
    for first in range(0, len(inputs), GROUP):
        rows = np.arange(first, min(first + GROUP, len(inputs)))
        _forward(weights, last_tanh, inputs, rows, width, stack, slots)
        top = depth % slots * -(-len(rows) // TILE) * stride
        for sample, row in enumerate(rows):
            for vertex in range(width):
                outputs[row, vertex] = stack[top + _place(sample, vertex, stride)]


def stack_size(weights: Floats32) -> int:
    """Floats that `add_gradient` needs to work in: every field of a group, and one spare tile."""
    depth, _, blocks = weights.shape[:3]
    return int(((depth + 1) * (GROUP // TILE) + 1) * (blocks * _WIDE + _SKEW))


@kernel
def add_gradient(
    weights: Floats32,
    last_tanh: bool,
    inputs: Floats32,
    targets: Floats32,
    rows: Rows,
    gradient: Floats32,
    stack: Floats32,
) -> float:
    """Add the gradient of half the summed squared error on these rows; return the summed error.

    On the way down, each field is overwritten by the gradient before its tanh.
    """
    depth, span, blocks, axes, _ = weights.shape
    stride, width, error = blocks * _WIDE + _SKEW, targets.shape[1], 0.0
    for first in range(0, len(rows), GROUP):
        group = rows[first : first + GROUP]
        tiles = -(-len(group) // TILE)
        apart = tiles * stride
        _forward(weights, last_tanh, inputs, group, width, stack, depth + 1)
        for sample in range(tiles * TILE):
            for vertex in range(blocks * BLOCK):
                at, slope = depth * apart + _place(sample, vertex, stride), np.float32(0)
                if sample < len(group) and vertex < width:
                    miss = stack[at] - targets[group[sample], vertex]
                    error += miss * miss
                    slope = miss * (np.float32(1) - stack[at] ** 2) if last_tanh else miss
                stack[at] = slope

        for z in range(depth - 1, -1, -1):
            for tile in range(tiles):
                own = (z + 1) * apart + tile * stride
                if z < depth - 1:
                    _pull_back(weights, z, stack, own, apart)
                for tap in range(max(span - 1 - z, 0), span):
                    field = own + (tap - span) * apart
                    for block in range(-(-width // BLOCK) if z == depth - 1 else blocks):
                        at = ((z * span + tap) * blocks + block) * axes * BLOCK
                        delta = load(stack, own + block * _WIDE, _WIDE)
                        x = load(stack, field + block * _WIDE, _WIDE)
                        _add(gradient, at, delta * swap(x, 1))
                        _add(gradient, at + BLOCK, delta * swap(x, 2))
                        _add(gradient, at + 2 * BLOCK, delta * swap(x, 4))
                        for axis in range(3, axes):
                            x = load(stack, field + (block ^ (1 << (axis - 3))) * _WIDE, _WIDE)
                            _add(gradient, at + axis * BLOCK, delta * x)
    return error


@inlined
def _add(gradient: Floats32, at: int, products: Vector) -> None:
    store(gradient, at, load(gradient, at, BLOCK) + fold(products, BLOCK))


@inlined
def _pull_back(weights: Floats32, z: int, stack: Floats32, own: int, apart: int) -> None:
    """Replace one tile of depth z's output by its gradient, from the depths that read it."""
    depth, span, blocks, axes, _ = weights.shape
    step, spare = axes * BLOCK, len(stack) - blocks * _WIDE
    for ahead in range(1, min(span + 1, depth - z)):
        base, field = ((z + ahead) * span + span - ahead) * blocks * step, own + ahead * apart
        for block in range(blocks):
            at = base + block * step
            total = zeros(_WIDE) if ahead == 1 else load(stack, spare + block * _WIDE, _WIDE)
            delta = load(stack, field + block * _WIDE, _WIDE)
            total += swap(load(weights, at, BLOCK), 1) * swap(delta, 1)
            total += swap(load(weights, at + BLOCK, BLOCK), 2) * swap(delta, 2)
            total += swap(load(weights, at + 2 * BLOCK, BLOCK), 4) * swap(delta, 4)
            for axis in range(3, axes):
                other = block ^ (1 << (axis - 3))
                weight = load(weights, base + other * step + axis * BLOCK, BLOCK)
                total += weight * load(stack, field + other * _WIDE, _WIDE)
            store(stack, spare + block * _WIDE, total)
    for at in range(0, blocks * _WIDE, _WIDE):
        total, output = load(stack, spare + at, _WIDE), load(stack, own + at, _WIDE)
        store(stack, own + at, total - total * output * output)


@kernel
def adam(
    weights: Floats32,
    gradients: Floats32,
    moments: Floats32,
    start: int,
    stop: int,
    rate: float,
    step: int,
) -> None:
    """Move `weights.flat[start:stop]` by the sum of the threads' gradients, and clear those."""
    size, rate = weights.size, rate / (1 - 0.9**step)
    unbias = 1 / (1 - 0.999**step)
    for at in range(start, stop, BLOCK):
        gradient = zeros(BLOCK)
        for own in range(at, gradients.size, size):
            gradient += load(gradients, own, BLOCK)
            store(gradients, own, zeros(BLOCK))
        mean = 0.9 * load(moments, at, BLOCK) + 0.1 * gradient
        square = 0.999 * load(moments, size + at, BLOCK) + 0.001 * gradient * gradient
        store(moments, at, mean)
        store(moments, size + at, square)
        store(weights, at, load(weights, at, BLOCK) - rate * mean / (sqrt(square * unbias) + 1e-8))
