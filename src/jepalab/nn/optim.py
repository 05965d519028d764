"""Optimisers and schedules. Schedules run on `progress`, the fraction of the budget spent."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np

from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import flatten, map_with_path, tree_map

_MOMENTUM, _VECTOR_RATE = 0.9, 0.07
_MOST_COLUMNS = 128  # orthogonalised together; the cost grows with their cube


def init_adamw(weights: Tree) -> Tree:
    """The first `moments` of `adamw`."""
    zeros = tree_map(np.zeros_like, weights)
    return {"steps": np.zeros((), np.int32), "mean": zeros, "square": zeros}


def adamw(
    be: Backend,
    weights: Tree,
    gradients: Tree,
    moments: Tree,
    rates: Callable[[str], tuple[Array, float]],
    betas: tuple[float, float] = (0.9, 0.999),
) -> tuple[Tree, Tree]:
    """One step: new weights and moments. `rates(path)` gives a leaf's rate and weight decay."""
    first, second = betas
    steps = moments["steps"] + 1
    mean = tree_map(lambda m, g: first * m + (1 - first) * g, moments["mean"], gradients)
    square = tree_map(lambda s, g: second * s + (1 - second) * g * g, moments["square"], gradients)
    unbias_mean, unbias_square = 1 / (1 - first**steps), 1 / (1 - second**steps)

    def move(path: str, weight: Array, m: Array, s: Array) -> Array:
        rate, decay = rates(path)
        direction = m / (be.xp.sqrt(s * unbias_square) + 1e-8)
        return weight * (1 - rate * decay) - rate * unbias_mean * direction

    moments = {"steps": steps, "mean": mean, "square": square}
    return map_with_path(move, weights, mean, square), moments


def ema(average: Tree, weights: Tree, tau: float) -> Tree:
    """Move an exponential moving average one step towards the weights."""
    return tree_map(lambda old, new: tau * old + (1 - tau) * new, average, weights)


def trapezoid(be: Backend, progress: Array, warmup: float, cooldown: float) -> Array:
    """Up from 0 to 1 over the first `warmup` of the budget, and down over the last `cooldown`."""
    ramps = be.xp.minimum(progress / max(warmup, 1e-9), (1 - progress) / max(cooldown, 1e-9))
    return be.xp.clip(ramps, 0, 1)


def cosine_trapezoid(be: Backend, progress: Array, warmup: float, cooldown: float) -> Array:
    """As `trapezoid`, with half a cosine wave for the way down."""
    down = 0.5 - 0.5 * be.xp.cos(math.pi * trapezoid(be, progress, 0, cooldown))
    return trapezoid(be, progress, warmup, 0) * down


def muon(
    be: Backend, weights: Tree, gradients: Tree, momentum: Tree, rate: Array, decay: float
) -> tuple[Tree, Tree]:
    """One step of Muon: new weights and momentum, which starts as zeros like the weights.

    A matrix or a kernel moves equally far along all directions of its gradient, and so learns in
    far fewer steps than with AdamW. A vector moves by a set share of the rate.
    """
    momentum = tree_map(lambda m, g: _MOMENTUM * m + g, momentum, gradients)
    ahead = tree_map(lambda m, g: _MOMENTUM * m + g, momentum, gradients)
    blocks = {path: _blocks(x) for path, x in flatten(ahead).items() if x.ndim >= 2}
    done = iter(be.each(partial(_orthogonalised, be), [*chain(*blocks.values())]))
    matrices = {
        path: be.xp.concatenate([next(done) for _ in x], axis=1) for path, x in blocks.items()
    }

    def move(path: str, weight: Array, x: Array) -> Array:
        if weight.ndim < 2:
            direction = be.rms_norm(x.reshape(-1), 1e-24).reshape(weight.shape)
            return weight - _VECTOR_RATE * rate * direction
        (inputs, outputs), direction = matrices[path].shape, matrices[path].reshape(weight.shape)
        return weight * (1 - rate * decay) - rate * max(outputs / inputs, 1) ** 0.5 * direction

    return map_with_path(move, weights, ahead), momentum


def _blocks(kernel: Array) -> list[Array]:
    """As a matrix [inputs, outputs], cut into the parts that are orthogonalised."""
    inputs, outputs = (matrix := kernel.reshape(-1, kernel.shape[-1])).shape
    step = outputs if inputs <= _MOST_COLUMNS else _MOST_COLUMNS
    return [matrix[:, at : at + step] for at in range(0, outputs, step)]


def _orthogonalised(be: Backend, matrix: Array) -> Array:
    """With its larger singular values brought near to 1, by three rounds of Newton-Schulz.

    They run on the smaller Gram matrix, and are applied to the matrix once.
    """
    is_tall = matrix.shape[0] >= matrix.shape[1]
    matrix = matrix / (be.xp.abs(matrix).max() + 1e-30)
    gram = be.exact_matmul(matrix.T, matrix) if is_tall else be.exact_matmul(matrix, matrix.T)
    square = be.xp.sqrt((gram * gram).sum()) + 1e-12  # at least the largest singular value's
    gram, factor, times = gram / square, None, be.exact_matmul
    for _ in range(3):
        step = 3.4445 * be.xp.eye(len(gram)) - 4.775 * gram + 2.0315 * times(gram, gram)
        gram = times(times(step, gram), step)
        factor = step if factor is None else times(factor, step)
    return (be.matmul(matrix, factor) if is_tall else be.matmul(factor, matrix)) * square**-0.5
