"""Arrays laid out for the kernels."""

import math

import numpy as np

from jepalab.arrays import Floats32
from jepalab.cpu.compiling import inlined

BLOCK = 8  # vertices in a vector: three of the cube's axes lie inside it
_LINE = 64  # bytes; a vector that straddles two cache lines loads at half the speed


def _aligned(size: int) -> Floats32:
    raw = np.empty(size + _LINE // 4, np.float32)
    skip = (_LINE - np.int64(raw.ctypes.data) % _LINE) // 4
    return raw[skip : skip + size]


scratch = inlined(_aligned)  # uninitialised, for use inside kernels


def aligned_zeros(*shape: int) -> Floats32:
    array = _aligned(math.prod(shape)).reshape(shape)
    array.fill(0)
    return array


def pack(weights: Floats32) -> Floats32:
    """[depth, axis, tap, vertex] -> [depth, tap, block, axis, 8], the order the kernels read.

    A cube of under three dimensions is padded with weights of zero, which stay zero.
    """
    depth, dim, taps, size = weights.shape
    packed = aligned_zeros(depth, taps, max(size // BLOCK, 1), max(dim, 3), BLOCK)
    blocks = weights.reshape(depth, dim, taps, -1, min(size, BLOCK))
    packed[..., :dim, :size] = blocks.transpose(0, 2, 3, 1, 4)
    return packed


def unpack(packed: Floats32, dim: int) -> Floats32:
    depth, taps = packed.shape[:2]
    blocks = packed[..., :dim, : 1 << dim].transpose(0, 3, 1, 2, 4)
    return blocks.copy().reshape(depth, dim, taps, -1)
