"""The MLX backend."""

import os
from collections.abc import Callable, Sequence
from operator import itemgetter

import mlx.core as mx
import numpy as np

from jepalab.nn.backend import (
    Array,
    Backend,
    Step,
    Steps,
    Tree,
    attended,
    margins,
    rectified,
    summed,
)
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
        def differentiated(*arguments: Tree) -> tuple[Array, Tree]:
            (_, loss), gradients = mx.value_and_grad(summed(function))(*arguments)
            return loss, gradients

        return differentiated

    def mean_value_and_grad(
        self, function: Callable[[Tree, Tree], Array]
    ) -> Callable[[Tree, Tree], tuple[Array, Tree]]:
        def mean(weights: Tree, shards: Tree) -> Array:
            count = len(next(iter(flatten(shards).values())))
            parts = (tree_map(itemgetter(index), shards) for index in range(count))
            return tree_map(lambda *x: sum(x) / count, *(function(weights, x) for x in parts))

        return self.value_and_grad(mean)

    def each(self, function: Callable[[Array], Array], arrays: Sequence[Array]) -> list[Array]:
        return list(map(function, arrays))

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        def mapped(*arguments: Tree) -> Tree:
            # A loop, since MLX's own vmap lacks rules for some of its fused operations.
            count = len(next(iter(flatten(arguments).values())))
            results = (function(*tree_map(itemgetter(index), arguments)) for index in range(count))
            return tree_map(lambda *parts: mx.stack(list(parts)), *results)

        return mapped

    def stop_gradient(self, x: Array) -> Array:
        return mx.stop_gradient(x)

    def shortcut(self, applies: Array, quick: Callable[[], Tree], sure: Callable[[], Tree]) -> Tree:
        return sure()

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        compiled = mx.compile(function) if self.compiles else function
        return lambda *arguments: compiled(*self.put(arguments))

    def compile_rows(self, function: Callable[[Tree, Array], Tree]) -> Callable[..., Tree]:
        compiled = self.compile(function)
        return lambda state, pieces: [compiled(state, rows) for rows in pieces]

    def repeat(self, step: Step, shards: int = 1, shape: tuple[int, ...] = ()) -> Steps:
        compiled = self.compile(step)

        def steps(state: Tree, inputs: Tree, start: int, stop: int) -> tuple[Tree, Array]:
            total = mx.zeros(shape)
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

    def normal(self, key: Array, shape: tuple[int, ...]) -> Array:
        return mx.random.normal(shape=shape, key=key)

    def split(self, key: Array, count: int) -> Array:
        return mx.random.split(key, count)

    def matmul(self, x: Array, matrix: Array) -> Array:
        return x @ matrix

    large_matmul = exact_matmul = matmul

    def conv(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        padded = mx.pad(x, [(0, 0), *margins(x.shape[1:-1], kernel.shape[:-2], stride), (0, 0)])
        return (mx.conv2d if x.ndim == 4 else mx.conv1d)(padded, mx.moveaxis(kernel, -1, 0), stride)

    def conv_relu(
        self, x: Array, kernel: Array, bias: Array, stride: int = 1, pool: bool = False
    ) -> Array:
        return rectified(mx, self.conv(x, kernel, stride) + bias, pool)

    def rms_norm(self, x: Array, eps: float = 1e-5) -> Array:
        return mx.fast.rms_norm(x, None, eps)

    def rope(self, x: Array) -> Array:
        return mx.fast.rope(x, x.shape[-1], traditional=True, base=10_000.0, scale=1.0, offset=0)

    def attention(
        self, q: Array, k: Array, v: Array, visible: Array | None = None, causal: bool = False
    ) -> Array:
        mask = attended(mx, q.shape[-2], visible, causal)
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)


def create() -> Backend:
    """Raises RuntimeError if Metal cannot be reached, unless importing MLX has failed already."""
    os.environ.setdefault("MLX_ENABLE_TF32", "0")  # the newest GPUs would round the factors
    mx.eval(mx.ones(1) + 1)
    return MlxBackend()
