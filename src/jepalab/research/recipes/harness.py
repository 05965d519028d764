"""One run of one recipe, in a child process that is held to its time and memory."""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from jepalab.arrays import Floats
from jepalab.errors import InputError
from jepalab.research.ledger import RunResult
from jepalab.research.processes import OutOfTime, last_line, supervised
from jepalab.research.workspace import Settings
from jepalab.training.scripts import Script
from jepalab.training.task import Task
from jepalab.words import brief

RECIPE = "train_jepa.py"
COMPILE_SECONDS = SCORING_SECONDS = 120


class _Crash(InputError):
    pass


@dataclass(frozen=True)
class Training:
    """An experiment whose versions are the sources of recipes."""

    settings: Settings
    task: Task
    split: str

    @property
    def is_timed(self) -> bool:
        return not self.settings.steps

    def run(self, version: str, seed: int, deadline: float = math.inf) -> RunResult:
        return _run(self, version, seed, deadline)

    def portable(self) -> Training:
        return self


def _run(experiment: Training, source: str, seed: int, deadline: float) -> RunResult:
    """The child is sent the training data, and then inputs. The right answers stay here."""
    settings, task = experiment.settings, experiment.task
    with _child(settings, deadline) as child:
        try:
            child.send((task.only("training"), Script(RECIPE, source), seed, settings))
            facts = child.wait_for("scoring")
            if facts["steps"] and facts["seconds"] > 1.1 * settings.seconds + 1:
                raise _Crash(
                    f"took {facts['seconds']:.1f} s, and the limit is {settings.seconds:g} s"
                )
            child.check_memory(facts["memory_mb"])
            with threadpool_limits(1, "blas"):
                score = task.score(child, experiment.split, None)
                value, collapsed = score.value, score.collapsed
            if not math.isfinite(value):
                raise _Crash(f"its score is {value}")
        except _Crash as crash:
            return RunResult(seed, error=brief(str(crash)))
        except (ValueError, IndexError, TypeError) as error:
            return RunResult(seed, error=brief(f"its outputs cannot be scored: {error}"))
    return RunResult(seed, value, collapsed=collapsed, **facts)


@contextlib.contextmanager
def _child(settings: Settings, deadline: float) -> Iterator[_Child]:
    """In an empty folder, where it finds no answers to read and nothing to spoil."""
    line, theirs = Pipe()
    with (
        line,
        theirs,
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as output,
        supervised(
            [sys.executable, "-m", "jepalab.research.recipes.worker", str(theirs.fileno())],
            [theirs.fileno()],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path[1:]))},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        theirs.close()  # so that the line ends when the child does
        yield _Child(process, line, output, settings, deadline)


class _Child:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        line: Connection[Any, Any],
        output: IO[bytes],
        settings: Settings,
        deadline: float,
    ) -> None:
        self._process, self._line, self._output = process, line, output
        self._settings, self._deadline = settings, deadline
        self._workers: list[psutil.Process] = []  # the one under the supervisor, once it runs
        self._enter("compiling", None)

    def _enter(self, stage: str, detail: Any) -> None:
        budget = self._settings.seconds
        limit, what = {
            "set-up": (max(3, budget / 20), "set-up (running the file and `init`)"),
            "compiling": (COMPILE_SECONDS, "compiling"),
            "training": (1.2 * budget + 10, "training"),
            "scoring": (SCORING_SECONDS, "scoring"),
        }[stage]
        self._due = time.monotonic() + limit - (detail if stage == "set-up" else 0)
        self._overdue = f"{what} was stopped at its limit of {limit:g} s"

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # the next wait says how it died
            self._line.send(message)

    def wait_for(self, wanted: str) -> Any:
        while True:
            while not self._line.poll(0.1):
                self._watch()
            try:
                stage, detail = self._line.recv()
            except EOFError, ConnectionError:
                ending = f"the process ended with status {self._process.wait()}"
                raise _Crash(f"{ending}: {last_line(self._output)}") from None
            if stage == "error":
                raise _Crash(detail)
            if stage != "answer":
                self._enter(stage, detail)
            if stage == wanted:
                return detail

    def call(self, name: str, inputs: Any) -> list[Floats]:
        self.send((name, inputs))
        outputs: list[Floats] = self.wait_for("answer")
        if not all(np.isfinite(x).all() for x in outputs):
            raise _Crash(f"`{name}` gives values that are not finite")
        return outputs

    def _watch(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        if time.monotonic() > self._due:
            raise _Crash(self._overdue)
        with contextlib.suppress(psutil.Error):
            self._workers = self._workers or psutil.Process(self._process.pid).children()
            for worker in self._workers:
                self.check_memory(worker.memory_info().rss / 2**20)

    def check_memory(self, used: float) -> None:
        if used > (self._settings.memory_mb or math.inf):
            raise _Crash(f"stopped at the memory limit of {self._settings.memory_mb} MB")
