"""The training loop: it feeds a recipe, keeps the clock, and saves as it goes."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from jepalab.code.stored import AnyModel, Training
from jepalab.errors import InputError
from jepalab.meters import effective_rank
from jepalab.nn.backend import Array, Steps, Tree

_CALL_SECONDS = 0.5  # the clock, the bar and Ctrl-C are looked at this often at least


class Batcher(Protocol):
    steps: int  # in a block

    def block(self, number: int) -> Tree:
        """Batches, with a first axis of `steps`."""


@dataclass(frozen=True)
class Progress:
    """What a progress bar shows."""

    fraction: float
    steps: int
    loss: float
    effective_rank: float


Watch = Callable[[Progress], None]


class Diverged(InputError):
    """The loss, the embeddings or the weights are no longer finite."""


class Trainee:
    """A model with its batches. While it trains, its state is here, spread over the devices."""

    def __init__(
        self,
        model: AnyModel,
        batcher: Batcher,
        accuracy: Callable[[], float | None] | None = None,
    ) -> None:
        """`accuracy` scores the model as it is, for the learning curve."""
        self.model, self.batcher, self.accuracy = model, batcher, accuracy
        self.backend, self.recipe, self.state = model.backend, model.recipe, model.state

    def block(self, number: int) -> Tree:
        return self.batcher.block(number)

    def update(self, state: Tree, batch: Tree, progress: Array) -> tuple[Tree, Array]:
        recipe = self.recipe
        state, loss = recipe.module.update(self.backend, recipe.settings, state, batch, progress)
        return state, loss

    def steps(self) -> Steps:
        """`update`, compiled to run through a block and its fractions of the budget."""
        shards = self.recipe.shards or 1
        return self.backend.repeat(lambda state, given: self.update(state, *given), shards)

    def hand_back(self) -> None:
        """Give the model a copy of the present state."""
        self.model.state = self.backend.put(self.state)

    def embeddings(self, block: Tree) -> Array:
        """Of some contexts in a block, for the collapse meter."""
        self.hand_back()
        return self.model.batch_embeddings(block)


class _Chore:
    """Work done off the clock: at once, then ever more seldom, until it adds only a few percent."""

    def __init__(self, work: Callable[[], None], every: float) -> None:
        self._work, self._every, self._due = work, every, 0.0

    def do_if_due(self, now: float) -> None:
        if now >= self._due:
            start = time.perf_counter()
            self._work()
            cost = time.perf_counter() - start if self._due else 0  # the first may have compiled
            self._due = now + max(self._every, min(30 * cost, now))


def run_loop(
    trainee: Trainee,
    training: Training,
    watch: Watch | None = None,
    save: Callable[[], None] = lambda: None,
    ready: Callable[[], None] = lambda: None,
) -> None:
    """Train until the budget is spent or Ctrl-C is pressed.

    `save` is called now and then and at the end, and `ready` when the clock starts.
    """
    try:
        _loop(trainee, training, watch, save, ready)
    except FloatingPointError as error:
        raise Diverged(
            f"{trainee.recipe.name}: {error} by step {training.steps}, so training stopped;"
            " lower the learning rate or look for a division by zero"
        ) from error


def _loop(
    trainee: Trainee,
    training: Training,
    watch: Watch | None,
    save: Callable[[], None],
    ready: Callable[[], None],
) -> None:
    backend, recipe, size = trainee.backend, trainee.recipe, trainee.batcher.steps
    block = lru_cache(maxsize=2)(trainee.block)
    steps = trainee.steps()
    with recipe.blamed():  # compile off the clock
        first = block(training.steps // size)
        trainee.state, _ = steps(trainee.state, (first, np.full(size, 0.5, np.float32)), 0, 0)
        backend.wait(trainee.state)
    trainee.embeddings(first)
    ready()
    rank = loss = pace = 0.0

    def measure() -> None:
        nonlocal rank
        embeddings = trainee.embeddings(first)
        if not np.isfinite(embeddings).all():
            raise FloatingPointError("the embeddings are not finite")
        rank = effective_rank(embeddings)
        # Points thin out with time, so that a long run's record stays small.
        if not training.history or training.seconds > 1.01 * training.history[-1]["seconds"]:
            point: dict[str, Any] = {"seconds": training.seconds, "steps": training.steps}
            point |= {"accuracy_pct": trainee.accuracy()} if trainee.accuracy else {}
            training.history.append(point | {"loss": loss, "effective_rank": rank})

    def store() -> None:
        trainee.hand_back()
        save()

    meter, checkpoint = _Chore(measure, every=0.5), _Chore(store, every=2.0)
    # Woken for the meter, NumPy's BLAS threads would spin on the cores that training needs.
    with _ctrl_c() as interrupted, threadpool_limits(1, "blas"):
        while not interrupted.is_set() and (count := _steps_left(training, pace)):
            began = time.perf_counter()
            number, start = divmod(training.steps, size)
            count = min(count, size - start, max(1, int(_CALL_SECONDS / (pace or 1))))
            progress = _fraction(training, np.arange(size) - start + 0.5, pace)
            given = block(number), progress
            trainee.state, total = steps(trainee.state, given, start, start + count)
            if start + count == size:
                block(number + 1)  # drawn while the device works
            backend.wait(trainee.state)
            loss, elapsed = float(total) / count, time.perf_counter() - began
            training.steps += count
            training.seconds += elapsed
            pace = elapsed / count
            if not math.isfinite(loss):
                raise FloatingPointError(f"the loss is not finite ({loss})")
            meter.do_if_due(training.seconds)
            checkpoint.do_if_due(training.seconds)
            if watch:
                watch(Progress(float(_fraction(training, 0, 0)), training.steps, loss, rank))
        training.finished = not _steps_left(training, pace)
        if pace and training.history[-1]["steps"] < training.steps:
            measure()  # so that the learning curve ends where training does
        store()


def _steps_left(training: Training, pace: float) -> int:
    """`pace` is the seconds a step takes, or 0 before the first."""
    if training.budget_steps:
        return max(training.budget_steps - training.steps, 0)
    left = max((training.budget_seconds or 0) - training.seconds, 0)
    return round(left / pace) if pace else int(left > 0)


def _fraction(training: Training, ahead: Array, pace: float) -> Array:
    """The share of the budget that will be spent `ahead` steps from now."""
    if training.budget_steps:
        spent = (training.steps + ahead) / training.budget_steps
    else:
        spent = (training.seconds + ahead * pace) / training.budget_seconds
    return np.clip(spent, 0, 1).astype(np.float32)


@contextmanager
def _ctrl_c() -> Iterator[threading.Event]:
    """Hold Ctrl-C until the step is over: in mid-step the state is neither old nor new."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return
    previous = signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)
