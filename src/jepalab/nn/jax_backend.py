"""The JAX backend."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jepalab.folders import cache_folder
from jepalab.nn.backend import Array, Backend, Step, Steps, Tree


class JaxBackend:
    name = "jax"
    xp: object = jnp

    @property
    def device(self) -> str:
        return str(jax.default_backend())

    def put(self, tree: Tree) -> Tree:
        # A step overwrites its state in place, so no leaf may share memory with NumPy or a twin.
        return jax.device_put(jax.tree.map(np.array, tree))

    def wait(self, tree: Tree) -> None:
        jax.block_until_ready(tree)

    def value_and_grad(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Tree]]:
        return jax.value_and_grad(function)

    def stop_gradient(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        return jax.jit(function)

    def repeat(self, step: Step) -> Steps:
        def steps(state: Tree, inputs: Tree, start: int, stop: int) -> tuple[Tree, Array]:
            def body(index: Array, carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
                state, loss = step(carry[0], jax.tree.map(lambda rows: rows[index], inputs))
                return state, carry[1] + loss

            state, total = jax.lax.fori_loop(start, stop, body, (state, jnp.zeros(())))
            return state, total

        return jax.jit(steps, donate_argnums=0)

    def uniform(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape)

    def rms_norm(self, x: Array, eps: float = 1e-5) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + eps)

    def rope(self, x: Array) -> Array:
        time, size = x.shape[-2:]
        angle = np.outer(np.arange(time), 10_000 ** -(np.arange(0, size, 2) / size))
        cos, sin = (np.repeat(f(angle), 2, axis=1).astype(np.float32) for f in (np.cos, np.sin))
        # Swapping neighbours by a matrix keeps memory contiguous; strided slices are slower.
        swap = np.kron(np.eye(size // 2), [[0, 1], [-1, 0]]).astype(np.float32)
        return x * cos + (x @ swap) * sin

    def attention(self, q: Array, k: Array, v: Array, visible: Array) -> Array:
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        return jax.nn.softmax(jnp.where(visible[:, None, None], scores, -1e30)) @ v


def create() -> Backend:
    """Keep compiled programs on disk, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := cache_folder("jax")):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return JaxBackend()
