"""Layers, and their starting weights. Weights start in NumPy, so a seed means the same anywhere."""

import math
import operator
from collections.abc import Callable

import numpy as np

from jepalab.nn.backend import Array, Backend, Tree

type Product = Callable[[Array, Array], Array]

RELU_GAIN = 2**0.5  # makes up for the half that ReLU removes


def normal(rng: np.random.Generator, *shape: int, std: float = 1.0) -> Array:
    """Normal draws of this shape, as float32."""
    return std * rng.standard_normal(shape, np.float32)


def linear(rng: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Array:
    """A matrix [inputs, outputs] that scales a unit-variance input by about `gain`."""
    return normal(rng, inputs, outputs, std=gain * inputs**-0.5)


def unit(be: Backend, x: Array) -> Array:
    """Scale the last axis to length 1."""
    return be.rms_norm(x, 1e-8) * x.shape[-1] ** -0.5


def layer_norm(be: Backend, x: Array) -> Array:
    """The last axis to mean 0 and variance 1, with no weights."""
    return be.rms_norm(x - x.mean(axis=-1, keepdims=True))


def batch_norm(be: Backend, x: Array) -> Array:
    """Each column of [batch, size] to mean 0 and variance 1. For losses: rows affect each other."""
    return (x - x.mean(axis=0)) / be.xp.sqrt(x.var(axis=0) + 1e-5)


def init_projector(rng: np.random.Generator, inputs: int, hidden: int, outputs: int) -> Tree:
    """The weights of `projector`."""
    return [linear(rng, inputs, hidden, RELU_GAIN), linear(rng, hidden, outputs)]


def projector(be: Backend, weights: Tree, x: Array) -> Array:
    """The small net between an encoder and a loss, which spares the encoder's last layer."""
    hidden = be.xp.maximum(batch_norm(be, be.matmul(x, weights[0])), 0)
    return be.matmul(hidden, weights[1])


def init_conv(rng: np.random.Generator, *shape: int) -> Tree:
    """For `conv_relu`. The shape is the kernel's sides, its inputs and its outputs."""
    kernel = linear(rng, math.prod(shape[:-1]), shape[-1], RELU_GAIN).reshape(shape)
    return {"kernel": kernel, "bias": np.zeros(shape[-1], np.float32)}


def _silu(be: Backend, x: Array) -> Array:
    half = 0.5 * x
    return half * (1 + be.xp.tanh(half))


def init_dense(rng: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Tree:
    """A matrix and a bias, for `dense_net`."""
    return {"matrix": linear(rng, inputs, outputs, gain), "bias": np.zeros(outputs, np.float32)}


def dense_net(be: Backend, layers: list[Tree], x: Array) -> Array:
    """Layers from `init_dense` on [..., inputs], with SiLU between them."""
    for layer in layers[:-1]:
        x = _silu(be, be.matmul(x, layer["matrix"]) + layer["bias"])
    return be.exact_matmul(x, layers[-1]["matrix"]) + layers[-1]["bias"]


def relu_mlp(be: Backend, matrices: list[Array], x: Array) -> Array:
    """Multiply by each matrix in turn, with ReLU between them."""
    for matrix in matrices[:-1]:
        x = be.xp.maximum(x @ matrix, 0)
    return x @ matrices[-1]


def init_gated_block(rng: np.random.Generator, width: int, hidden: int) -> Tree:
    """The block starts as the identity."""
    gate, up = linear(rng, width, hidden), linear(rng, width, hidden)
    return {"gate": gate, "up": up, "down": np.zeros((hidden, width), np.float32)}


def gated_block(be: Backend, weights: Tree, x: Array) -> Array:
    """A residual SwiGLU block on [..., width]."""
    normed = be.rms_norm(x)
    return x + (_silu(be, normed @ weights["gate"]) * (normed @ weights["up"])) @ weights["down"]


def init_transformer_block(rng: np.random.Generator, width: int, hidden: int) -> Tree:
    """The weights of `transformer_block`."""
    shapes = dict.fromkeys(("query", "key", "value", "out"), (width, width))
    shapes |= {"up": (width, hidden), "down": (hidden, width)}
    return {name: linear(rng, *shape, gain=3**-0.5) for name, shape in shapes.items()}


def transformer_block(
    be: Backend,
    weights: Tree,
    x: Array,
    visible: Array | None,
    heads: int,
    causal: bool = False,
    times: Product = operator.matmul,
) -> Array:
    """Pre-norm attention (RoPE, then QK-norm) and a squared-ReLU MLP.

    x is [batch, time, width]; `visible` [batch, time] says which positions may be attended to.
    `times` multiplies by the weights, and may be `be.large_matmul`.
    """
    x = attention_half(be, weights, x, visible, heads, causal, times)
    hidden = hidden_half(be, weights, x, times)
    return x + times(hidden.reshape(-1, hidden.shape[-1]), weights["down"]).reshape(x.shape)


def attention_half(
    be: Backend,
    weights: Tree,
    x: Array,
    visible: Array | None,
    heads: int,
    causal: bool = False,
    times: Product = operator.matmul,
) -> Array:
    """The first half of `transformer_block`, with its residual."""
    batch, time, width = x.shape
    normed = be.rms_norm(x.reshape(-1, width))
    q, k, v = (
        times(normed, weights[name]).reshape(batch, time, heads, -1).transpose(0, 2, 1, 3)
        for name in ("query", "key", "value")
    )
    mixed = be.attention(be.rms_norm(be.rope(q)), be.rms_norm(be.rope(k)), v, visible, causal)
    mixed = mixed.transpose(0, 2, 1, 3).reshape(-1, width)
    return x + times(mixed, weights["out"]).reshape(x.shape)


def hidden_half(be: Backend, weights: Tree, x: Array, times: Product = operator.matmul) -> Array:
    """The hidden layer of `transformer_block`'s MLP: [..., width] to [..., hidden]."""
    flat = times(be.rms_norm(x.reshape(-1, x.shape[-1])), weights["up"])
    return (be.xp.maximum(flat, 0) ** 2).reshape(*x.shape[:-1], -1)
