"""The reservoir and the locally connected net, defined in array code.

`xp` is NumPy, `jax.numpy` or `mlx.core`, so these run on a GPU and can be differentiated. The CPU
kernels compute the same and are tested against them.
"""

from typing import Any, NamedTuple

import numpy as np

from jepalab.nn.backend import Array

MAX_DIM = 24


class Reservoir(NamedTuple):
    input: Array  # [N, dim]
    recurrent: Array  # [N, history, dim]
    start: Array  # [history, N], the newest slice first


def neighbours(x: Array, axis: int) -> Array:
    """For each vertex v of [..., N], the value at `v ^ (1 << axis)`."""
    return x.reshape(*x.shape[:-1], -1, 2, 1 << axis)[..., ::-1, :].reshape(x.shape)


def encode(xp: Any, reservoir: Reservoir, fields: Array, passes: int, leak: float) -> Array:
    """The newest slice after an episode: [n, N] -> [n, N]. Its first 2**k values are the code."""
    size, dim = reservoir.input.shape
    slices = xp.broadcast_to(reservoir.start, (len(fields), *reservoir.start.shape))
    for c in range(passes):
        drive = fields[:, xp.array(np.arange(size, dtype=np.int32) ^ (c % size))]
        total = sum(
            reservoir.input[:, axis] * neighbours(drive, axis)
            + (reservoir.recurrent[:, :, axis].T * neighbours(slices, axis)).sum(axis=1)
            for axis in range(dim)
        )
        newest = (1 - leak) * slices[:, 0] + leak * xp.tanh(total)
        slices = xp.concatenate([newest[:, None], slices[:, :-1]], axis=1)
    return slices[:, 0]


def lcn(xp: Any, weights: Array, inputs: Array, last_tanh: bool = True) -> Array:
    """Weights [depth, axis, tap, N] and inputs [n, at most N; zeros follow] -> [n, N]."""
    depth, dim, span, size = weights.shape
    field = xp.pad(inputs, [(0, 0), (0, size - inputs.shape[1])])
    stack = [xp.zeros_like(field)] * (span - 1) + [field]
    for z in range(depth):
        taps = xp.stack(stack[-span:], axis=1)
        total = sum((weights[z, a] * neighbours(taps, a)).sum(axis=1) for a in range(dim))
        stack.append(xp.tanh(total) if last_tanh or z < depth - 1 else total)
    return stack[-1]


def lcn_loss(
    xp: Any, weights: Array, inputs: Array, targets: Array, last_tanh: bool = True
) -> Array:
    """Half the summed squared error over the output's first `targets.shape[1]` vertices."""
    outputs = lcn(xp, weights, inputs, last_tanh)
    return 0.5 * ((outputs[:, : targets.shape[1]] - targets) ** 2).sum()
