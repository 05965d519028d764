"""Running a child process, a run's or an agent's, and finding out what it last said."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


class OutOfTime(BaseException):
    """The loop's own end has come, in mid-run. Like Ctrl-C, it is no fault of the task's."""


@contextmanager
def supervised(
    command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command. It ends, with all that it started, when this block or this process does.

    The process given is the command's supervisor, which has its exit status.
    """
    theirs, ours = os.pipe()
    program = [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))]
    with os.fdopen(ours, "wb", 0) as lifeline, os.fdopen(theirs, "rb"):
        process = subprocess.Popen(
            [*program, str(theirs), json.dumps([command, pass_fds])],
            pass_fds=[theirs, *pass_fds],
            start_new_session=True,  # out of reach of the terminal's signals
            **options,
        )
        try:
            yield process
        finally:
            lifeline.write(b".")  # closing it would not do if a fork of this process has it too
            process.wait()


def tail(output: IO[bytes], size: int) -> str:
    """The last `size` bytes, as text."""
    output.seek(max(output.seek(0, os.SEEK_END) - size, 0))
    return output.read().decode(errors="replace")


def last_line(output: IO[bytes]) -> str:
    return (tail(output, 500).strip().splitlines() or ["no output"])[-1]
