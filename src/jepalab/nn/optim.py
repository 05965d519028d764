"""Optimisers and schedules. Schedules run on `progress`, the fraction of the budget spent."""

import math
from collections.abc import Callable

import numpy as np

from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import map_with_path, tree_map


def init_adamw(weights: Tree) -> Tree:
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
