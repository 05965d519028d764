"""Convolution with half the multiplications or fewer, by Winograd's method along the width.

Four results side by side are a product of polynomials. So the input and the kernel are evaluated at
a few *points*, multiplied there, and interpolated: 6 products in place of 12 for a kernel three
wide, and 8 in place of 20 for one five wide. That would magnify the rounding of bfloat16, so all
here is float32. Arrays are flat, with channels last, and nothing checks bounds.
"""

from typing import Any

import numpy as np
from numba import uint64

from jepalab.cpu.compiling import inlined, inner
from jepalab.cpu.convolution import Shape, finish
from jepalab.cpu.lanes import load, store
from jepalab.cpu.product import (
    COLUMNS,
    LANES,
    ROWS,
    Flat,
    address,
    blank,
    offsets,
    plain_product,
    rounded_up,
)

_RUN, _MOST_POINTS = 4, 8  # a run is the results that are worked out together
_INPUT, _KERNEL, _RESULT, _TO_KERNEL, _TO_RESULT = range(5)  # what a matrix takes, or gives
_RUNS, _RUNS_IN_ROW = 96, 24  # that are worked on at once, and the fewest of them in one row


def _matrices(width: int) -> Any:
    """For a kernel this wide: [5, 8, 8], filled up with zeros."""
    count = _RUN + width - 1
    points = np.array([0, 1, -1, 2, -2, 0.5, -0.5][: count - 1])  # these lose the fewest digits

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(points, terms, True), np.eye(terms)[-1]])  # and at infinity

    kernel, result = evaluation(width), evaluation(_RUN)
    each = np.linalg.inv(evaluation(count)).T, kernel, result, kernel.T, result.T
    return [np.pad(x, [(0, _MOST_POINTS - side) for side in x.shape]) for x in each]


_MATRICES = np.array([_matrices(3), _matrices(5)], np.float32).ravel()


@inlined
def applies(s: Shape) -> bool:
    """Whether it can do this layer, and saves enough to pay for the evaluating."""
    fits = s.stride == 1 and s.inputs % LANES == 0 and s.outputs % LANES == 0 and not s.paired
    gains = 5 * _across(s) * _points(s) < 4 * s.across * s.kernel_width
    return fits and gains and (s.kernel_width == 3 or s.kernel_width == 5)


@inlined
def _points(s: Shape) -> int:
    return _RUN + s.kernel_width - 1


@inlined
def _across(s: Shape) -> int:
    """The runs in a row of an image."""
    return (s.across + _RUN - 1) // _RUN


@inlined
def _images(s: Shape, runs: int) -> int:
    return min(max(max(runs // s.down, _RUNS_IN_ROW) // _across(s), 1), s.batch)


@inlined
def _matrix(s: Shape, which: int) -> int:
    """Its place in `_MATRICES`."""
    return (s.kernel_width // 5 * 5 + which) * _MOST_POINTS**2


@inner
def _mix(matrix: int, size: int, source: Flat, given: Any, to: Flat, found: Any) -> None:
    """Vectors of `size` words, times a matrix. Each side is (start, stride, number of vectors).

    `found` also has the distance from one tile's width of a vector to the next.
    """
    (start, stride, count), m = given, _MATRICES
    last = (count - 1) * stride  # it is read again for each column of zeros
    for lane in range(0, size, LANES):
        at = start + lane
        a, b = load(source, at, LANES), load(source, at + stride, LANES)
        c, d = load(source, at + 2 * stride, LANES), load(source, at + min(3 * stride, last), LANES)
        e = load(source, at + min(4 * stride, last), LANES)
        f = load(source, at + min(5 * stride, last), LANES)
        g, h = load(source, at + min(6 * stride, last), LANES), load(source, at + last, LANES)
        at = found[0] + lane // COLUMNS * found[3] + lane % COLUMNS
        for row in range(found[2]):
            i = matrix + row * _MOST_POINTS
            left = a * load(m, i, 1) + b * load(m, i + 1, 1) + c * load(m, i + 2, 1)
            right = e * load(m, i + 4, 1) + f * load(m, i + 5, 1) + g * load(m, i + 6, 1)
            total = (left + d * load(m, i + 3, 1)) + (right + h * load(m, i + 7, 1))
            store(to, at + row * found[1], total)


@inner
def _evaluate(s: Shape, x: Flat, to: Flat, job: tuple[int, int, int, int]) -> None:
    """`count` images from `start` on, at each point, with places in the order [row, image, run].

    Inputs become [points, any room, inputs], and a result's gradient panels of `places` steps.
    """
    (which, start, count, places), runs, points = job, _across(s), _points(s)
    height, width, size, left, terms = s.down, s.across, s.outputs, 0, _RUN
    pitch, panel = COLUMNS, places * COLUMNS
    if which == _INPUT:
        height, width, size, left, terms = s.height, s.width, s.inputs, s.left, points
        pitch, panel = size, COLUMNS
    line, plane = blank((runs * _RUN + points) * size), len(to) // points
    for image in range(count):
        for row in range(height):
            at, source = (
                uint64(left * size),
                uint64(((start + image) * height + row) * width * size),
            )
            for i in range(uint64(width * size)):
                line[at + i] = x[source + i]
            for run in range(runs):
                found = ((row * count + image) * runs + run) * pitch, plane, points, panel
                _mix(_matrix(s, which), size, line, (run * _RUN * size, size, terms), to, found)


@inner
def convolve(s: Shape, x: Flat, kernel: Flat, bias: Flat, y: Flat, signs: Flat) -> None:
    """As that of `convolution`."""
    points, runs, images = _points(s), _across(s), _images(s, _RUNS)
    columns, length = rounded_up(s.outputs, COLUMNS), s.kernel_height * s.inputs
    panels, plane = blank(points * length * columns), (s.down * images * runs + ROWS) * columns
    for step in range(length):
        at = step // s.inputs * s.kernel_width * s.inputs + step % s.inputs
        given = at * s.outputs, s.inputs * s.outputs, s.kernel_width
        found = step * COLUMNS, length * columns, points, length * COLUMNS
        _mix(_matrix(s, _KERNEL), s.outputs, kernel, given, panels, found)
    inputs, products = blank(points * s.height * images * runs * s.inputs), blank(points * plane)
    sums = blank(images * s.down * s.across * columns)
    for start in range(0, s.batch, images):
        count = min(images, s.batch - start)
        _evaluate(s, x, inputs, (_INPUT, start, count, s.height * count * runs))
        line = 4 * count * runs * s.inputs  # bytes, for one row of all these images
        rows = offsets((1, 1, count * runs), (0, 0, 4 * s.inputs))
        steps = offsets((1, s.kernel_height, s.inputs), (0, line, 4))
        for point in range(points):
            own = panels[point * length * columns : (point + 1) * length * columns]
            for row in range(s.down):
                # The rows of zeros above and below an image are passed over.
                low, high = max(s.top - row, 0), min(s.height + s.top - row, s.kernel_height)
                base = address(inputs) + 4 * point * (len(inputs) // points) + (row - s.top) * line
                out = products[point * plane + row * count * runs * columns :]
                plain_product(
                    rows, count * runs, base, steps, (low * s.inputs, high * s.inputs), own, out
                )
        for row in range(s.down):
            for image in range(count):
                for run in range(runs):
                    given = ((row * count + image) * runs + run) * columns, plane, points
                    at = ((image * s.down + row) * s.across + run * _RUN) * columns
                    found = at, columns, min(s.across - run * _RUN, _RUN), COLUMNS
                    _mix(_matrix(s, _TO_RESULT), s.outputs, products, given, sums, found)
        finish(s, sums, columns, start, count, bias, y, signs)


@inner
def kernel_gradient(s: Shape, x: Flat, given: Flat, found: Flat) -> None:
    """As that of `convolution`."""
    points, runs, images = _points(s), _across(s), _images(s, 2 * _RUNS)
    columns, places = rounded_up(s.outputs, COLUMNS), s.down * images * runs
    inputs = blank(points * s.height * images * runs * s.inputs)
    panels, size = blank(points * places * columns), s.inputs * columns
    rows, steps = (
        offsets((1, 1, s.inputs), (0, 0, 4)),
        offsets((1, 1, places), (0, 0, 4 * s.inputs)),
    )
    sums, totals = blank(size + ROWS * columns), blank(points * s.kernel_height * size)
    for start in range(0, s.batch, images):
        count = min(images, s.batch - start)
        _evaluate(s, x, inputs, (_INPUT, start, count, places))
        _evaluate(s, given, panels, (_RESULT, start, count, places))
        for point in range(points):
            own = panels[point * places * columns : (point + 1) * places * columns]
            for row in range(s.kernel_height):
                low, high = max(s.top - row, 0), min(s.height + s.top - row, s.down)
                base = point * (len(inputs) // points) + (row - s.top) * count * runs * s.inputs
                span = low * count * runs, high * count * runs
                plain_product(rows, s.inputs, address(inputs) + 4 * base, steps, span, own, sums)
                at = (point * s.kernel_height + row) * size
                for i in range(0, size, LANES):
                    store(totals, at + i, load(totals, at + i, LANES) + load(sums, i, LANES))
    for step in range(s.kernel_height * s.inputs):
        at = step // s.inputs * s.kernel_width * s.inputs + step % s.inputs
        source = step * columns, s.kernel_height * size, points
        to = at * s.outputs, s.inputs * s.outputs, s.kernel_width, COLUMNS
        _mix(_matrix(s, _TO_KERNEL), s.outputs, totals, source, found, to)
