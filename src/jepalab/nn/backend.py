"""The seam between models and array libraries. A backend knows nothing about JEPA."""

import platform
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol

from jepalab.errors import InputError

Array = Any  # an array of the backend in use
Tree = Any  # arrays nested in dicts and lists
Step = Callable[[Tree, Tree], tuple[Tree, Array]]  # (state, inputs) -> (state, loss)
Steps = Callable[[Tree, Tree, int, int], tuple[Tree, Array]]

BACKENDS = ("jax", "mlx")


class Backend(Protocol):
    """What a model may ask of an array library beyond NumPy-like functions."""

    name: str
    xp: Any  # the array namespace
    is_cuda: bool  # whether it has an NVIDIA GPU, where a large batch is nearly free

    @property
    def device(self) -> str:
        """Where arrays live: `cpu`, or the likes of `cuda (NVIDIA H100)`."""

    def put(self, tree: Tree) -> Tree:
        """Copy arrays, NumPy's or this backend's, to one device."""

    def wait(self, tree: Tree) -> None:
        """Return once the arrays are computed."""

    def value_and_grad(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Tree]]:
        """Differentiate a function by its first argument.

        It gives a scalar, or a dict of named scalars whose sum is differentiated.
        """

    def mean_value_and_grad(
        self, function: Callable[[Tree, Tree], Array]
    ) -> Callable[[Tree, Tree], tuple[Array, Tree]]:
        """The same for the mean of `function(weights, shard)` over the first axis of the shards.

        The shards may be computed side by side; the result does not depend on that.
        """

    def each(self, function: Callable[[Array], Array], arrays: Sequence[Array]) -> list[Array]:
        """`function` of each array, which keeps its shape. The devices of a step share the work."""

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Map over the first axis of every argument."""

    def stop_gradient(self, x: Array) -> Array:
        """x, as a constant for `value_and_grad`."""

    def shortcut(self, applies: Array, quick: Callable[[], Tree], sure: Callable[[], Tree]) -> Tree:
        """The result of `sure`, which `quick` also gives if it `applies`.

        Only a CPU gains by branching within a step, so other devices always call `sure`.
        """

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Compile a pure function of trees, in full float32. It takes NumPy arrays too."""

    def compile_rows(self, function: Callable[[Tree, Array], Tree]) -> Callable[..., Tree]:
        """The same for `function(state, rows)` that treats each row alone, so devices can share.

        The result takes the state and a list of equally long pieces, and gives a list.
        """

    def repeat(self, step: Step, shards: int = 1, shape: tuple[int, ...] = ()) -> Steps:
        """Compile `(state, inputs, start, stop) -> (state, summed loss)`, for a loss of this shape.

        It steps through rows `start:stop` of the NumPy arrays in `inputs`, and may reuse the memory
        of the state it is given. With no rows it only compiles. `shards` is how many the step gives
        to `mean_value_and_grad`. The state may come back spread over devices, each of which
        would do all of any other work on it: `put` it first.
        """

    def uniform(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws from [0, 1), a function of the key (two uint32). Backends differ in the draws."""

    def normal(self, key: Array, shape: tuple[int, ...]) -> Array:
        """The same from the standard normal distribution."""

    def split(self, key: Array, count: int) -> Array:
        """Keys [count, 2], for draws that are independent of each other."""

    def matmul(self, x: Array, matrix: Array) -> Array:
        """[..., inputs] times [inputs, outputs], in bfloat16 in training, if that is quicker."""

    def large_matmul(self, x: Array, matrix: Array) -> Array:
        """As `matmul`, for x [rows, inputs] in a step without shards: all cores share the work."""

    def exact_matmul(self, a: Array, b: Array) -> Array:
        """a @ b in float32, even in a training step on a GPU."""

    def conv(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        """Slide a kernel [height, width, inputs, outputs] over x [batch, height, width, inputs].

        Without the widths, it is over time. x is padded with zeros, so that each side of the result
        is that of x over the stride, rounded up. It rounds as `matmul` does.
        """

    def conv_relu(
        self, x: Array, kernel: Array, bias: Array, stride: int = 1, pool: bool = False
    ) -> Array:
        """`conv`, a bias [outputs] and ReLU in one pass. `pool` then halves each side by means."""

    def rms_norm(self, x: Array, eps: float = 1e-5) -> Array:
        """Scale the last axis to a mean square of 1."""

    def rope(self, x: Array) -> Array:
        """Rotate neighbouring pairs of [batch, heads, time, size] by position, base 10,000."""

    def attention(
        self, q: Array, k: Array, v: Array, visible: Array | None = None, causal: bool = False
    ) -> Array:
        """Scaled dot-product attention on [batch, heads, time, size].

        A position attends to those that are `visible` [batch, time]; if `causal`, to no later one.
        With [batch, time, time], each position has its own row of those.
        """


def summed(function: Callable[..., Tree]) -> Callable[..., tuple[Array, Tree]]:
    """A loss that may have named terms, as its total and itself."""

    def total(*arguments: Tree) -> tuple[Array, Tree]:
        loss = function(*arguments)
        return (sum(loss.values()) if isinstance(loss, dict) else loss), loss

    return total


def attended(xp: Any, time: int, visible: Array | None, causal: bool) -> Array | None:
    """The mask [batch, 1, time, time] of `attention`, or a shape that stretches to that."""
    mask = None if visible is None else visible.reshape(len(visible), 1, -1, time)
    if not causal:
        return mask
    earlier = xp.arange(time)[:, None] >= xp.arange(time)
    return earlier if mask is None else earlier & mask


def rectified(xp: Any, x: Array, pool: bool) -> Array:
    """The last steps of `conv_relu`. An odd side loses its last row."""
    x = xp.maximum(x, 0)
    if pool:
        halves = [side // 2 for side in x.shape[1:-1]]
        x = x[:, *(slice(2 * half) for half in halves)]
        x = x.reshape(len(x), *(n for half in halves for n in (half, 2)), -1)
        x = x.mean(axis=tuple(range(2, x.ndim, 2)))
    return x


def margins(sides: Sequence[int], kernel: Sequence[int], stride: int) -> list[tuple[int, int]]:
    """The zeros that `conv` puts before and after each side."""
    added = (max((n - 1) // stride * stride + k - n, 0) for n, k in zip(sides, kernel, strict=True))
    return [(count // 2, count - count // 2) for count in added]


def default_backend() -> str:
    """MLX on Apple Silicon if it works: a sandbox or a headless login may have no Metal."""
    is_apple_silicon = (sys.platform, platform.machine()) == ("darwin", "arm64")
    return "mlx" if is_apple_silicon and not isinstance(_create("mlx"), Exception) else "jax"


def check_backend(name: str | None) -> str:
    if not isinstance(name, str | None) or name not in (None, *BACKENDS):
        raise InputError(f"no backend is called {name!r}; choose {' or '.join(BACKENDS)}")
    return name or default_backend()


def get_backend(name: str | None = None) -> Backend:
    if isinstance(backend := _create(name := check_backend(name)), Exception):
        raise InputError(
            f"the {name} backend does not load ({backend}); `jepalab doctor` shows what works here"
        ) from backend
    return backend


@cache
def _create(name: str) -> Backend | Exception:
    """A failure is remembered too: a compiled library that half loaded must not be loaded again."""
    try:
        backend: Backend = import_module(f"jepalab.nn.{name}_backend").create()
    except (ImportError, RuntimeError) as error:
        return error
    return backend
