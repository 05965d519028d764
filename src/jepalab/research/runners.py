"""Where runs are made: one after another here, or side by side on a Ray cluster."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

import psutil

from jepalab.arguments import checked
from jepalab.cluster import Cluster
from jepalab.errors import check_range
from jepalab.research.gate import MOST_RUNS
from jepalab.research.ledger import RunResult
from jepalab.research.processes import OutOfTime

type Job = tuple[Any, int]  # a version of the editable files, and a seed

_SHORTEST = 1  # second; in less, the system's clock ticks are too coarse to show the load


class Experiment(Protocol):
    """All that a run needs but its job."""

    @property
    def is_timed(self) -> bool:
        """Whether a busy machine may change its scores."""

    def run(self, version: Any, seed: int, deadline: float) -> RunResult:
        """`deadline` is a `time.monotonic()`."""

    def portable(self) -> Experiment:
        """The same, to be sent to another machine."""


@runtime_checkable
class Runner(Protocol):
    at_once: int  # runs that it can make side by side

    def __call__(self, experiment: Any, jobs: Sequence[Job], deadline: float) -> list[RunResult]:
        """`deadline` is a `time.monotonic()`."""


class Local:
    at_once = 1

    def __call__(
        self, experiment: Experiment, jobs: Sequence[Job], deadline: float
    ) -> list[RunResult]:
        results = []
        for job in jobs:
            began, before = time.monotonic(), _others_seconds()
            results.append(experiment.run(*job, deadline))
            if experiment.is_timed and (elapsed := time.monotonic() - began) >= _SHORTEST:
                busy = max(_others_seconds() - before, 0) / elapsed
                results[-1] = replace(results[-1], busy=round(busy, 3))
        return results


def _others_seconds() -> float:
    """A clock of the time that other programs have had, as a mean over the cores open to us."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity") and max(ours := os.sched_getaffinity(0)) < len(cores):
        cores = [cores[number] for number in ours]
    used = sum(x.user + x.nice + x.system + getattr(x, "steal", 0) for x in cores)
    return float(used - sum(os.times()[:4])) / len(cores)


class Spread:
    """A `runner=` that spreads the runs of a trial over a Ray cluster.

    The runs of one seed are one task, so a pair always shares its worker.
    """

    @checked
    def __init__(self, address: str, cores: int = 2) -> None:
        check_range("`cores=`", cores, 1, 1024)
        self._cluster = Cluster(address, cores, gpu=True)
        self.at_once = 2 * min(self._cluster.slots, MOST_RUNS)

    def close(self) -> None:
        """Leave the cluster."""
        self._cluster.close()

    def __call__(
        self, experiment: Experiment, jobs: Sequence[Job], deadline: float
    ) -> list[RunResult]:
        pairs, sent = (
            [list(pair) for _, pair in groupby(jobs, itemgetter(1))],
            experiment.portable(),
        )
        # Odd seeds run backwards, so that neither version always goes first.
        turns = [(sent, pair, pair[0][1] % 2) for pair in pairs]
        try:
            return [one for pair in self._cluster.map(_run_pair, turns, deadline) for one in pair]
        except TimeoutError:
            raise OutOfTime from None


def _run_pair(experiment: Experiment, jobs: list[Job], backwards: int) -> list[RunResult]:
    step = -1 if backwards else 1
    return Local()(experiment, jobs[::step], math.inf)[::step]
