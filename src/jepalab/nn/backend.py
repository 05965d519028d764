"""The seam between models and array libraries. A backend knows nothing about JEPA."""

from collections.abc import Callable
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

    @property
    def device(self) -> str:
        """Where arrays live, such as `cpu`."""

    def put(self, tree: Tree) -> Tree:
        """Copy NumPy arrays to the device."""

    def wait(self, tree: Tree) -> None:
        """Return once the arrays are computed."""

    def value_and_grad(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Tree]]:
        """Differentiate a scalar function by its first argument."""

    def mean_value_and_grad(
        self, function: Callable[[Tree, Tree], Array]
    ) -> Callable[[Tree, Tree], tuple[Array, Tree]]:
        """The same for the mean of `function(weights, shard)` over the first axis of the shards.

        The shards may be computed side by side; the result does not depend on that.
        """

    def stop_gradient(self, x: Array) -> Array: ...

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Compile a pure function of trees. The result takes NumPy arrays too."""

    def repeat(self, step: Step, shards: int = 1) -> Steps:
        """Compile `(state, inputs, start, stop) -> (state, summed loss)`.

        It steps through rows `start:stop` of the NumPy arrays in `inputs`, and may reuse the memory
        of the state it is given. With no rows it only compiles. `shards` is how many the step gives
        to `mean_value_and_grad`.
        """

    def uniform(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws from [0, 1), a function of the key (two uint32). Backends differ in the draws."""

    def rms_norm(self, x: Array, eps: float = 1e-5) -> Array:
        """Scale the last axis to a mean square of 1."""

    def rope(self, x: Array) -> Array:
        """Rotate neighbouring pairs of [batch, heads, time, size] by position, base 10,000."""

    def attention(self, q: Array, k: Array, v: Array, visible: Array) -> Array:
        """Scaled dot-product attention on [batch, heads, time, size]; `visible` [batch, time]."""


@cache
def get_backend(name: str = "jax") -> Backend:
    if name not in BACKENDS:
        raise InputError(f"no backend is called {name!r}; choose {' or '.join(BACKENDS)}")
    try:
        backend: Backend = import_module(f"jepalab.nn.{name}_backend").create()
    except ImportError as error:
        raise InputError(
            f"the {name} backend does not load ({error}); for MLX, install jepalab's `mlx` extra"
        ) from error
    return backend
