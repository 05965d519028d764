"""The training loop: it feeds batches to an update until a budget is spent, and keeps the clock."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab.nn.backend import Array, Backend, Tree
from jepalab.nn.tree import flatten, tree_map

Update = Callable[[Tree, Tree, Array], tuple[Tree, Array]]  # state, batch, progress -> state, loss

_CALL_SECONDS = 0.5  # the clock, the bar and Ctrl-C are looked at this often at least
_BLOCK_ROWS = 2**12


class Batches(Protocol):
    """Training data in numbered blocks. To resume exactly, a block must depend on nothing else.

    If the first block is slow to come, an attribute `blank` may have its shapes and types. The
    update is then compiled meanwhile.
    """

    steps: int  # in a block

    def block(self, number: int) -> Tree:
        """Batches, with a first axis of `steps`."""


@dataclass
class Blocks:
    """Batches from a function."""

    steps: int
    make: Callable[[int], Tree]

    def block(self, number: int) -> Tree:
        return self.make(number)


def block_shape(steps: int, batch: int, shards: int | None) -> tuple[int, ...]:
    """The axes that a block's arrays begin with."""
    return (steps, shards, batch // shards) if shards else (steps, batch)


def random_batches(draw: Callable[..., Tree], batch: int, shards: int | None, seed: int) -> Batches:
    """Training data for `Task.batches`.

    From `draw(rng, n)`, which gives n examples as arrays [n, ...], in a tuple or dict.
    """
    steps = max(1, _BLOCK_ROWS // batch)
    shape = block_shape(steps, batch, shards)

    def block(number: int) -> Tree:
        rows = draw(np.random.default_rng([seed, 2, number]), math.prod(shape))
        if any(np.shape(x)[:1] != (math.prod(shape),) for x in flatten(rows).values()):
            raise TypeError("`draw(rng, n)` must give NumPy arrays of n rows, and no lists")
        return tree_map(lambda x: x.reshape(*shape, *x.shape[1:]), rows)

    return Blocks(steps, block)


@dataclass
class Clock:
    """The budget, in seconds or in steps, and how much of it is spent."""

    budget_seconds: float | None
    budget_steps: int | None
    seconds: float = 0.0
    steps: int = 0
    finished: bool = False
    reserve = 0.0  # seconds of the budget that are for other work; not stored

    def steps_left(self, pace: float) -> int:
        """`pace` is the seconds a step takes, or 0 before the first."""
        if self.budget_steps:
            return max(self.budget_steps - self.steps, 0)
        left = max((self.budget_seconds or 0) - self.reserve - self.seconds, 0)
        # Even a budget that went on fitting to the data gets a first step.
        return (
            round(left / pace) if pace else int(bool(left if self.steps else self.budget_seconds))
        )

    def fraction(self, ahead: Array = 0, pace: float = 0) -> Array:
        """The share of the budget that will be spent `ahead` steps from now."""
        if self.budget_steps:
            spent = (self.steps + ahead) / self.budget_steps
        else:
            spent = (self.seconds + ahead * pace) / ((self.budget_seconds or 0) - self.reserve)
        return np.clip(spent, 0, 1).astype(np.float32)


class Loop:
    """Making one compiles the update, off the clock. `state` may be spread over devices."""

    def __init__(
        self,
        backend: Backend,
        update: Update,
        state: Tree,
        batches: Batches,
        clock: Clock,
        shards: int = 1,
        loss_shape: tuple[int, ...] = (),
    ) -> None:
        self.backend, self.clock, self._size = backend, clock, batches.steps
        self.block = lru_cache(maxsize=2)(batches.block)
        self.compiled = backend.repeat(lambda state, x: update(state, *x), shards, loss_shape)
        with ThreadPoolExecutor(1) as pool:
            number, halfway = clock.steps // self._size, np.full(self._size, 0.5, np.float32)
            blank = getattr(batches, "blank", None)
            drawn = blank and pool.submit(self.block, number)
            self.state, _ = self.compiled(state, (blank or self.block(number), halfway), 0, 0)
            backend.wait(self.state)
            if drawn:
                drawn.result()

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        """Train, pausing the clock to give the summed loss of the latest steps and their number.

        There is a pause at the end of every block.
        """
        clock, size, pace = self.clock, self._size, 0.0
        # Woken in a pause, NumPy's BLAS threads would spin on the cores that training needs.
        with threadpool_limits(1, "blas"):
            while count := clock.steps_left(pace):
                began = time.perf_counter()
                number, start = divmod(clock.steps, size)
                count = min(count, size - start, max(1, int(_CALL_SECONDS / (pace or 1))))
                given = self.block(number), clock.fraction(np.arange(size) - start + 0.5, pace)
                self.state, total = self.compiled(self.state, given, start, start + count)
                if start + count == size and clock.steps + count != clock.budget_steps:
                    self.block(number + 1)  # drawn while the device works
                self.backend.wait(self.state)
                loss, elapsed = np.asarray(total).tolist(), time.perf_counter() - began
                clock.steps += count
                clock.seconds += elapsed
                pace = elapsed / count
                clock.finished = not clock.steps_left(pace)
                yield loss, count
        clock.finished = True
