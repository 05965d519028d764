"""The MLX backend."""

import os
from collections.abc import Callable
from operator import itemgetter

import mlx.core as mx
import numpy as np

from jepalab.nn.backend import Array, Backend, Step, Steps, Tree
from jepalab.nn.tree import flatten, tree_map


class MlxBackend:
    name = "mlx"
    xp: object = mx
    is_cuda = False

    def __init__(self) -> None:
        # On a CPU, MLX compiles by calling a C++ compiler for each kernel: slow, and often absent.
        self.compiles = self.device != "cpu"

    @property
    def device(self) -> str:
        return str(mx.default_device().type.name)

    def put(self, tree: Tree) -> Tree:
        return tree_map(lambda x: x if isinstance(x, mx.array) else mx.array(np.array(x)), tree)

    def wait(self, tree: Tree) -> None:
        mx.eval(tree)

    def value_and_grad(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Tree]]:
        return mx.value_and_grad(function)

    def mean_value_and_grad(
        self, function: Callable[[Tree, Tree], Array]
    ) -> Callable[[Tree, Tree], tuple[Array, Tree]]:
        def mean(weights: Tree, shards: Tree) -> Array:
            count = len(next(iter(flatten(shards).values())))
            parts = (tree_map(itemgetter(index), shards) for index in range(count))
            return sum(function(weights, part) for part in parts) / count

        return mx.value_and_grad(mean)

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        def mapped(*arguments: Tree) -> Tree:
            # A loop, since MLX's own vmap lacks rules for some of its fused operations.
            count = len(next(iter(flatten(arguments).values())))
            results = (function(*tree_map(itemgetter(index), arguments)) for index in range(count))
            return tree_map(lambda *parts: mx.stack(list(parts)), *results)

        return mapped

    def stop_gradient(self, x: Array) -> Array:
        return mx.stop_gradient(x)

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        compiled = mx.compile(function) if self.compiles else function
        return lambda *arguments: compiled(*self.put(arguments))

    def repeat(self, step: Step, shards: int = 1) -> Steps:
        compiled = self.compile(step)

        def steps(state: Tree, inputs: Tree, start: int, stop: int) -> tuple[Tree, Array]:
            total = mx.zeros(())
            if start == stop:
                mx.eval(compiled(state, tree_map(itemgetter(0), inputs)))
            for index in range(start, stop):
                state, loss = compiled(state, tree_map(itemgetter(index), inputs))
                total = total + loss
                # Evaluation is lazy: without this the graph would grow with every step.
                mx.async_eval(state, total)
            return state, total

        return steps

    def uniform(self, key: Array, shape: tuple[int, ...]) -> Array:
        return mx.random.uniform(shape=shape, key=key)

    def rms_norm(self, x: Array, eps: float = 1e-5) -> Array:
        return mx.fast.rms_norm(x, None, eps)

    def rope(self, x: Array) -> Array:
        return mx.fast.rope(x, x.shape[-1], traditional=True, base=10_000.0, scale=1.0, offset=0)

    def attention(self, q: Array, k: Array, v: Array, visible: Array) -> Array:
        return mx.fast.scaled_dot_product_attention(
            q, k, v, scale=q.shape[-1] ** -0.5, mask=visible[:, None, None]
        )


def create() -> Backend:
    """Raises RuntimeError if Metal cannot be reached, unless importing MLX has failed already."""
    os.environ.setdefault("MLX_ENABLE_TF32", "0")  # the newest GPUs would round the factors
    mx.eval(mx.ones(1) + 1)
    return MlxBackend()
