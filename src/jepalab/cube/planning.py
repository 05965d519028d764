"""Planning in code space by the cross-entropy method."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jepalab.arrays import Floats32, as_rows, check_counts, check_memory
from jepalab.errors import InputError, check_seed, check_whole


@dataclass(frozen=True)
class Search:
    """Draw action sequences, refit a Gaussian to the best few, and repeat."""

    horizon: int = 8  # steps in a plan
    samples: int = 256
    elites: int | None = None  # an eighth of the samples unless given
    iterations: int = 5
    cost: str = "final"  # distance to the goal at the end, or `path`: on average over the steps
    start: ArrayLike | None = None  # [..., horizon, values]: a plan to begin the search from
    seed: int = 0

    def __post_init__(self) -> None:
        check_whole("horizon", self.horizon, 1, 10**6)
        check_whole("samples", self.samples, 2, 10**9)
        check_whole("iterations", self.iterations, 1, 10**6)
        check_seed(self.seed)
        if self.elites is not None:
            check_whole("elites", self.elites, 2, self.samples)
        if self.cost not in ("final", "path"):
            raise InputError(f"cost is 'final' or 'path', not {self.cost!r}")


@dataclass(frozen=True)
class Plan:
    actions: Floats32  # [..., horizon, values], the best sequence tried
    cost: Floats32  # [...], its predicted distance to the goal


def plan(
    step: Callable[[Floats32, Floats32], Floats32],
    size: int,
    codes: ArrayLike,
    goals: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    search: Search,
) -> Plan:
    """Plan for all codes [..., size] at once. `step(codes, actions)` gives the next codes."""
    now, leading = as_rows("codes", codes, size)
    goal, count = as_rows("goals", goals, size)
    check_counts(codes=leading, goals=count or leading)

    def cost(tried: Floats32) -> Floats32:
        state, distances = np.repeat(now[:, None], search.samples, axis=1), []
        for time in range(search.horizon):
            state = step(state, tried[:, :, time])
            distances.append(((state - goal[:, None]) ** 2).mean(axis=-1))
        return np.asarray(distances[-1] if search.cost == "final" else np.mean(distances, axis=0))

    check_memory("this search", 8 * now.size * search.samples)
    return cheapest(cost, leading, low, high, search)


def cheapest(
    cost: Callable[[Floats32], Floats32],
    leading: tuple[int, ...],
    low: ArrayLike,
    high: ArrayLike,
    search: Search,
    spread: float = 1,
) -> Plan:
    """One search for each of the `leading` places, n in all.

    `cost` takes sequences of actions [n, samples, horizon, values], and gives [n, samples]. The
    first draws have a deviation of `spread` times half the range.
    """
    lowest, highest = (
        as_rows(name, np.atleast_1d(bound), None)[0].ravel()
        for name, bound in (("low", low), ("high", high))
    )
    if lowest.shape != highest.shape or (lowest > highest).any():
        raise InputError("low and high need one number for each action value, with low <= high")
    n, shape = math.prod(leading), (search.horizon, len(lowest))
    check_memory("this search", 4 * n * search.samples * shape[0] * shape[1])

    mean = np.broadcast_to((lowest + highest) / 2, (n, *shape))
    deviation = np.broadcast_to(spread * (highest - lowest) / 2, (n, *shape))
    if search.start is not None:
        first, given = as_rows("start", search.start, shape[1])
        check_counts(start=given, expected=(*leading, search.horizon))
        mean = first.reshape(n, *shape)
    rng, best = np.random.default_rng(search.seed), mean
    for _ in range(search.iterations):
        # The same draws for every code, so that a plan does not depend on its batch.
        noise = rng.standard_normal((search.samples, *shape), np.float32)
        tried = mean[:, None] + deviation[:, None] * noise
        tried[:, 0], tried[:, 1] = best, mean
        tried = np.clip(tried, lowest, highest)
        order = np.argsort(costs := cost(tried), axis=1)[
            :, : search.elites or max(search.samples // 8, 2)
        ]
        elite = tried[np.arange(n)[:, None], order]
        best, mean, deviation = elite[:, 0], elite.mean(axis=1), elite.std(axis=1)
    return Plan(best.reshape(*leading, *shape), costs.min(axis=1).reshape(leading))
