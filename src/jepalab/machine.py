"""What this process has of the machine."""

import os
import platform
import re
import resource
import sys
from functools import cache
from pathlib import Path

from jepalab.errors import InputError


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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


@cache
def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def peak_memory_mb() -> float:
    """The most memory this process has held."""
    if sys.platform == "linux":
        # getrusage would report the parent's peak if that was higher.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
