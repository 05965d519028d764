"""A matrix product that reads its left factor where it lies, by tables of offsets.

A factor's address is one offset for its row of the product plus one for its step of the sum. The
right factor is in *panels*: a tile's width of columns at a time, step after step.

The unit is a *word* of four bytes: one float32 or, if `paired`, two bfloat16 whose products one
instruction adds. Arrays are flat, and nothing here checks bounds.
"""

from typing import Any

import numpy as np
from numba import uint64

from jepalab.cpu.compiling import has_feature, inlined, inner
from jepalab.cpu.lanes import add_products, load, pointer, store, zeros

CAN_PAIR = has_feature("avx512bf16")
LANES = 16 if has_feature("avx512f") else 8 if has_feature("avx") else 4
ROWS, COLUMNS = 6 if LANES == 8 else 8, 2 * LANES  # of a tile, whose sums must fit in the registers

Flat = Any


def _product(paired: bool) -> Any:
    @inlined
    def added(sums: Any, address: int, factors: Any) -> Any:
        first = add_products(sums[0], address, factors[0], paired)
        return first, add_products(sums[1], address, factors[1], paired)

    @inner
    def product(
        rows: Flat, count: int, base: int, steps: Flat, span: Any, panels: Flat, out: Flat
    ) -> None:
        """Set `out` [count, width] to the sums over the steps from `span[0]` up to `span[1]`.

        `rows` and `steps` are bytes from the address `base`. `panels` is [tiles, len(steps),
        columns]. Whole tiles are read and written, so `rows` and `out` need room for the last.
        """
        width = len(panels) // len(steps)
        for column in range(0, width, COLUMNS):
            for row in range(0, count, ROWS):
                own = pointer(address(rows) + 8 * row, np.intp)
                r0, r1, r2, r3, r4, r5 = own[0], own[1], own[2], own[3], own[4], own[5]
                r6, r7 = own[ROWS - 2], own[ROWS - 1]
                a = b = c = d = e = f = g = h = zeros(LANES), zeros(LANES)
                for step in range(span[0], span[1]):
                    at, place = base + steps[uint64(step)], column * len(steps) + step * COLUMNS
                    x = load(panels, place, LANES), load(panels, place + LANES, LANES)
                    a, b = added(a, r0 + at, x), added(b, r1 + at, x)
                    c, d = added(c, r2 + at, x), added(d, r3 + at, x)
                    e, f = added(e, r4 + at, x), added(f, r5 + at, x)
                    g, h = added(g, r6 + at, x), added(h, r7 + at, x)
                at = _put(out, row * width + column, width, a, b)
                at = _put(out, _put(out, at, width, c, d), width, e, f)
                if ROWS == 8:  # or else these two are never used, and are compiled away
                    _put(out, at, width, g, h)

    return product


@inlined
def _put(out: Flat, at: int, width: int, upper: Any, lower: Any) -> int:
    """Two rows of a tile."""
    store(out, at, upper[0])
    store(out, at + LANES, upper[1])
    store(out, at + width, lower[0])
    store(out, at + width + LANES, lower[1])
    return at + 2 * width


plain_product = _product(False)
paired_product = _product(True) if CAN_PAIR else plain_product


@inlined
def rounded_up(n: int, unit: int) -> int:
    return (n + unit - 1) // unit * unit


@inner
def offsets(counts: tuple[int, int, int], strides: tuple[int, int, int]) -> Flat:
    """Of a grid with three axes. Zeros follow it in memory, for the rest of a tile."""
    found, at = np.zeros(counts[0] * counts[1] * counts[2] + ROWS, np.intp), 0
    for i in range(counts[0]):
        for j in range(counts[1]):
            for k in range(counts[2]):
                found[at], at = i * strides[0] + j * strides[1] + k * strides[2], at + 1
    return found[:at]


@inner
def blank(count: int) -> Flat:
    """Words of 0 that start on a cache line."""
    found = np.zeros(count + 16, np.uint32)
    skipped = -address(found) % 64 // 4
    return found[skipped : skipped + count]


@inlined
def address(array: Flat) -> Any:
    return np.intp(array.ctypes.data)
