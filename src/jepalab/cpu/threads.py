"""Sharing rows between threads.

These are plain Python threads around kernels that release the GIL: unlike Numba's own pools, they
are safe both after a fork and when several threads call at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from jepalab.machine import thread_count, usable_cores

_LEAST_WORK = 2_000_000  # multiply-adds that repay waking a thread


def threads_for(rows: int, tile: int, cost: int) -> int:
    """How many threads `rows` rows are worth, at `cost` multiply-adds each."""
    worth = min(-(-rows // tile), rows * cost // _LEAST_WORK)
    return min(worth, thread_count()) if worth > 1 else 1


def share[Result](
    work: Callable[[int, slice], Result], rows: int, tile: int, threads: int
) -> list[Result]:
    """Call `work(thread, its rows)` on each thread, cutting between tiles."""
    if threads == 1:
        return [work(0, slice(0, rows))]
    tiles = -(-rows // tile)
    # Rounded up, since the caller starts at once and the others must first be woken.
    cuts = [min(-(-tiles * index // threads) * tile, rows) for index in range(threads + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(work, i, slice(cuts[i], cuts[i + 1])) for i in range(1, threads)]
    return [work(0, slice(0, cuts[1])), *(other.result() for other in others)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One a process: a fork does not copy threads."""
    return ThreadPoolExecutor(max(usable_cores(), 4), "jepalab")
