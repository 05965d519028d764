"""Convolution and its kernel's gradient, as one matrix product that reads patches where they lie.

A few images at a time are copied into a padded buffer that stays in the cache. For a convolution
the product's rows are places in the images and its steps are places in a patch; for the gradient
they swap. Arrays are flat, with channels last, and nothing here checks bounds.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint32, uint64

from jepalab.cpu.compiling import inlined, inner
from jepalab.cpu.product import (
    COLUMNS,
    ROWS,
    Flat,
    address,
    blank,
    offsets,
    paired_product,
    plain_product,
    rounded_up,
)

_PLACES = 256  # in the images that are worked on at once
_SUMS = 2**15  # that are kept for them: with many outputs, fewer places fit in the cache


class Shape(NamedTuple):
    batch: int
    height: int
    width: int
    inputs: int
    kernel_height: int
    kernel_width: int
    outputs: int
    stride: int
    top: int  # the zeros above and to the left
    left: int
    down: int  # the height and width of the result, before pooling
    across: int
    pool_height: int
    pool_width: int
    rectify: int
    paired: int


@inlined
def _half(bits: Any) -> Any:
    """The bfloat16 nearest to a float32."""
    return uint32(bits + uint32(0x8000)) >> uint32(16)


@inlined
def _words(s: Shape, to: Flat, at: int, source: Flat, first: int, second: int, n: int) -> None:
    """Fill n words from `first` on, each paired with one from `second` on, or 0 for -1."""
    start, low, high = uint64(at), uint64(first), uint64(max(second, 0))
    if s.paired:
        mask = uint32(0xFFFF0000 * (second >= 0))
        for i in range(uint64(n)):
            to[start + i] = _half(source[low + i]) | (uint32(source[high + i] + 0x8000) & mask)
    else:
        for i in range(uint64(n)):
            to[start + i] = source[low + i]


@inlined
def _set_step(s: Shape, panels: Flat, step: int, steps: int, source: Flat, a: int, b: int) -> None:
    """From rows a and b of `source` [rows, outputs]."""
    for column in range(0, s.outputs, COLUMNS):
        at, second = column * steps + step * COLUMNS, -1 if b < 0 else b * s.outputs + column
        _words(
            s, panels, at, source, a * s.outputs + column, second, min(COLUMNS, s.outputs - column)
        )


@inlined
def _padded_sides(s: Shape) -> tuple[int, int]:
    height = max(s.top + s.height, (s.down - 1) * s.stride + s.kernel_height)
    return height, max(s.left + s.width, (s.across - 1) * s.stride + s.kernel_width)


@inner
def convolve(s: Shape, x: Flat, kernel: Flat, bias: Flat, y: Flat, signs: Flat) -> None:
    """x and the kernel come as uint32 bits. `signs` gets a bit for each positive sum."""
    (height, width), size, each = _padded_sides(s), 4 >> s.paired, 1 + s.paired
    places, line, run = s.down * s.across, width * s.inputs, s.kernel_width * s.inputs
    columns = rounded_up(s.outputs, COLUMNS)
    images = min(max(min(_PLACES, max(_SUMS // columns, 64)) // places, 1), s.batch)
    buffer = blank(images * height * line // each + 2)
    halves, pitch = buffer.view(np.uint16), (height * line * size, s.stride * line * size)
    strides = pitch[0], pitch[1], s.stride * s.inputs * size
    rows = offsets((images, s.down, s.across), strides)
    words = (run + s.paired) // each  # an odd run reads one value more, and weighs it by 0
    steps = offsets((1, s.kernel_height, words), (0, line * size, 4))
    panels, sums = blank(len(steps) * columns), blank((len(rows) + ROWS) * columns)
    for step in range(len(steps)):
        first = step // words * run + step % words * each
        second = first + 1 if step % words * each + 1 < run else -1
        _set_step(s, panels, step, len(steps), kernel, first, second)

    for start in range(0, s.batch, images):
        count, length = min(images, s.batch - start), s.width * s.inputs
        for row in range(count * s.height):
            at = (row // s.height * height + row % s.height + s.top) * line + s.left * s.inputs
            source = (start * s.height + row) * length
            if s.paired:
                for i in range(uint64(length)):
                    halves[uint64(at) + i] = _half(x[uint64(source) + i])
            else:
                _words(s, buffer, at, x, source, -1, length)
        _multiply(s, rows, count * places, buffer, steps, len(steps), panels, sums)
        finish(s, sums, columns, start, count, bias, y, signs)


@inlined
def _multiply(
    s: Shape, rows: Flat, count: int, x: Flat, steps: Flat, length: int, panels: Flat, out: Flat
) -> None:
    if s.paired:
        paired_product(rows, count, address(x), steps, (0, length), panels, out)
    else:
        plain_product(rows, count, address(x), steps, (0, length), panels, out)


@inner
def finish(
    s: Shape, words: Flat, columns: int, start: int, count: int, bias: Flat, y: Flat, signs: Flat
) -> None:
    """From the sums [count, down, across, columns] of images `start` on: bias, ReLU and pooling."""
    down, across, sums = s.down // s.pool_height, s.across // s.pool_width, words.view(np.float32)
    floor, n = np.float32(0 if s.rectify else -np.inf), uint64(s.outputs)
    right, below = uint64(columns), uint64((s.pool_height - 1) * s.across * columns)
    for row in range(count * down):
        top = (row // down * s.down + row % down * s.pool_height) * s.across
        for column in range(across):
            at = uint64((top + column * s.pool_width) * columns)
            to = uint64(((start * down + row) * across + column) * s.outputs)
            if s.pool_width == 1:
                for i in range(n):
                    value = sums[at + i] + bias[i]
                    y[to + i] = floor if value < floor else value  # NaN comes through
                    signs[to + i] = value > 0
                continue
            for i in range(n):
                a, b = sums[at + i] + bias[i], sums[at + right + i] + bias[i]
                c, d = sums[at + below + i] + bias[i], sums[at + below + right + i] + bias[i]
                y[to + i] = np.float32(0.25) * (_relu(a) + _relu(b) + _relu(c) + _relu(d))
                signs[to + i] = (a > 0) | (b > 0) << 1 | (c > 0) << 2 | (d > 0) << 3


@inlined
def _relu(x: Any) -> Any:
    return np.float32(0) if x < 0 else x


@inner
def unpool(s: Shape, given: Flat, signs: Flat, found: Flat, of_bias: Flat) -> None:
    """From the gradient of a rectified result to those of the plain convolution and the bias."""
    down, across, n = s.down // s.pool_height, s.across // s.pool_width, uint64(s.outputs)
    share = np.float32(1 / (s.pool_height * s.pool_width))
    for i in range(n):
        of_bias[i] = 0
    for image in range(s.batch):
        for row in range(s.down):
            for column in range(s.across):
                y, x = row // s.pool_height, column // s.pool_width
                bit = np.int8(1 << (2 * (row % s.pool_height) + column % s.pool_width))
                bit = bit if y < down and x < across else np.int8(0)  # an odd side's last row
                at = uint64(
                    ((image * down + min(y, down - 1)) * across + min(x, across - 1)) * s.outputs
                )
                to = uint64(((image * s.down + row) * s.across + column) * s.outputs)
                for i in range(n):
                    value = share * given[at + i]
                    value = value if signs[at + i] & bit else np.float32(0)
                    found[to + i] = value
                    of_bias[i] += value


@inner
def kernel_gradient(s: Shape, x: Flat, given: Flat, out: Flat) -> None:
    """All three come as uint32 bits. A pair is the same place in two images."""
    (height, width), each = _padded_sides(s), 1 + s.paired
    places, line, run = s.down * s.across, width * s.inputs, s.kernel_width * s.inputs
    slots = min(max(_PLACES // places, 1), (s.batch + s.paired) // each)
    buffer, columns = blank(slots * height * line), rounded_up(s.outputs, COLUMNS)
    rows = offsets((1, s.kernel_height, run), (0, 4 * line, 4))
    strides = 4 * height * line, 4 * s.stride * line, 4 * s.stride * s.inputs
    steps = offsets((slots, s.down, s.across), strides)
    panels, length = blank(len(steps) * columns), s.width * s.inputs
    part, size = 8 * ROWS, s.kernel_height * run  # rows whose sums are added while in the cache
    words = blank(part * columns)
    sums, found = words.view(np.float32), out.view(np.float32)
    for i in range(uint64(size * s.outputs)):
        found[i] = 0

    for start in range(0, s.batch, slots * each):
        count = min(slots, (s.batch - start + s.paired) // each)
        for slot in range(count):
            image = start + slot * each
            has_second = image + 1 < s.batch
            for row in range(s.height):
                at = (slot * height + row + s.top) * line + s.left * s.inputs
                first = (image * s.height + row) * length
                _words(
                    s, buffer, at, x, first, first + s.height * length if has_second else -1, length
                )
            for place in range(places):
                first = image * places + place
                second = first + places if has_second else -1
                _set_step(s, panels, slot * places + place, len(steps), given, first, second)
        for first in range(0, size, part):
            some = min(part, size - first)
            _multiply(s, rows[first:], some, buffer, steps, count * places, panels, words)
            for row in range(some):
                to, source = uint64((first + row) * s.outputs), uint64(row * columns)
                for i in range(uint64(s.outputs)):
                    found[to + i] += sums[source + i]
