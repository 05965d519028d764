"""The locally connected net on a hypercube, and its training."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jepalab.arguments import checked
from jepalab.arrays import Floats32, as_rows, check_counts, check_memory
from jepalab.cpu.threads import share, threads_for
from jepalab.cube import accelerated
from jepalab.cube.definition import MAX_DIM
from jepalab.cube.kernels import lcn as kernels
from jepalab.cube.kernels.memory import BLOCK, aligned_zeros, pack, unpack
from jepalab.errors import InputError, check_range, check_seed, check_whole
from jepalab.measures import mse
from jepalab.nn.backend import check_backend

Watch = Callable[[float, float], None]  # takes the fraction done and the present error
MAX_DEPTH, MAX_SPAN = 4096, 64


@dataclass(frozen=True)
class Schedule:
    """Adam, with a rate that falls along a cosine to `final_rate` times its peak."""

    epochs: int = 50
    batch_size: int | None = 64  # None: the whole data in each step
    rate: float = 0.01
    final_rate: float = 0.05

    def __post_init__(self) -> None:
        check_whole("epochs", self.epochs, 1, 10**9)
        if self.batch_size is not None:
            check_whole("batch_size", self.batch_size, 1, 2**62)
        check_range("rate", self.rate, 0, 1000)
        check_range("final_rate", self.final_rate, 0, 1)

    def rate_at(self, fraction: float) -> float:
        wave = 0.5 + 0.5 * math.cos(math.pi * fraction)
        return float(self.rate * (self.final_rate + (1 - self.final_rate) * wave))


@dataclass(frozen=True)
class History:
    """Mean squared errors by epoch. The training error is gathered during the epoch's steps."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


def check_shape(dim: int, depth: int, span: int) -> None:
    check_whole("dim", dim, 1, MAX_DIM)
    check_whole("depth", depth, 1, MAX_DEPTH)
    check_whole("span", span, 1, MAX_SPAN)
    check_memory(f"an LCN of dim {dim} and depth {depth}", 2 * int(depth * dim * span) << int(dim))


class LCN:
    """A locally connected net on a hypercube.

    Each depth reads the last `span` fields at each vertex's neighbours, with its own weights.
    """

    @checked
    def __init__(
        self,
        dim: int,
        depth: int,
        span: int = 5,
        last_tanh: bool = True,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        check_shape(dim, depth, span)
        check_seed(seed)
        self.dim, self.depth, self.span = int(dim), int(depth), int(span)
        self.last_tanh, self.size = bool(last_tanh), 1 << self.dim
        self.backend = backend and check_backend(backend)  # None: the CPU kernels
        self._rng = np.random.default_rng([seed, 1])
        weights = self._rng.standard_normal((depth, dim, span, self.size), np.float32)
        weights *= np.float32((dim * span) ** -0.5)
        self._packed = pack(weights)

    @property
    def weights(self) -> Floats32:
        """A copy, [depth, axis, tap, vertex]; assign to change them."""
        return unpack(self._packed, self.dim)

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        rows, leading = as_rows("weights", weights, self.size)
        check_counts(weights=leading, expected=(self.depth, self.dim, self.span))
        self._packed = pack(rows.reshape(*leading, self.size))

    def predict(self, inputs: ArrayLike, width: int | None = None) -> Floats32:
        """Inputs [..., at most N; zeros follow] -> the first `width` outputs, or all."""
        rows, leading = self._rows("inputs", inputs)
        width = self.size if width is None else width
        check_whole("width", width, 1, self.size)
        return self.run(rows, width).reshape(*leading, width)

    def run(self, rows: Floats32, width: int) -> Floats32:
        """`predict` for contiguous float32 [n, at most N] that has been checked already."""
        if self.backend:
            return accelerated.predict(self.backend, self.weights, self.last_tanh, rows, width)
        outputs = np.empty((len(rows), width), np.float32)

        def work(_: int, part: slice) -> None:
            kernels.predict(self._packed, self.last_tanh, rows[part], outputs[part])

        threads = threads_for(len(rows), kernels.TILE, self._packed.size)
        share(work, len(rows), kernels.TILE, threads)
        return outputs

    def gradient(self, inputs: ArrayLike, targets: ArrayLike) -> Floats32:
        """Of half the summed squared error over a prefix of the output; shaped like `weights`."""
        x, y = self._samples(inputs, targets)
        trainer = _Trainer(self, x, y, len(x))
        trainer.add_gradient(np.arange(len(x)))
        return unpack(trainer.gradients.sum(axis=0), self.dim)

    @checked
    def fit(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        schedule: Schedule | None = None,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        watch: Watch | None = None,
    ) -> History:
        """Train from the present weights. With validation data, its best epoch's are kept."""
        schedule, history = schedule or Schedule(), History()
        x, y = self._samples(inputs, targets)
        held = self._samples(*validation) if validation is not None else None
        if held:
            check_counts(targets=y.shape[1:], validation_targets=held[1].shape[1:])
        batch = min(schedule.batch_size or len(x), len(x))

        def plan(epoch: int) -> tuple[kernels.Rows, list[float]]:
            fractions = ((epoch + at / len(x)) / schedule.epochs for at in range(0, len(x), batch))
            return self._rng.permutation(len(x)), list(map(schedule.rate_at, fractions))

        epochs: Iterator[tuple[float, Any]]  # the error, and the weights if they are on a device
        if self.backend:
            job = self.weights, self.last_tanh, (x, y), batch, schedule.epochs, plan
            epochs = accelerated.train(self.backend, *job)
        else:
            trainer = _Trainer(self, x, y, batch)
            epochs = ((trainer.epoch(*plan(epoch)), None) for epoch in range(schedule.epochs))
        kept, least = self._packed.copy(), math.inf
        for epoch, (error, weights) in enumerate(epochs):
            if weights is not None and (held or epoch == schedule.epochs - 1):
                self._packed = pack(np.array(weights))
            if not math.isfinite(error):
                self._packed[:] = kept
                raise InputError(
                    f"epoch {epoch + 1}: the error is not finite; scale the data or lower the rate"
                )
            history.training.append(error / y.size)
            if held:
                history.validation.append(mse(self.run(held[0], y.shape[1]), held[1]))
                if history.validation[-1] < least:
                    kept[:], least = self._packed, history.validation[-1]
            if watch:
                watch((epoch + 1) / schedule.epochs, history.training[-1])
        if held:
            self._packed[:] = kept
        return history

    def _rows(self, what: str, values: ArrayLike) -> tuple[Floats32, tuple[int, ...]]:
        rows, leading = as_rows(what, values, None)
        if rows.shape[1] > self.size:
            raise InputError(f"{what} have {rows.shape[1]} values, and the cube only {self.size}")
        return rows, leading

    def _samples(self, inputs: ArrayLike, targets: ArrayLike) -> tuple[Floats32, Floats32]:
        (x, n), (y, m) = self._rows("inputs", inputs), self._rows("targets", targets)
        check_counts(inputs=n, targets=m)
        if not len(x):
            raise InputError("there are no samples to train on")
        return x, y


class _Trainer:
    """The memory of one `fit`: Adam's moments, and a gradient and a stack for each thread."""

    def __init__(self, net: LCN, inputs: Floats32, targets: Floats32, batch: int) -> None:
        weights = self._weights = net._packed
        self._batch = batch
        self._problem = weights, net.last_tanh, inputs, targets
        # Each step also moves the weights and a gradient between cores, so a thread needs eight
        # times the usual work to repay it.
        self._threads = threads_for(batch, kernels.TILE, 3 * weights.size // 8)
        self._step_threads = threads_for(weights.size, BLOCK, 10)
        stack = kernels.stack_size(weights)
        check_memory("training this LCN", 4 * weights.size + self._threads * (weights.size + stack))
        self.gradients = aligned_zeros(self._threads, *weights.shape)
        self._stacks = aligned_zeros(self._threads, stack)
        self._moments, self._steps = aligned_zeros(2, weights.size), 0

    def epoch(self, order: kernels.Rows, rates: list[float]) -> float:
        """The summed squared error along the way."""
        error = 0.0
        for start, rate in zip(range(0, len(order), self._batch), rates, strict=True):
            error += self.add_gradient(order[start : start + self._batch])
            self.step(rate)
        return error

    def add_gradient(self, rows: kernels.Rows) -> float:
        def work(thread: int, part: slice) -> float:
            own = self.gradients[thread], self._stacks[thread]
            return kernels.add_gradient(*self._problem, rows[part], *own)

        return sum(share(work, len(rows), kernels.TILE, self._threads))

    def step(self, rate: float) -> None:
        self._steps += 1

        def work(_: int, part: slice) -> None:
            arrays = self._weights, self.gradients, self._moments
            kernels.adam(*arrays, part.start, part.stop, rate, self._steps)

        share(work, self._weights.size, BLOCK, self._step_threads)
