"""Ending a child process, a recipe's or an agent's, and finding out what it last said."""

import contextlib
import os
import signal
import subprocess
from typing import IO


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a process that leads its own group, and all that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin:
        process.stdin.close()


def last_line(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - 500, 0))
    return (output.read().decode(errors="replace").strip().splitlines() or ["no output"])[-1]
