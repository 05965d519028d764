"""Training runs that have been set up: the learning curve, checkpoints, the bar and Ctrl-C."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from jepalab.measures import effective_rank
from jepalab.nn.tree import flatten
from jepalab.runs import Writer
from jepalab.training.learner import Diverged, Learner
from jepalab.training.stored import Run

CURVE_EXAMPLES = 1024


@dataclass(frozen=True)
class Progress:
    """What a progress bar shows."""

    fraction: float
    steps: int
    loss: float
    effective_rank: float
    terms: Mapping[str, float]  # of the loss, if the recipe names them


Watch = Callable[[Progress], None]


class _Periodic:
    """Work done off the clock: at once, then ever more seldom, until it adds only a few percent."""

    def __init__(self, work: Callable[[], None], every: float) -> None:
        self._work, self._every, self._due = work, every, 0.0

    def do_if_due(self, now: float) -> None:
        if now >= self._due:
            start = time.perf_counter()
            self._work()
            cost = time.perf_counter() - start if self._due else 0  # the first may have compiled
            self._due = now + max(self._every, min(30 * cost, now))


def fit(runs: Sequence[Run], writers: Sequence[Writer], watch: Watch | None) -> None:
    """Train until the budget is spent or Ctrl-C is pressed. The runs share a task and a clock."""
    task, clock, history = runs[0].task, runs[0].clock, runs[0].curves
    models = [run.model for run in runs]
    batches = [task.batches(one.recipe, one.seed, one.backend.is_cuda) for one in models]
    learner = Learner(models, batches, clock)
    clock.reserve = min(len(models) * task.closing_seconds, (clock.budget_seconds or 0) / 4)
    if not clock.steps:  # however long fitting to the data took, the steps get half of the budget
        clock.reserve = min(clock.reserve, (clock.budget_seconds or 0) / 2 - clock.seconds)

    def measure() -> None:
        # Points thin out with time, so that a long run's record stays small.
        if history and not clock.finished and clock.seconds < 1.01 * history[-1]["seconds"]:
            return
        learner.hand_back()
        for run, losses in zip(runs, learner.losses, strict=True):
            score = task.score(run.model, "validation", CURVE_EXAMPLES)
            if not (np.isfinite(score.embeddings).all() and np.isfinite(score.value)):
                raise learner.diverged("the embeddings or the score are not finite")
            point = {"seconds": clock.seconds, "steps": clock.steps, **losses}
            point |= {"effective_rank": effective_rank(score.embeddings)}
            run.curves.append(point | {task.metric.name: score.value})

    def save(is_last: bool = False) -> None:
        learner.hand_back()
        if not all(np.isfinite(x).all() for one in models for x in flatten(one.state).values()):
            raise learner.diverged("the weights are not finite")
        for run, writer in zip(runs, writers, strict=True):
            run.model.fitted = {}
            if is_last and task.closing_seconds:
                began = time.perf_counter()
                task.close(run.model)
                clock.seconds += time.perf_counter() - began
            run.save(writer)

    curve, checkpoint = _Periodic(measure, every=0.5), _Periodic(save, every=2.0)
    try:
        with _ctrl_c() as interrupted:
            for losses in learner:
                if not clock.finished:
                    curve.do_if_due(clock.seconds)
                    checkpoint.do_if_due(clock.seconds)
                if watch:
                    rank = history[-1]["effective_rank"] if history else 0
                    terms = {key[5:]: x for key, x in losses.items() if key != "loss"}
                    done = float(clock.fraction())
                    watch(Progress(done, clock.steps, losses["loss"], rank, terms))
                if interrupted.is_set():
                    break
            if not history or history[-1]["steps"] < clock.steps:
                measure()  # so that the learning curve ends where training does
            save(is_last=True)
    except Diverged as error:
        if not history:
            raise
        raise Diverged(f"{error}; {runs[0].folder} holds an earlier checkpoint") from error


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
