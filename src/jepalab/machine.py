"""What this process has of the machine."""

import os
import resource
import sys
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def peak_memory_mb() -> float:
    """The most memory this process has held."""
    if sys.platform == "linux":
        # getrusage would report the parent's peak if that was higher.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
