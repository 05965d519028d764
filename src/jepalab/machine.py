"""What this process has of the machine, within the limits of its container."""

import contextlib
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from jepalab.errors import InputError

_PROCESS, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")


def visible_cores() -> int:
    """The cores that this process may be put on. A container may allow it less time than that."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores() -> int:
    return max(math.ceil(min(visible_cores(), _quota())), 1)


def processor() -> str:
    """The kind of processor, well enough to tell two machines apart."""
    if sys.platform != "linux":
        return platform.machine()
    facts = dict(
        re.findall(r"^(model name|model)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    )
    return " ".join(facts[key] for key in sorted(facts, reverse=True)) or platform.machine()


def thread_count() -> int:
    """`$JEPALAB_THREADS`, or every core this process may use."""
    text = os.environ.get("JEPALAB_THREADS", "")
    if text and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"JEPALAB_THREADS must be a positive whole number, not {text!r}")
    return int(text) if text else usable_cores()


def limit_libraries() -> None:
    """Tell BLAS, XLA and Polars, if they have not started, how many threads are worth having."""
    if (count := thread_count()) < visible_cores():
        for name in ("OMP_NUM_THREADS", "PJRT_NPROC", "POLARS_MAX_THREADS"):
            os.environ.setdefault(name, str(count))


@cache
def memory_bytes() -> int:
    limits = (x[0] for x in _limits("memory", "memory.max", "memory.limit_in_bytes"))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


@cache
def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself, as AMD's does from Zen 4 on."""
    return sys.platform == "linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def peak_memory_mb() -> float:
    """The most memory this process has held."""
    if sys.platform == "linux":
        # getrusage would report the parent's peak if that was higher.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


@cache
def _quota() -> float:
    """The cores' worth of time that the container allows."""
    limits = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((time / period for time, period in limits), default=math.inf)


def _limits(controller: str, new: str, *old: str) -> Iterator[list[int]]:
    """The numbers in a limit's files, for this process's control group and each one above it.

    Version 2 of control groups has the file `new`, and version 1 the files `old`.
    """
    if not (_PROCESS / "cgroup").exists():
        return
    for line in (_PROCESS / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_CGROUPS / controller, old) if controllers else (_CGROUPS, (new,))
        # Inside a container the path may be the host's; the container's own group is then the root.
        for group in (own := Path(path.lstrip("/")), *own.parents):
            with contextlib.suppress(OSError):
                words = " ".join((root / group / name).read_text() for name in names).split()
                if words and words[0].isdecimal():  # no limit is `max` or -1
                    yield list(map(int, words))
