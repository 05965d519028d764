"""The JAX backend."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jepalab.caches import cache_folder, trim
from jepalab.machine import has_bfloat16, limit_libraries, thread_count, usable_cores
from jepalab.nn.backend import Array, Backend, Step, Steps, Tree, attended, rectified, summed

_AXIS = "shard"
_MOST_CPU_DEVICES = 8
_CACHE_TROUBLE = re.compile("Error (reading|writing) persistent compilation cache")
_DEVICES = ContextVar("devices", default=0)  # that a step being traced will run on; 0 for no step
_MAPPED = ContextVar("mapped", default=False)


class JaxBackend:
    name = "jax"
    xp: object = jnp

    def __init__(self) -> None:
        self.is_cuda = self.device.startswith("cuda")
        # For the matrix products of training steps; weights and sums stay float32.
        capability = getattr(jax.devices()[0], "compute_capability", "0")
        self.bfloat16 = self.is_cuda and float(capability) >= 8

    @property
    def device(self) -> str:
        if jax.default_backend() != "gpu":
            return str(jax.default_backend())
        return f"{str(jax.devices()[0]).partition(':')[0]} ({jax.devices()[0].device_kind})"

    def put(self, tree: Tree) -> Tree:
        # A step overwrites its state in place, so no leaf may share memory with NumPy or a twin.
        return jax.tree.map(lambda x: jax.device_put(np.array(x)).block_until_ready(), tree)

    def wait(self, tree: Tree) -> None:
        jax.block_until_ready(tree)

    def value_and_grad(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Tree]]:
        def differentiated(*arguments: Tree) -> tuple[Array, Tree]:
            (_, loss), gradients = jax.value_and_grad(summed(function), has_aux=True)(*arguments)
            return loss, gradients

        return differentiated

    def mean_value_and_grad(
        self, function: Callable[[Tree, Tree], Array]
    ) -> Callable[[Tree, Tree], tuple[Array, Tree]]:
        @self.value_and_grad
        def local(weights: Tree, shards: Tree) -> Array:
            if len(jax.tree.leaves(shards)[0]) == 1:  # plain matrix products are the quickest
                return function(weights, jax.tree.map(itemgetter(0), shards))
            return jax.tree.map(jnp.mean, jax.vmap(function, (None, 0))(weights, shards))

        def mean(weights: Tree, shards: Tree) -> Tree:
            count, devices = len(jax.tree.leaves(shards)[0]), _DEVICES.get()
            if devices <= 1 or count % devices:
                return local(weights, shards)
            size = count // devices
            first = jax.lax.axis_index(_AXIS) * size
            own = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), shards)
            # As one vector, so that the devices wait for each other once a step.
            flat, rebuild = ravel_pytree(local(weights, own))
            return rebuild(jax.lax.pmean(flat, _AXIS))

        return mean

    def each(self, function: Callable[[Array], Array], arrays: Sequence[Array]) -> list[Array]:
        if (devices := _DEVICES.get()) <= 1 or not arrays:
            return list(map(function, arrays))
        loads, owners = np.zeros(devices), {}
        for at in np.argsort([-x.size for x in arrays]):  # to the device with the least so far
            owners[at] = loads.argmin()
            loads[owners[at]] += arrays[at].size + min(arrays[at].shape) ** 3 / 32

        def part(device: int) -> Array:
            own = (owners[at] == device for at in range(len(arrays)))
            found = [
                function(x) if y else jnp.zeros_like(x) for x, y in zip(arrays, own, strict=True)
            ]
            return ravel_pytree(found)[0]

        flat = jax.lax.switch(jax.lax.axis_index(_AXIS), [partial(part, n) for n in range(devices)])
        return list(ravel_pytree(arrays)[1](jax.lax.psum(flat, _AXIS)))

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        def mapped(*arguments: Tree) -> Tree:
            token = _MAPPED.set(True)
            try:
                return jax.vmap(function)(*arguments)
            finally:
                _MAPPED.reset(token)

        return mapped

    def stop_gradient(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def shortcut(self, applies: Array, quick: Callable[[], Tree], sure: Callable[[], Tree]) -> Tree:
        if self.device != "cpu" or _MAPPED.get():  # under `vmap`, both would be computed
            return sure()
        return jax.lax.cond(applies, quick, sure)

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        def exact(*arguments: Tree) -> Tree:
            # Unless told, recent GPUs keep only 10 bits of each factor (TF32).
            with jax.default_matmul_precision("float32"):
                return function(*arguments)

        return jax.jit(exact)

    def compile_rows(self, function: Callable[[Tree, Array], Tree]) -> Callable[..., Tree]:
        whole, compiled = PartitionSpec(), {}

        def run(state: Tree, pieces: Sequence[Array]) -> list[Tree]:
            if (mesh := _mesh(len(pieces[0]))) not in compiled:
                specs: Any = {"in_specs": (whole, own := PartitionSpec(_AXIS)), "out_specs": own}
                shared = mesh and jax.shard_map(function, mesh=mesh, check_vma=False, **specs)
                compiled[mesh] = self.compile(shared or function)
            state = jax.device_put(state, NamedSharding(mesh, whole)) if mesh else state
            return [compiled[mesh](state, rows) for rows in pieces]

        return run

    def repeat(self, step: Step, shards: int = 1, shape: tuple[int, ...] = ()) -> Steps:
        def steps(state: Tree, inputs: Tree, start: int, stop: int) -> tuple[Tree, Array]:
            def body(index: Array, carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
                state, loss = step(carry[0], jax.tree.map(lambda rows: rows[index], inputs))
                return state, carry[1] + loss

            token = _DEVICES.set(mesh.size if mesh else 1)
            try:
                with jax.default_matmul_precision("BF16_BF16_F32" if self.bfloat16 else None):
                    state, total = jax.lax.fori_loop(start, stop, body, (state, jnp.zeros(shape)))
            finally:
                _DEVICES.reset(token)
            return state, total

        compiled, everywhere = jax.jit(steps, donate_argnums=0), None
        if mesh := _mesh(shards):
            # Each device runs the whole step on its own copy. They share only the gradient.
            whole = PartitionSpec()
            each = jax.shard_map(steps, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
            compiled, everywhere = jax.jit(each, donate_argnums=0), NamedSharding(mesh, whole)

        def spread(x: Array) -> Array:
            return x if x.sharding == everywhere else jax.device_put(x, everywhere)

        def run(state: Tree, inputs: Tree, start: int, stop: int) -> Tree:
            state = jax.tree.map(spread, state) if everywhere else state
            if start == stop:  # XLA sets its kernels up in the first step, which is compiling too
                self.wait(compiled(jax.device_put(state, may_alias=False), inputs, 0, 1))
            return compiled(state, inputs, start, stop)

        return run

    def uniform(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape)

    def normal(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape)

    def split(self, key: Array, count: int) -> Array:
        return jax.random.split(key, count)

    def matmul(self, x: Array, matrix: Array) -> Array:
        if not self._rounds_on_cpu():
            return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)
        return self.conv(x.reshape(-1, 1, x.shape[-1]), matrix[None]).reshape(*x.shape[:-1], -1)

    def large_matmul(self, x: Array, matrix: Array) -> Array:
        return _rounded_product(x, matrix) if self._rounds_on_cpu() else x @ matrix

    def _rounds_on_cpu(self) -> bool:
        return self.device == "cpu" and bool(_DEVICES.get()) and has_bfloat16()

    def exact_matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def conv(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        if self.device == "cpu":
            from jepalab.nn.jax_convolution import convolve  # Numba is slow to import

            return convolve(x, kernel, None, stride, False, bool(_DEVICES.get()))
        axes = ("NHWC", "HWIO", "NHWC") if x.ndim == 4 else ("NHC", "HIO", "NHC")
        steps = [stride] * (x.ndim - 2)
        # A convolution does not take the name that training gives as the default precision.
        exactness = "default" if _DEVICES.get() else "highest"
        return jax.lax.conv_general_dilated(
            x, kernel, steps, "SAME", dimension_numbers=axes, precision=exactness
        )

    def conv_relu(
        self, x: Array, kernel: Array, bias: Array, stride: int = 1, pool: bool = False
    ) -> Array:
        if self.device != "cpu":
            return rectified(jnp, self.conv(x, kernel, stride) + bias, pool)
        from jepalab.nn.jax_convolution import convolve

        return convolve(x, kernel, bias, stride, pool, bool(_DEVICES.get()))

    def rms_norm(self, x: Array, eps: float = 1e-5) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + eps)

    def rope(self, x: Array) -> Array:
        time, size = x.shape[-2:]
        angle = np.outer(np.arange(time), 10_000 ** -(np.arange(0, size, 2) / size))
        cos, sin = (np.repeat(f(angle), 2, axis=1).astype(np.float32) for f in (np.cos, np.sin))
        # Swapping neighbours by a matrix keeps memory contiguous; strided slices are slower.
        swap = np.kron(np.eye(size // 2), [[0, 1], [-1, 0]]).astype(np.float32)
        return x * cos + (x @ swap) * sin

    def attention(
        self, q: Array, k: Array, v: Array, visible: Array | None = None, causal: bool = False
    ) -> Array:
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        mask = attended(jnp, q.shape[-2], visible, causal)
        return jax.nn.softmax(scores if mask is None else jnp.where(mask, scores, -1e30)) @ v


@jax.custom_vjp
def _rounded_product(a: Array, b: Array) -> Array:
    """Factors in bfloat16, the gradient's too. A CPU does not round on the name of a precision."""
    return _rounded_forward(a, b)[0]


def _rounded_forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32), (a, b)


def _rounded_backward(factors: tuple[Array, Array], given: Array) -> tuple[Array, Array]:
    return _rounded_product(given, factors[1].T), _rounded_product(factors[0].T, given)


_rounded_product.defvjp(_rounded_forward, _rounded_backward)


def _mesh(shards: int) -> Mesh | None:
    """As many devices as can share the shards evenly, if that is more than one."""
    devices = jax.local_devices()
    count = max(n for n in range(1, len(devices) + 1) if shards % n == 0)
    return Mesh(np.array(devices[:count]), (_AXIS,)) if count > 1 else None


def create() -> Backend:
    """Make each core a device and keep compiled programs on disk, unless JAX is set up already.

    A small model's operations are too short for XLA to split between threads; whole shards are not.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave the GPU to others too
    limit_libraries()
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):  # JAX has started
            count = min(usable_cores(), thread_count(), _MOST_CPU_DEVICES)
            jax.config.update("jax_num_cpu_devices", count)
    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := cache_folder("jax")):
        _cache_in(folder)
    return JaxBackend()


def _cache_in(folder: Path) -> None:
    """JAX never replaces a damaged entry, and a warning is its only sign of one."""
    trim(folder, "*")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def mend(message: Warning | str, *rest: Any, **named: Any) -> None:
        if not (trouble := _CACHE_TROUBLE.match(str(message))):
            show(message, *rest, **named)
        elif trouble[1] == "reading":
            trim(folder, "*", 0)

    warnings.filterwarnings("always", _CACHE_TROUBLE.pattern)
    warnings.showwarning = mend
