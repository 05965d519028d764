"""The `fast` recipes' regressor: ridge, plus a gated MLP between principal components."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab import linear
from jepalab.arrays import Floats, Floats32
from jepalab.cube.lcn import Watch
from jepalab.measures import mse
from jepalab.nn import layers, optim
from jepalab.nn.backend import Array, Backend, Tree, get_backend
from jepalab.nn.tree import tree_map
from jepalab.training.loop import Blocks, Clock, Loop

WIDTH, HIDDEN, DEPTH = 64, 128, 6
INPUTS, OUTPUTS = 64, 64  # principal components, at most
BATCH, SHARDS, RATE, DECAY = 512, 2, 0.008, 0.02
_BLOCK = 100  # steps between looks at the validation error


@dataclass(frozen=True)
class Fitted:
    ridge: linear.Affine
    correction: Callable[[Floats], Floats]
    samples: int
    description: str

    def __call__(self, x: Floats) -> Floats:
        return self.ridge(x) + self.correction(x)


def fit(
    chunks: Iterable[tuple[Floats32, Floats32]],
    validation: tuple[Floats32, Floats32],
    steps: int,
    seed: int,
    watch: Watch | None = None,
) -> Fitted:
    """Learn y from x. The linear parts are fitted on the first chunk; the best check is kept."""
    first = next(rest := iter(chunks))
    ridge = linear.ridge(first, validation)
    variances, axes = linear.principal_axes(first[0])
    # Half way to white: the faint components matter, but they are also the least linear.
    matrix = axes[:, :INPUTS] * (variances[:INPUTS] + 1e-20) ** -0.25
    matrix /= np.sqrt(((first[0] - first[0].mean(axis=0)) @ matrix).var()) + 1e-20
    inward = linear.Affine(matrix, -first[0].mean(axis=0) @ matrix)
    variances, axes = linear.principal_axes(first[1] - ridge(first[0]))
    outward, scale = axes[:, :OUTPUTS], variances[:OUTPUTS].mean() ** 0.5 + 1e-20

    def reduced(x: Floats32, y: Floats32) -> Floats32:
        return np.hstack([inward(x), (y - ridge(x)) @ outward / scale], dtype=np.float32)

    with threadpool_limits(1, "blas"):  # its idle threads would spin on the cores at work
        pool = np.concatenate([reduced(*chunk) for chunk in itertools.chain([first], rest)])
    be = get_backend("jax")
    weights = _train(be, pool, reduced(*validation), matrix.shape[1], steps, seed, watch)
    apply = be.compile(partial(_network, be))
    description = (
        f"ridge plus a gated MLP ({DEPTH} blocks of width {WIDTH}) on {matrix.shape[1]} principal"
        f" components, AdamW, {steps:,} steps of {BATCH}"
    )
    return Fitted(
        ridge,
        lambda x: np.asarray(apply(weights, inward(x))) @ outward.T * scale,
        len(pool),
        description,
    )


def _network(be: Backend, weights: Tree, x: Array) -> Array:
    x = x @ weights["in"] + weights["bias"]
    for block in weights["blocks"]:
        x = layers.gated_block(be, block, x)
    return x @ weights["out"]


def _train(
    be: Backend,
    pool: Floats32,
    held: Floats32,
    inputs: int,
    steps: int,
    seed: int,
    watch: Watch | None,
) -> Tree:
    """Rows of `pool` and `held` are `inputs` inputs and then the targets."""
    rng = np.random.default_rng([seed, 106])
    best = {
        "in": layers.linear(rng, inputs, WIDTH),
        "bias": layers.normal(rng, WIDTH, std=0.3),
        "blocks": [layers.init_gated_block(rng, WIDTH, HIDDEN) for _ in range(DEPTH)],
        "out": np.zeros((WIDTH, pool.shape[1] - inputs), np.float32),
    }

    def loss(weights: Tree, rows: Array) -> Array:
        return ((_network(be, weights, rows[:, :inputs]) - rows[:, inputs:]) ** 2).mean()

    def update(state: Tree, rows: Array, progress: Array) -> tuple[Tree, Array]:
        value, gradients = be.mean_value_and_grad(loss)(state[0], rows)
        rate = RATE * optim.trapezoid(be, progress, 0.03, 0.8)
        moved = optim.adamw(be, state[0], gradients, state[1], lambda _: (rate, DECAY), (0.9, 0.99))
        return moved, value

    def block(_: int) -> Floats32:
        return pool.take(rng.integers(len(pool), size=(_BLOCK, SHARDS, BATCH // SHARDS)), axis=0)

    state, clock = be.put((best, optim.init_adamw(best))), Clock(None, steps)
    loop = Loop(be, update, state, Blocks(_BLOCK, block), clock, SHARDS)
    check, least = be.compile(loss), mse(0, held[:, inputs:])
    for _ in loop:
        if clock.finished or not clock.steps % _BLOCK:
            weights = tree_map(np.array, loop.state[0])
            if (error := float(check(weights, held))) < least:
                best, least = weights, error
            if watch:
                watch(clock.steps / steps, error)
    return best
