"""Convolution for JAX on a CPU, by jepalab's own kernels. XLA's gradient of one is far too slow."""

import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jepalab.cpu.compiling import c_function
from jepalab.cpu.convolution import Shape
from jepalab.cpu.handler import CONVOLVE, KERNEL_GRADIENT, UNPOOL, handler
from jepalab.cpu.product import CAN_PAIR
from jepalab.nn.backend import Array, margins

_TARGET = "jepalab_convolution"


def convolve(
    x: Array, kernel: Array, bias: Array | None, stride: int, pool: bool, may_round: bool
) -> Array:
    """The backend's `conv` or, with a bias, its `conv_relu`."""
    if x.ndim not in (3, 4) or kernel.ndim != x.ndim or kernel.shape[-2] != x.shape[-1]:
        raise ValueError(f"a kernel of shape {kernel.shape} does not fit an input of {x.shape}")
    if stride < 1 or not (x.size and kernel.size) or (pool and min(x.shape[1:-1]) <= stride):
        raise ValueError(f"nothing to convolve: shapes {x.shape}, {kernel.shape}, stride {stride}")
    if is_series := x.ndim == 3:
        x, kernel = x[:, None], kernel[None]
    (top, _), (left, _) = margins(x.shape[1:3], kernel.shape[:2], stride)
    sides = (-(-side // stride) for side in x.shape[1:3])
    outputs, window = kernel.shape[3], (1 + (pool and not is_series), 1 + pool)
    flags = bias is not None, may_round and CAN_PAIR
    shape = Shape(*x.shape, *kernel.shape[:2], outputs, stride, top, left, *sides, *window, *flags)  # type: ignore[call-arg]
    given = x, kernel, jnp.broadcast_to(0 if bias is None else bias, (outputs,))
    y = _layer(shape, *(jnp.asarray(one, jnp.float32) for one in given))
    return y[:, 0] if is_series else y


@cache
def _registered() -> Any:
    """The compiled function, which must live as long as the process."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    version = map(int, re.findall(r"#define XLA_FFI_API_(?:MAJOR|MINOR) (\d+)", header))
    function = c_function(handler(*version))
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(function.ctypes), platform="cpu")
    return function


def _floats(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _call(kernel: int, s: Shape, results: Any, *arrays: Array) -> Any:
    _registered()
    call = jax.ffi.ffi_call(_TARGET, results, vmap_method="sequential")
    return call(
        np.array([*s, kernel], np.int64).view(np.int32), *arrays
    )  # JAX would narrow an int64


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _layer(s: Shape, x: Array, kernel: Array, bias: Array) -> Array:
    return _forward(s, x, kernel, bias)[0]


def _forward(s: Shape, x: Array, kernel: Array, bias: Array) -> tuple[Array, Any]:
    shape = s.batch, s.down // s.pool_height, s.across // s.pool_width, s.outputs
    results = _floats(*shape), jax.ShapeDtypeStruct(shape, np.int8)
    y, signs = _call(CONVOLVE, s, results, x, kernel, bias)
    return y, (x, kernel, signs)


def _backward(s: Shape, kept: Any, given: Array) -> tuple[Array, Array, Array]:
    (x, kernel, signs), of_bias = kept, jnp.zeros(s.outputs, np.float32)
    if s.rectify:
        results = _floats(s.batch, s.down, s.across, s.outputs), _floats(s.outputs)
        given, of_bias = _call(UNPOOL, s, results, given, signs)
    of_kernel = _call(KERNEL_GRADIENT, s, _floats(*kernel.shape), x, given)

    # The gradient of x is a convolution too, by the turned kernel, with zeros between strides.
    gaps = (0, 0, s.stride - 1)
    given = jax.lax.pad(given, np.float32(0), [(0, 0, 0), gaps, gaps, (0, 0, 0)])
    back = s._replace(height=given.shape[1], width=given.shape[2], down=s.height, across=s.width)
    back = back._replace(top=s.kernel_height - 1 - s.top, left=s.kernel_width - 1 - s.left)
    back = back._replace(inputs=s.outputs, outputs=s.inputs, stride=1)
    back = back._replace(pool_height=1, pool_width=1, rectify=0)
    turned = kernel[::-1, ::-1].swapaxes(2, 3)
    return _forward(back, given, turned, jnp.zeros(s.inputs, np.float32))[0], of_kernel, of_bias


_layer.defvjp(_forward, _backward)
